"""Makes Keras train correctly on a METAL device."""

from tfmetal_compat._version import __version__

__all__ = ["__version__"]
