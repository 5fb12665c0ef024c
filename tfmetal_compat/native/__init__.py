"""Builds, caches and loads the Metal kernels, whose sources are in kernels/."""
