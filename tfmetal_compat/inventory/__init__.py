"""Judges a Python environment from its files: shared by the doctor and the plugin guard."""
