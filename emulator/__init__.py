"""Runs Apple's tensorflow-metal plugin under Linux TensorFlow. See README.md."""

RELEASES = ("1.2.0", "1.1.0", "1.0.1", "1.0.0", "0.8.0")

HOME_VARIABLE = "APPLE_EMULATOR_HOME"  # Where the downloads are kept.
# The launcher sets these. device/ reads them too.
BUILD_VARIABLE = "APPLE_EMULATOR_BUILD"
COMMAND_VARIABLE = "APPLE_EMULATOR_COMMAND"
RELEASE_VARIABLE = "TFMETAL_COMPAT_EMULATED"
