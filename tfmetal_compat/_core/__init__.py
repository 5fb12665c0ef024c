"""Settings, the cache, files, notices and patches. Nothing here loads TensorFlow."""
