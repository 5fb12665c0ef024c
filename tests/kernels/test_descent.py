"""The ladder's decisions, given what its child reports. test_ladder.py has real children."""

import contextlib

import pytest
from tfmetal_compat.fixes.activations.choice import ROUTES, Choice, from_record, to_record

from tfmetal_compat._core import settings
from tfmetal_compat._process.workers import Outcome
from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes import device_tests
from tfmetal_compat.fixes.activations import descent, ladder
from tfmetal_compat.native import build, library, toolchain

pytestmark = pytest.mark.no_tensorflow

CRASH = Outcome("crash", message="the process was killed by SIGABRT")


class ScriptedTrial:
    """Each step finds nothing wrong, unless it is given an answer or a function that makes one."""

    provisional = False

    def __init__(self, **answers):
        self.answers = {"training_step_seconds": 1.0, "runs_eagerly": True, **answers}
        self.steps = []

    def session(self):
        return contextlib.nullcontext(self.call)

    def call(self, function, *arguments, timeout):
        self.steps.append(function.partition(":")[2])
        answer = self.answers.get(self.steps[-1], [])
        answer = answer(*arguments) if callable(answer) else answer
        return answer if isinstance(answer, Outcome) else Outcome("ok", answer)


@pytest.fixture(autouse=True)
def on_a_mac(monkeypatch):
    monkeypatch.delenv(settings.SIMULATED_FAULTS, raising=False)
    monkeypatch.setattr(library, "apple_plugin", lambda: "plugin")
    monkeypatch.setattr(build, "library_path", lambda plugin: "library")


def timed(*seconds):
    return lambda choice: dict(zip(ROUTES, seconds))[choice.route]


def raises(message):
    def function(*arguments):
        raise UnavailableError(message)

    return function


@pytest.mark.parametrize(
    ("seconds", "route"),
    [((1.2, 1, 1), "kernels"), ((2, 1.1, 1), "stock"), ((2, 2, 1), "no-plugin-pass")],
)
def test_the_first_right_route_wins_unless_clearly_slower(seconds, route):
    choice = descent.choose(ScriptedTrial(training_step_seconds=timed(*seconds)))
    assert choice.route == route
    assert ("times slower" in choice.reason) == (route != "kernels")


def test_a_wrong_route_never_wins_by_speed():
    trial = ScriptedTrial(
        training_step_seconds=timed(3, 1, 3),
        wrong_chains=lambda choice, *_: ["Relu"] * (choice.route == "stock"),
    )
    assert descent.choose(trial).route == "kernels"


def test_timings_choose_nothing_on_the_simulator(monkeypatch):
    monkeypatch.setenv(settings.SIMULATED_FAULTS, "none")
    trial = ScriptedTrial(training_step_seconds=timed(9, 1, 1), right_fusions=["Relu"])
    choice = descent.choose(trial)
    assert (choice.route, list(choice.kept_fusions)) == ("kernels", [])
    assert trial.steps.count("start") == 1


@pytest.mark.parametrize(("fused_seconds", "kept"), [(0.8, ["Relu"]), (1.0, [])])
def test_a_right_fusion_stays_if_it_is_faster(fused_seconds, kept):
    trial = ScriptedTrial(
        right_fusions=["Relu"],
        training_step_seconds=lambda choice: fused_seconds if choice.kept_fusions else 1,
    )
    assert list(descent.choose(trial).kept_fusions) == kept


def test_a_type_that_the_mac_lacks_costs_no_route():
    trial = ScriptedTrial(
        wrong_chains=lambda _, ops, dtype: CRASH if dtype == "bfloat16" and ops else [],
        runs_eagerly=lambda _, dtype: CRASH if dtype == "bfloat16" else True,
    )
    assert list(descent.choose(trial).right_routes) == list(ROUTES)


def test_when_nothing_passes_stock_ops_serve():
    choice = descent.choose(ScriptedTrial(wrong_chains=CRASH, wrong_plugin_ops=["Tanh"]))
    assert (choice.route, choice.right_routes, choice.wrong_ops) == ("stock", [], [])
    assert choice.reason.count("SIGABRT") == len(ROUTES)


def test_a_child_that_cannot_start_is_tried_once_and_not_blamed_on_a_route():
    trial = ScriptedTrial(start=Outcome("timeout", message="no answer within 180 s"))
    assert descent.choose(trial).route == "stock"
    assert trial.steps == ["start"]
    assert trial.provisional


def test_another_plugin_gets_no_kernel_and_no_timing(monkeypatch):
    monkeypatch.setattr(library, "apple_plugin", raises("not Apple's"))
    monkeypatch.setattr(build, "library_path", lambda plugin: pytest.fail("It was built."))
    trial = ScriptedTrial()
    assert descent.choose(trial).route == "stock"
    assert set(trial.steps) == {"start", "wrong_chains"}


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_failed_build_is_not_held_against_the_kernels_for_good(has_compiler, monkeypatch):
    monkeypatch.setattr(build, "library_path", raises("no build"))
    monkeypatch.setattr(toolchain, "has_compiler", lambda: has_compiler)
    trial = ScriptedTrial()
    choice = descent.choose(trial)
    assert (choice.route, trial.provisional) == ("stock", has_compiler)
    assert choice.lacked_compiler != has_compiler


def test_a_verdict_lapses_when_a_compiler_is_installed(monkeypatch, tmp_path):
    def in_a_new_process(has_compiler):
        monkeypatch.setattr(device_tests, "_verdicts", {})
        monkeypatch.setattr(ladder, "_settled", {})
        monkeypatch.setattr(toolchain, "has_compiler", lambda: has_compiler)

    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    monkeypatch.delenv(ladder.VARIABLE, raising=False)
    monkeypatch.setattr(descent, "choose", lambda _: Choice("stock", "", ["stock"], (), (), True))
    in_a_new_process(has_compiler=False)
    assert ladder.known() is None
    ladder.settle()
    in_a_new_process(has_compiler=False)
    assert ladder.known().route == "stock"
    in_a_new_process(has_compiler=True)
    assert ladder.known() is None


@pytest.mark.parametrize(
    "damage", [{"route": "other"}, {"route": None}, {"right_routes": [[]]}, {"wrong_ops": 3}]
)
def test_a_damaged_verdict_is_refused(damage):
    record = to_record(Choice("kernels", "why", ["kernels"]))
    assert from_record(record).route == "kernels"
    assert from_record({**record, **damage}) is None
