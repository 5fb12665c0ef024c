"""The device test of the compiler: generated kernels against the CPU, and against the clock."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfmetal_compat.errors import UnavailableError
from tfmetal_compat.fixes.device_checks import Check, Timing
from tfmetal_compat.fixes.fusion.route import FUSED, UNFUSED
from tfmetal_compat.fusion import compiler, samples
from tfmetal_compat.graph import replay
from tfmetal_compat.native import generated, library

_MAGNITUDE = 1  # The inputs' size, since terms of that size cancel in some results.


def checks(built: Path) -> Iterator[Check | Timing]:
    library.use_build(built)
    for sample in samples.all_samples():
        expected = partial(sample.function, *sample.tensors())
        yield Check(
            FUSED,
            f"a kernel for {sample.name}",
            partial(_run, sample),
            expected,
            [compiler.OP],
            1,
            _MAGNITUDE,
        )
    inputs = [np.ones((512, 256), np.float32), np.ones(256, np.float32)]
    sample = samples.Sample("", samples.layer_norm, inputs)
    for name in (FUSED, UNFUSED):
        yield Timing(name, partial(_total, _Prepared(sample, fused=name == FUSED)))


class _Prepared:
    """Compiled at its first call, which is never the fastest."""

    def __init__(self, sample: samples.Sample, fused: bool) -> None:
        self._sample, self._fused = sample, fused
        self._function: replay.Function | None = None
        self._inputs: list[tf.Tensor] = []

    def __call__(self) -> list[tf.Tensor]:
        if self._function is None:
            view = self._sample.view()
            if self._fused:
                compiler.fuse(view, _compile_all)
            self._function = replay.Function(view.definition)
            self._inputs = [tf.identity(tensor) for tensor in self._sample.tensors()]
        return self._function(self._inputs)


def _run(sample: samples.Sample) -> list[tf.Tensor]:
    return _Prepared(sample, fused=True)()


def _total(prepared: _Prepared) -> tf.Tensor:
    return tf.reduce_sum(prepared()[-1])


def _compile_all(kernels: Mapping[str, str]) -> list[str]:
    for problem in filter(None, generated.compile_kernels(kernels).values()):
        raise UnavailableError(problem)
    return list(kernels)
