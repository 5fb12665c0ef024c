"""The fixes reach processes that the user does not start, and `--cpu` hides the GPU."""

import os
import site
import subprocess
import sys
import venv

import pytest

from tests import support

# It prints 0.0 with the fixes, -1.0 on the raw device, and then how many GPUs there are.
DENSE = """
import tensorflow as tf
layer = tf.function(lambda x, b: tf.nn.relu(tf.nn.bias_add(-x @ x, b)))
gpus = tf.config.list_logical_devices("GPU")
print(float(layer(tf.ones([1, 1]), tf.zeros([1]))[0, 0]), len(gpus))
"""


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (["-m", "job"], "0.0 1"),
        (["env", sys.executable, "job.py"], "0.0 1"),
        (["--cpu", "job.py"], "0.0 0"),
    ],
    ids=["module", "command", "cpu"],
)
def test_run(words, printed, tmp_path):
    (tmp_path / "job.py").write_text(DENSE)
    result = support.cli("run", *words, cwd=tmp_path, env=support.simulated())
    assert result.stdout.strip() == printed, result.stderr


def test_a_child_gets_the_parents_choice_and_one_without_tensorflow_notices_nothing(tmp_path):
    (tmp_path / "job.py").write_text(DENSE)
    code = """
        import subprocess, sys, tfmetal_compat
        subprocess.run([sys.executable, "-c", "import sys; print('tfmetal_compat' in sys.modules)"])
        for switch in (tfmetal_compat.enable, tfmetal_compat.disable):
            switch()
            subprocess.run([sys.executable, "job.py"])
    """
    result = support.script(code, cwd=tmp_path, env=support.simulated())
    assert result.stdout.splitlines() == ["False", "0.0 1", "-1.0 1"]


def test_autoload_reaches_a_plain_python_and_survives_the_packages_removal(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / "tfmetal_compat").symlink_to(support.ROOT / "tfmetal_compat")
    (packages / "a.pth").write_text("\n".join([str(tmp_path / "ours"), *site.getsitepackages()]))
    env = support.simulated()
    paths = env["PYTHONPATH"].split(os.pathsep)
    env["PYTHONPATH"] = os.pathsep.join(path for path in paths if path != str(support.ROOT))

    def python(*arguments):
        command = [tmp_path / "env" / "bin" / "python", *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    turned_on = python("-m", "tfmetal_compat", "autoload", "on")
    assert turned_on.returncode == 0, turned_on.stderr
    assert python("-c", DENSE).stdout.strip() == "0.0 1"
    (tmp_path / "ours" / "tfmetal_compat").unlink()
    after = python("-c", DENSE)
    assert after.stdout.strip() == "-1.0 1" and "Traceback" not in after.stderr


def test_an_assertion_in_the_script_does_not_erase_the_placement(tmp_path):
    checked = "from tfmetal_compat import parity; parity.assert_parity(tf.exp, tf.ones([2]))"
    (tmp_path / "job.py").write_text(f"import tensorflow as tf; tf.math.lgamma([2.0])\n{checked}")
    result = support.cli("run", "--placement", "job.py", cwd=tmp_path, env=support.simulated())
    assert "Lgamma 1" in result.stderr


def test_a_crash_that_we_provoke_can_end_as_an_exit():
    """On macOS, a death by that signal would open the crash dialog."""
    code = "from tfmetal_compat._process import crash_reports as c; import os; c.exit_at_a_crash()"
    assert support.python("-c", f"{code}; os.abort()").returncode == 6
