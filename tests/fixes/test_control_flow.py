"""Each script has a process of its own, since streams are made once."""

import pytest

from tests import support
from tfmetal_compat.install import environment

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.skipif(
        not (environment.describe()["tensorflow"] or "").startswith("2.17."),
        reason="only TensorFlow 2.17 has this fault",
    ),
]

# The integer comparison in the branch that is not taken must move from the host to the device.
BRANCH = """
import tensorflow as tf
tf.constant(0)
{late}
@tf.function
def branch(x):
    taken = lambda: x * tf.cast(tf.shape(tf.where([x > 0]))[0] > 0, tf.float32)
    return tf.cond(x > 5, taken, lambda: x)
print(sum(float(branch(tf.constant(2.0))) for _ in range(20)))
"""
ERROR = "stream cannot wait for itself"


def run(early="", late=""):
    return support.python("-c", early + BRANCH.format(late=late), env=support.simulated())


def test_a_conditional_fails_without_the_fix():
    result = run()
    assert result.returncode == 1 and ERROR in result.stderr


@pytest.mark.parametrize("early", ["import tfmetal_compat", "import tensorflow, tfmetal_compat"])
def test_it_runs_with_the_fix(early):
    result = run(early)
    assert (result.returncode, result.stdout) == (0, "40.0\n"), result.stderr
    assert "control-flow" in result.stderr and "warning" not in result.stderr


def test_a_late_import_says_so():
    assert "the fix control-flow is off" in run(late="import tfmetal_compat").stderr
