"""Where a piece of work runs, which decides the rules that it gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tfmetal_compat.graph import devices

if TYPE_CHECKING:
    from tfmetal_compat.runtime.rules import Rule


class Site(NamedTuple):
    has_gpu: bool
    on_cpu: bool
    # The work may yet move to the CPU or be serialized, so it gets no GPU-only op.
    portable: bool = False
    lost_xla: bool = False
    # The rules whose output this is. They do not apply to it again.
    emitted_by: frozenset[Rule] = frozenset()

    def at(self, device: str) -> Site:
        """The site under a device scope."""
        kind = devices.type_of(device) if device and self.has_gpu else None
        return self if kind is None else self._replace(on_cpu=kind != "GPU")

    def inside(self, rule: Rule) -> Site:
        return self._replace(emitted_by=self.emitted_by | {rule})

    def of_callee(self, op: str, use_default_device: bool = True) -> Site:
        """The site of a function that an op at this site calls."""
        if "Dataset" not in op:
            return self
        # tf.data keeps its functions on the CPU, except those that autograph makes from loops.
        placed_freely = op == "ReduceDataset" or not use_default_device
        return self._replace(on_cpu=not (placed_freely and self.has_gpu), portable=True)
