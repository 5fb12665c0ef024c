"""The parts of stall detection that need no Keras."""

import mmap
import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from tests import support


@pytest.mark.no_tensorflow
def test_a_suspended_process_has_not_stalled_but_one_that_then_hangs_is_ended():
    code = """
        import sys, time
        from tfmetal_compat.runner.stalls.monitor import Monitor
        monitor = Monitor(sys._getframe(), min_seconds=1, factor=20, end_process=True)
        monitor.start()
        for step in range(6):
            monitor.begin_step("training", f"step {step}")
            if step == 4:
                print("suspend me", flush=True)
                sys.stdin.readline()
                time.sleep(0.2)
            if step == 5:
                print("buffered")
                time.sleep(100)
            monitor.end_step()
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.Popen(command, env=support.plain(), text=True, **pipes)
    process.stdout.readline()
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(2)
    os.kill(process.pid, signal.SIGCONT)
    output, errors = process.communicate("go\n", timeout=60)
    assert (process.returncode, output) == (75, "buffered\n")
    assert "step 5 has taken" in errors


@pytest.mark.no_tensorflow
def test_the_memory_trend_shows_a_leak():
    from tfmetal_compat.runner.stalls import memory

    # Fresh pages: the heap may hold enough that earlier tests have freed.
    trend, leak = memory.Trend(), mmap.mmap(-1, 2000 * 20_000)
    for step in range(2000):
        trend.sample(step)
        leak.write(os.urandom(20_000))
    grown, steps = re.search(r"\+(\d+) MB over the last ([\d,]+)", trend.describe(2000)).groups()
    assert 900 <= int(steps.replace(",", "")) <= 1000
    assert 10 <= int(grown) <= 30
