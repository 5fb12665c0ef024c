"""TensorFlow's functions as graphs: op definitions, kernels, shapes, recording and replay."""
