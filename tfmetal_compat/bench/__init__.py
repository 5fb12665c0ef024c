"""Times one model on the CPU and on the GPU, and says which to use."""
