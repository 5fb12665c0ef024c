"""Other ways to compute an op: in another layout, without dilation, or on the CPU."""
