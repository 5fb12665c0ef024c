"""What is installed: versions, plugins and Keras packages. Nothing here loads TensorFlow."""
