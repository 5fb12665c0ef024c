"""Plants faults in one long-lived simulator, and looks at whom the checker blames."""

import pytest

from tests import support
from tfmetal_compat.parity import reproduction
from tfmetal_compat.parity.jobs import Job
from tfmetal_compat.parity.ops import culprits, selection
from tfmetal_compat.parity.ops.cases import all_cases
from tfmetal_compat.parity.ops.investigation import Investigation
from tfmetal_compat.parity.ops.runner import Runner

DENSE = ("MatMul", "BiasAdd", "Relu")


@pytest.fixture(scope="module")
def runner():
    runner = Runner(support.simulated("none"), timeout=120)
    with runner.worker:
        yield runner


def plant(runner, *faults):
    runner.start()
    assert runner.worker.call("tfmetal_compat.simulator:set_faults", faults, timeout=60).ok


def check(runner, faults, *prefixes, dtypes=("float32", "int32")):
    plant(runner, *faults.split())
    device = runner.start()
    cases = [case for case in all_cases() if case.name.startswith(prefixes)]
    investigation = Investigation([runner], device)
    investigation.run([job for job in selection.jobs_for(cases, device) if job.dtype in dtypes])
    assert investigation.findings
    found = {culprit.ops: culprit for culprit in culprits.culprits_of(investigation.findings)}
    return found, [finding.result for finding in investigation.findings]


def run_script(path):
    import runpy

    import tensorflow as tf

    try:
        runpy.run_path(path)
    except (AssertionError, tf.errors.OpError):
        return 1
    return 0


@pytest.mark.parametrize(
    ("fault", "cases", "ops", "condition"),
    [
        ("scale:Exp", "Exp/", "Exp", "eagerly and in a graph; float32"),
        ("large:Sub", "Sub/", "Sub", "only above 65,536 elements"),
        ("last:Less", "Less/small", "Less", "float32"),
        ("tanh_nan", "Tanh/s", "Tanh", "float32"),
        ("matmul_late", "MatMul/", "MatMul", "from call 11 on"),
        ("scale:Sqrt:70", "Sqrt/", "Sqrt", "after many calls"),
        ("slice_gradient", "StridedSlice", "StridedSliceGrad", "only with dy of rank 4"),
        ("conv_wide_channels", "Conv2D/65", "Conv2D", "131,074 elements"),
        ("sort_negative_zero", "TopKV2/s", "TopKV2", "only with k=33"),
        ("batch_norm_rank5", "FusedBatchNormV3/volume", "FusedBatchNormV3", "float32"),
        ("integer_random", "StatelessRandomUniformIntV2/b", "StatelessRandomUniformIntV2", "int32"),
        ("random_repeat", "RandomUniform/again", "RandomUniform", "float32"),
        (
            "last:StatelessRandomNormalV2",
            "StatelessRandomNormalV2/d",
            "StatelessRandomNormalV2",
            "",
        ),
        ("scale:ResourceScatterAdd", "ResourceScatterAdd/s", "ResourceScatterAdd", "float32"),
        ("scale:MaxPoolGrad", "MaxPoolGrad/NCHW", "MaxPoolGrad", "float32"),
        ("fused_relu_dropped", "MatMul+BiasAdd+Relu/", "MatMul BiasAdd Relu", "in a graph only"),
        ("fused_elu_dropped", "MatMul+BiasAdd+Elu/small", "MatMul BiasAdd Elu", "in a graph"),
        # Only a composite case runs, and the culprit is one of its parts.
        ("scale:Conv2DBackpropInput", "Conv2D/small/", "Conv2DBackpropInput", "float32"),
        ("scale:BiasAdd", "MatMul+BiasAdd+Relu/small", "BiasAdd", "float32"),
        ("scale:Sqrt", "unfused adagrad", "Sqrt", "float32"),
        ("scale:AssignVariableOp", "ResourceApplyAdam/small", "AssignVariableOp", "float32"),
    ],
)
def test_the_culprit_alone_is_named_and_its_script_shows_the_fault(
    runner, tmp_path, fault, cases, ops, condition
):
    if "Resource" in cases and not runner.start().has("ResourceApplyAdam", "float32"):
        pytest.skip("this TensorFlow gives plugins no access to variables")
    found, _ = check(runner, fault, cases)
    assert list(found) == [tuple(ops.split())]
    (culprit,) = found.values()
    assert condition in culprit.condition

    assert "tfmetal_compat" not in culprit.reproduction
    script = tmp_path / "reproduce.py"
    script.write_text(culprit.reproduction)
    for faults, exit_code in (([fault], 1), ([], 0)):
        plant(runner, *faults)
        outcome = runner.worker.call(f"{__name__}:run_script", str(script), timeout=120)
        assert outcome.value == exit_code, outcome.output


def test_a_wrong_op_does_not_hide_a_wrong_fusion_of_it(runner):
    cases = ("MatMul/small", "MatMul+BiasAdd/small", "MatMul+BiasAdd+Relu")
    found, _ = check(runner, "scale:MatMul fused_relu_dropped", *cases)
    assert set(found) == {("MatMul",), DENSE}
    assert found[DENSE].kernel == "_FusedMatMul"
    assert any("Relu6" in case for case in found["MatMul",].cases)


def test_a_wrong_fused_kernel_is_one_culprit(runner):
    found, _ = check(runner, "scale:_FusedMatMul", "MatMul+BiasAdd/s", "MatMul+BiasAdd+Relu/s")
    assert list(found) == [("MatMul", "BiasAdd")]


def test_a_pool_and_its_gradient_are_both_named(runner):
    found, _ = check(runner, "scale:MaxPool last:MaxPoolGrad", "MaxPool/sm", "MaxPoolGrad/sm")
    assert set(found) == {("MaxPool",), ("MaxPoolGrad",)}


def test_rounding_noise_and_other_random_streams_raise_no_alarm(runner):
    cases = ("Softmax/", "Sum/", "Exp/", "Conv2DBackpropFilter/dil", "TruncatedNormal/")
    dtypes = ("float32", "float16", "bfloat16")
    found, results = check(runner, "noise:3 random_streams", *cases, dtypes=dtypes)
    assert not found
    assert {result.status for result in results} == {"pass"}


def test_what_did_not_run_on_the_device_does_not_pass(runner):
    cases = ("Sin/", "ResourceStridedSliceAssign/", "Tanh/jit", "Conv3D/channels", "GRU/small")
    _, results = check(runner, "", *cases)
    assert {(result.case.split("/")[0], result.status) for result in results} == {
        ("Sin", "cpu"),
        ("GRU", "pass"),
        ("ResourceStridedSliceAssign", "unsupported"),
        ("Tanh", "unsupported"),
        ("Conv3D", "unsupported"),
    }


@pytest.mark.parametrize(
    ("fault", "cases", "op"),
    [
        ("batch_norm_epsilon", "FusedBatchNormV3/twice", "FusedBatchNormV3"),
        ("fill_collision", "Fill/twice", "Fill"),
        ("rnn_mask_ignored", "LSTM/masked", "CudnnRNNV3"),
        ("rnn_mask_ignored lstm_state_gradients_swapped", "LSTM/from", "CudnnRNNBackpropV3"),
    ],
)
def test_a_predicted_fault_is_named(runner, fault, cases, op):
    found, _ = check(runner, fault, cases)
    assert list(found) == [(op,)] and found[op,].faults == fault.split()[-1:]
    assert not check(runner, "", cases)[0]


def test_an_abort_after_another_case_is_that_pair_and_hides_nothing():
    runner = Runner(support.simulated(["fused_dtype_collision", "fused_relu_dropped"]), timeout=120)
    case = next(case for case in all_cases() if case.name == "MatMul+BiasAdd+Relu/small")
    first, second = (Job(case, dtype, "graph") for dtype in ("float32", "float16"))
    with runner.worker:
        runner.run(first)
        found = runner.run(second)
    assert (found.result.status, found.pair.result.status) == ("mismatch", "crash")
    assert found.pair.after is first and f"only after {first.name}" in found.pair.result.message
    both = reproduction.script(found.pair)
    compile(both, "reproduction", "exec")
    assert both.count("def compute(") == 2
