import math
from collections import Counter

import pytest

from tfmetal_compat.errors import InputError
from tfmetal_compat.parity.jobs import Device
from tfmetal_compat.parity.ops import selection
from tfmetal_compat.parity.ops.cases import all_cases, op_names
from tfmetal_compat.parity.ops.reported import KNOWN
from tfmetal_compat.parity.results import Result
from tfmetal_compat.parity.spec import LARGE
from tfmetal_compat.simulator.registry import kernel_ops

PLUGIN_OPS = set(kernel_ops())


def test_names_are_unique():
    assert Counter(case.name for case in all_cases()).most_common(1)[0][1] == 1


def test_every_op_of_the_plugin_has_a_case():
    assert PLUGIN_OPS - set(op_names()) == set()


def test_every_op_of_the_plugin_has_a_large_case():
    def is_large(case):
        shapes = [call.arguments.get(key) for call in case.calls for key in ("shape", "dims")]
        sizes = [math.prod(shape) for shape in shapes if shape]
        return max([case.size, *sizes, *map(output_size, case.calls)]) > LARGE

    def output_size(call):
        given = call.arguments
        if "MatMul" in call.op or call.op == "Conv2D":
            left, right = (getattr(value, "shape", (0,)) for value in list(given.values())[:2])
            return math.prod(left[:-1]) * right[-1]
        if call.op == "Range":
            start, limit, delta = (given[key].options[0] for key in ("start", "limit", "delta"))
            return (limit - start) / delta
        return given["depth"] * math.prod(given["indices"].shape) if call.op == "OneHot" else 0

    large = {op for case in all_cases() if is_large(case) for op in (*case.ops, *case.reaches)}
    of_fixed_size = {"DataFormatVecPermute", "RngReadAndSkip", "RngSkip"}
    assert PLUGIN_OPS - large == of_fixed_size


def test_each_known_fault_has_a_case_and_the_quick_suite_has_the_reported_ones():
    assert {case.fault for case in all_cases() if case.fault} == set(KNOWN)
    quick = {case.fault for case in all_cases() if case.quick}
    assert all(name in quick for name, fault in KNOWN.items() if not fault.is_predicted)


def test_an_op_is_found_in_any_letter_case_with_the_chains_that_could_explain_it():
    chains = {case.ops for case in selection.cases_for(["relu6"])}
    assert {("Relu6",), ("MatMul", "BiasAdd", "Relu6"), ("MatMul", "BiasAdd")} <= chains
    assert ("Relu",) not in chains
    with pytest.raises(InputError, match="Did you mean 'Conv2D'"):
        selection.cases_for(["Conv2"])


def test_other_dtypes_run_only_where_the_device_has_them():
    device = Device({}, {"Exp": frozenset({"float32", "bfloat16"})})
    jobs = selection.jobs_for(selection.cases_for(["Exp"]), device)
    assert {job.dtype for job in jobs} == {"float32", "bfloat16"}


def test_a_kernel_that_nothing_ran_is_listed():
    device = Device({}, dict.fromkeys(["Exp", "Cholesky", "Log", "XlaLaunch", "Identity"]))
    results = [
        Result("a", ("Exp",), "pass", device_ops=("Exp",)),
        Result("b", ("Log",), "cpu", cpu_ops=("Log",)),
    ]
    assert selection.uncovered(device, results) == ["Cholesky", "Log"]


@pytest.mark.device
def test_an_op_without_a_float64_kernel_is_still_allowed_its_cancellation(fixes_off):
    from tfmetal_compat.parity.ops import execution

    jobs = selection.jobs_for(selection.cases_for(["AvgPool3D"]), Device({}, {}))
    job = next(job for job in jobs if job.case.rounding == "terms" and job.dtype == "float32")
    assert execution.expect(job).terms is not None
