"""A small compiler: a function's elementwise ops and row sums become few Metal kernels.

simplifying  reads the function, with `folding` for sizes and `effects` for variables
operations   says which steps a kernel can compute, and from what
grouping     joins neighbouring steps
scheduling   puts independent groups into one launch
printing     writes each launch's Metal source
compiler     runs all this, and edits the function
"""
