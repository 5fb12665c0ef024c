"""Times one model, or a script, on the CPU and on the GPU, and says which to use."""
