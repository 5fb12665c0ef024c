"""What runs in the checker's child process."""

from __future__ import annotations

import contextlib
import gc
import logging
import re
import time
from collections.abc import Collection, Hashable

import tensorflow as tf

from tfmetal_compat._core import settings
from tfmetal_compat.errors import UnavailableError, one_line
from tfmetal_compat.fixes.activations import route
from tfmetal_compat.graph import recording
from tfmetal_compat.install import environment
from tfmetal_compat.parity import judging, program
from tfmetal_compat.parity.jobs import Device, Finding, Job
from tfmetal_compat.parity.ops import execution, steps

# The device, or the CPU in its stead, declined the work and computed nothing.
DECLINED = re.compile(
    "No OpKernel was registered|No registered '.*' OpKernel|Could not find device for node"
    "|Cannot assign a device|Could not satisfy explicit device|Trying to access resource"
    "|OpKernel '.*' has constraint on attr|is not available in GraphDef version"
    "|could not find registered platform|Could not find compiler for platform"
    r"|only supports? (the )?ND?HWC",
    re.IGNORECASE,
)
_expectation: tuple[Hashable, execution.Expectation] | None = None
_placements: dict[Hashable, set[tuple[str, str]]] = {}


def start() -> Device:
    if not tf.config.list_physical_devices("GPU"):
        raise UnavailableError(
            "TensorFlow sees no GPU, so there is nothing to compare with the CPU. "
            "`tfmetal-compat doctor` says why; `--simulate` checks a simulated METAL device."
        )
    tf.get_logger().setLevel(logging.ERROR)
    tf.config.set_soft_device_placement(True)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with contextlib.suppress(ValueError, RuntimeError):  # Several children share the device.
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    gc.freeze()  # Otherwise every full collection walks all of TensorFlow's modules.
    return Device(environment.describe(), recording.registered_kernels())


def test_routes() -> None:
    route.verdict()


def run(job: Job, banned: Collection[tuple[str, ...]] = ()) -> Finding | None:
    """None if the job holds all the ops of something that is known to abort or hang."""
    began = time.perf_counter()
    try:
        expected = _expect(job)
    except execution.REFUSALS as error:
        message = f"the CPU gives no reference: {one_line(error)}"
        return Finding(job, job.result("unsupported", message=message))
    if banned and job.case.composite:
        present = steps.ops_in(job, expected.inputs)
        if any(present.issuperset(ops) for ops in banned if len(ops) == 1 or job.case.function):
            return None
    finding = _run_and_place(job, expected)
    finding.result.seconds = round(time.perf_counter() - began, 4)
    if job.case.gradient:
        finding.upstream_shape = expected.inputs[program.UPSTREAM].shape
    return finding


def prepare(job: Job) -> set[str]:
    """Does the CPU's part of a job, and names the ops in its graph."""
    inputs = _expect(job).inputs
    ops = steps.ops_in(job, inputs) if job.case.composite else set(job.case.ops)
    return ops | job.case.setup_ops


def take_apart(job: Job) -> list[Job]:
    return steps.take_apart(job, _expect(job).inputs)


def _expect(job: Job) -> execution.Expectation:
    global _expectation  # A job's two modes follow each other.
    key = (job.case.name, job.dtype, job.seed)
    if _expectation is None or _expectation[0] != key or job.origin:
        _expectation = key, execution.expect(job)
    return _expectation[1]


def _run_and_place(job: Job, expected: execution.Expectation) -> Finding:
    key = _what_decides_placement(job, expected.inputs)
    fresh = job.mode == "eager" or settings.mode() != "off"
    known = contextlib.nullcontext(recording.Execution())
    with known if key in _placements else recording.record(fresh) as record:
        try:
            finding = judging.judge(job, expected, execution.on_device(job, expected.inputs))
        except execution.REFUSALS as error:
            # Raw, an error from Python means that this TensorFlow cannot express the case.
            unbuilt = settings.mode() == "off" and not isinstance(error, tf.errors.OpError)
            status = "unsupported" if unbuilt or DECLINED.search(str(error)) else "error"
            finding = Finding(job, job.result(status, message=one_line(error)))
    placed = _placements.get(key) or {(node.op, node.device) for node in record.nodes}
    result = finding.result
    if placed and (result.status in ("pass", "mismatch") or not fresh):
        _placements[key] = placed
    result.device_ops, result.cpu_ops = (
        tuple(sorted({op for op, side in placed if side == device} - recording.PLUMBING))
        for device in ("GPU", "CPU")
    )
    if result.status == "pass" and not _ran_on_device(job, result.device_ops, result.cpu_ops):
        result.status, result.excess = "cpu", None
    return finding


def _what_decides_placement(job: Job, inputs: execution.Arrays) -> Hashable:
    """Asking TensorFlow again costs more than most cases do, so equal jobs share its answer."""
    case = job.case
    if settings.mode() != "off":  # The fixes also go by shapes and attributes.
        return job.name
    if job.mode == "graph" or case.composite:
        return program.source(case), job.dtype, job.mode, execution.signature(job, inputs)
    named = [value for value in case.calls[0].arguments.values() if isinstance(value, str)]
    return case.ops, job.dtype, *named, *(array.dtype for array in inputs.values())


def _ran_on_device(job: Job, on_device: tuple[str, ...], on_cpu: tuple[str, ...]) -> bool:
    case = job.case
    if case.function and case.reaches:
        return any(op in on_device for op in case.reaches)
    if any(op in on_cpu and op not in on_device for op in case.ops):
        return False
    # The op may have been fused, or replaced by a fix. Setting up a variable does not count.
    return any(op in case.ops or op not in case.setup_ops for op in on_device)
