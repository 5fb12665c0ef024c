"""Runs marked tests inside a long-lived child process, on the simulator or on the emulator.

    @pytest.mark.device                        # the simulator, with the faults of plugin 1.2.0
    @pytest.mark.device(faults=[], NAME="1")   # other faults, and environment variables
    @pytest.mark.apple                         # the emulator, once for each release of the plugin
    @pytest.mark.apple("1.2.0", NAME="1")      # these releases, and environment variables

With `here=True` a test runs in this process, and starts its own children.
A test may have both marks. `--apple` selects the runs on the emulator, slow or not, and no others.

A device is fixed when TensorFlow is imported, and the import takes seconds, so tests with equal
marks share one child. Each starts there as a script does after the import. Such a test may take
parameters and the fixtures `tmp_path`, `monkeypatch`, `release` (None on the simulator) and
`fixes_off`, which starts it without the import so that it can show a fault before the cure.
"""

import importlib.util
import os
import signal
import sys
import tempfile

import pytest

from tests import support
from tests.simulator.helpers import TRACE
from tfmetal_compat._core import settings
from tfmetal_compat._process import workers
from tfmetal_compat.simulator.faults import DEFAULT_FAULTS

_RELEASES = ("1.2.0", "1.1.0")
# With that one, a test that trains Keras 2's Adam without the import would abort the next one.
_SHARED_FAULTS = sorted(set(DEFAULT_FAULTS) - {"second_adam_abort"})
_MAX_WORKERS = 3
_workers = {}
_traces = []


def pytest_addoption(parser):
    parser.addoption("--apple", action="store_true", help="run the tests on the emulator")
    parser.addoption("--must-pass", action="store_true", help="fail if every test was skipped")


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.option.must_pass and not reporter.stats.get("passed"):
        reporter.write_line("Tests that had to run were skipped.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    # Tests never touch the user's own cache; the builds are kept between runs.
    os.environ.setdefault(settings.CACHE, str(support.ROOT / ".pytest_cache" / "tfmetal-compat"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # A shell's `&` makes a process and its children ignore Ctrl-C, which some tests send.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path):
    """Without TensorFlow there is no NumPy either, which the other modules import."""
    if collection_path.match("test_*.py") and not importlib.util.find_spec("tensorflow"):
        return "no_tensorflow" not in collection_path.read_text()
    return None


def pytest_generate_tests(metafunc):
    apple = metafunc.definition.get_closest_marker("apple")
    if apple is None:
        return
    releases = [pytest.param(each, id=f"apple-{each}") for each in apple.args or _RELEASES]
    if metafunc.definition.get_closest_marker("device"):
        releases.append(pytest.param(None, id="simulator"))
    metafunc.parametrize("release", releases)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if _release(item) or config.option.apple:
            return bool(_release(item)) == config.option.apple
        return "slow" in config.option.markexpr or not item.get_closest_marker("slow")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_unconfigure(config):
    for worker in _workers.values():
        worker.close()


@pytest.fixture
def fixes_off():
    """Stands for the real fixture, which `support.run_test` makes in the child."""


@pytest.fixture(autouse=True)
def release():
    """The release of Apple's plugin that the emulator runs. The mark `apple` overrides this."""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    release = _release(pyfuncitem)
    mark = pyfuncitem.get_closest_marker("apple" if release else "device")
    if mark is None:
        return None
    if sys.platform != "linux":
        pytest.skip("It needs the simulator, which runs on Linux only.")
    if mark.kwargs.get("here"):
        return None
    outcome = _worker_for(release, mark.kwargs).call(
        "tests.support:run_test",
        pyfuncitem.module.__name__,
        pyfuncitem.originalname,
        {"release": None, **_parameters(pyfuncitem)},
        pyfuncitem.funcargs.get("tmp_path"),
        timeout=600,
    )
    if not outcome.ok:
        pytest.fail(f"{outcome.status}: {outcome.message}\n{outcome.output}", pytrace=False)
    if outcome.value:
        pytest.skip(outcome.value)
    return True


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _release(item):
    return _parameters(item)["release"] if item.get_closest_marker("apple") else None


def _worker_for(release, options):
    key = repr([release, sorted(options.items())])
    worker = _workers.pop(key, None)
    if worker is None:
        if release:
            env = support.emulated(release, **options)
        else:
            env = support.simulated(**{"faults": _SHARED_FAULTS, **options})
        _traces.append(tempfile.NamedTemporaryFile())  # noqa: SIM115
        worker = workers.Worker({**env, TRACE: _traces[-1].name})
    _workers[key] = worker
    if len(_workers) > _MAX_WORKERS:
        _workers.pop(next(iter(_workers))).close()
    return worker
