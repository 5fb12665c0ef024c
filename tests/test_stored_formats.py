"""What release 0.1.0 stored still opens. Add a text for each new format, and never edit one."""

import json

import pytest

from tfmetal_compat._core import settings
from tfmetal_compat.fixes import culprit_record, device_tests
from tfmetal_compat.fixes.activations import choice
from tfmetal_compat.install import environment

pytestmark = pytest.mark.no_tensorflow

VERDICT_1 = """{"format": 1, "expires": null, "verdict": {
    "route": "kernels", "reason": "passed", "right_routes": ["kernels", "stock"],
    "wrong_ops": ["Tanh"], "kept_fusions": ["Relu"], "lacked_compiler": false}}"""

RECORD_1 = """{"format": 1, "prefix": "/env", "culprits": [
    {"ops": ["Exp"], "route": "reroute", "condition": "float32"},
    {"ops": ["MatMul", "BiasAdd", "Relu"], "route": "import", "condition": "in a graph only"},
    {"ops": ["Conv2D", "BiasAdd"], "route": "unfuse", "condition": ""},
    {"ops": ["Sum"], "route": "cpu", "condition": ""}]}"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    monkeypatch.setattr(device_tests, "_verdicts", {})

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)

    return write


def test_a_verdict_of_format_1(store):
    store(f"verdicts/{environment.fingerprint()}/stored.json", VERDICT_1)
    expected = choice.Choice("kernels", "passed", ["kernels", "stock"], ["Tanh"], ["Relu"])
    assert choice.from_record(device_tests.known("stored")) == expected


def test_a_record_of_format_1(store):
    here = {**environment.device_identity(), "simulated_faults": None}
    # A record applies only if its identity is equal, so a new key would orphan every old one.
    assert set(here) == {
        "chip",
        "plugins",
        "simulated",
        "simulated_faults",
        "tensorflow",
        "tensorflow_metal",
    }
    store("culprits/any.json", json.dumps({**json.loads(RECORD_1), "identity": here}))
    assert [(entry.name, entry.route, entry.condition) for entry in culprit_record.load()] == [
        ("Exp", "reroute", "float32"),
        ("MatMul + BiasAdd + Relu", "import", "in a graph only"),
        ("Conv2D + BiasAdd", "unfuse", ""),
        ("Sum", "cpu", ""),
    ]
