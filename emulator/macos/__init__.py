"""The process that runs Apple's arm64 code under Unicorn, and stands in for macOS."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy is loaded: TensorFlow needs the cores.
