"""A simulated METAL device for Linux: a real PluggableDevice with switchable faults.

    subprocess.run([sys.executable, "train.py"], env=simulator.environment())

Nothing here loads TensorFlow.
"""

from tfmetal_compat.simulator.faults import DEFAULT_FAULTS, FAULTS
from tfmetal_compat.simulator.launcher import environment, set_faults

__all__ = ["DEFAULT_FAULTS", "FAULTS", "environment", "set_faults"]
