"""Why an environment does not work, and what fixes it. Nothing here loads TensorFlow."""
