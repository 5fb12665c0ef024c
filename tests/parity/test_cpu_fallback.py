"""Each fault is wrong before it is recorded, and right afterwards, eagerly and in a graph."""

import contextlib

import pytest

import tfmetal_compat
from tfmetal_compat import simulator
from tfmetal_compat._core import settings
from tfmetal_compat.fixes import culprit_record
from tfmetal_compat.parity.results import Culprit

pytestmark = pytest.mark.device(faults=[], TFMETAL_COMPAT_ROUTE="stock")


@contextlib.contextmanager
def planted(fault, tmp_path, monkeypatch):
    import tensorflow  # noqa: F401  (It loads the simulator.)

    monkeypatch.setenv(settings.CACHE, str(tmp_path))
    simulator.set_faults([fault])
    try:
        yield
    finally:
        tfmetal_compat.disable()
        simulator.set_faults([])


def route_around(*ops):
    culprit_record._add_here([Culprit(ops, "mismatch")], with_fixes=False)
    tfmetal_compat.enable(only=["cpu-fallback"])


def statuses(name, modes):
    from tfmetal_compat.parity.jobs import Job
    from tfmetal_compat.parity.ops import child, execution
    from tfmetal_compat.parity.ops.cases import all_cases

    child._placements.clear()
    execution._shared_trace.cache_clear()
    (case,) = (case for case in all_cases() if case.name == name)
    return {child.run(Job(case, "float32", mode)).result.status for mode in modes or case.modes}


@pytest.mark.parametrize(
    ("fault", "ops", "case"),
    [
        pytest.param("scale:Exp", "Exp", "Exp/small", marks=pytest.mark.matrix),
        ("scale:TanhGrad", "TanhGrad", "Tanh/small/gradient"),
        ("scale:ConcatV2", "ConcatV2", "ConcatV2/small"),
        ("scale:Split", "Split", "Split/small"),
        ("scale:Conv2D", "Conv2D", "Conv2D/NCHW strided"),
        ("scale:Conv2DBackpropInput", "Conv2DBackpropInput", "Conv2DBackpropInput/dilated"),
        ("scale:Conv2DBackpropFilter", "Conv2DBackpropFilter", "Conv2DBackpropFilter/dilated"),
        ("scale:MaxPoolGrad", "MaxPoolGrad", "MaxPool/NCHW/gradient"),
        ("scale:FusedBatchNormV3", "FusedBatchNormV3", "FusedBatchNormV3/training/gradient"),
        ("scale:Relu", "Relu", "MatMul+BiasAdd+Relu/small"),
        ("scale:MatMul", "MatMul", "MatMul+BiasAdd+Relu/small"),
        ("random_repeat", "RandomUniform", "RandomUniform/again"),
        ("scale:ResourceApplyAdam", "ResourceApplyAdam", "ResourceApplyAdam/repeated"),
        ("scale:ResourceGather", "ResourceGather", "ResourceGather/small"),
        ("scale:ResourceScatterAdd", "ResourceScatterAdd", "ResourceScatterAdd/small"),
        ("scale:AssignSubVariableOp", "AssignSubVariableOp", "unfused adam"),
        ("scale:AssignVariableOp", "AssignVariableOp", "AssignVariableOp/small"),
        ("scale:_ParallelConcatUpdate", "ParallelConcat", "ParallelConcat/small"),
        ("fused_relu_dropped", "MatMul BiasAdd Relu", "MatMul+BiasAdd+Relu/small/gradient"),
        ("scale:_FusedConv2D", "Conv2D BiasAdd", "Conv2D+BiasAdd+Relu6/small"),
    ],
)
def test_a_recorded_culprit_is_routed_around(fixes_off, tmp_path, monkeypatch, fault, ops, case):
    modes = ("graph",) if " " in ops else None
    with planted(fault, tmp_path, monkeypatch):
        assert statuses(case, modes) == {"mismatch"}
        route_around(*ops.split())
        assert statuses(case, modes) <= {"pass", "cpu"}


@pytest.mark.parametrize("op", ["Square", "Mul"])
def test_grappler_does_not_bring_the_culprit_back(fixes_off, tmp_path, monkeypatch, op):
    import tensorflow as tf

    function = {"Square": lambda x: x * x, "Mul": lambda x: x / 4.0}[op]

    def in_a_graph():
        return float(tf.function(lambda x: function(x), autograph=False)(tf.constant(8.0)))

    with planted(f"scale:{op}", tmp_path, monkeypatch):
        assert in_a_graph() != function(8.0)
        route_around(op)
        assert in_a_graph() == function(8.0)
    assert tf.config.optimizer.get_experimental_options().get("arithmetic_optimization", True)


def test_status_tells_what_is_routed_and_when_the_record_has_lapsed(
    fixes_off, tmp_path, monkeypatch
):
    from tfmetal_compat.install import environment

    def state():
        return tfmetal_compat.status()["fixes"]["cpu-fallback"]

    with planted("scale:Exp", tmp_path, monkeypatch):
        tfmetal_compat.enable(only=["cpu-fallback"])
        assert state()["state"] == "off: nothing is recorded"
        route_around("Exp")
        assert state()["culprits"] == [{"ops": ["Exp"], "route": "reroute"}]
        monkeypatch.setattr(environment, "installed_version", lambda *names: "99.0")
        assert "lapsed" in state()["state"]


@pytest.mark.device(faults=[], TFMETAL_COMPAT_ROUTE="kernels")
def test_an_activation_goes_to_our_kernel_and_stays_on_the_gpu(fixes_off, tmp_path, monkeypatch):
    import tensorflow as tf

    from tfmetal_compat.graph import recording

    monkeypatch.setattr(
        culprit_record, "load", lambda: [culprit_record.Entry(("Relu",), "reroute")]
    )
    simulator.set_faults(["scale:Relu"])
    try:
        assert float(tf.nn.relu(1000.0)) > 1000
        tfmetal_compat.enable(only=["cpu-fallback"])
        with recording.record(fresh=True) as run:
            assert float(tf.nn.relu(1000.0)) == 1000
        assert run.ops_on("GPU") == ("TfMetalCompatRelu",)
    finally:
        simulator.set_faults([])
