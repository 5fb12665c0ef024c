"""Loads a model, fits data to it, traces it, and runs the trace op by op."""
