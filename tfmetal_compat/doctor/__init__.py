"""Why an environment does not work, and what mends it. Nothing here loads TensorFlow."""
