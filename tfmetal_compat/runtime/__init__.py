"""The execution hook and graph rewriting. The private API of TensorFlow is used here alone."""
