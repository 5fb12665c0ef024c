"""The ladder's verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

KERNELS, STOCK, NO_PLUGIN_PASS = ROUTES = ("kernels", "stock", "no-plugin-pass")

# The plugin's graph pass fuses one of each, with a bias between them.
CONTRACTIONS = ("MatMul", "BatchMatMulV2", "Conv2D")
FUSED_ACTIVATIONS = ("Relu", "Relu6", "LeakyRelu", "Elu")
# These stay the plugin's unless the test finds them wrong.
PLUGINS_OWN = ("Tanh", "Sigmoid", "Erf", "TanhGrad", "SigmoidGrad")


class Choice(NamedTuple):
    route: str
    reason: str = ""
    right_routes: Sequence[str] = ()  # Those that passed the test, which may not have tried all.
    wrong_ops: Sequence[str] = ()  # Those of PLUGINS_OWN that our kernels take over.
    kept_fusions: Sequence[str] = ()  # Activations that the plugin may fuse with a convolution.
    lacked_compiler: bool = False

    def without_kernels(self, why: str) -> Choice:
        others = [route for route in self.right_routes if route != KERNELS]
        route = next(iter(others), STOCK) if self.route == KERNELS else self.route
        return Choice(route, f"{KERNELS}: {why}", others)


def from_record(record: dict[str, Any]) -> Choice | None:
    """None if the stored record is damaged."""
    kinds = dict(zip(Choice._fields, (str, str, list, list, list, bool)))
    if not all(isinstance(record.get(field), kind) for field, kind in kinds.items()):
        return None
    choice = Choice(*(record[field] for field in Choice._fields))
    return choice if all(r in ROUTES for r in (choice.route, *choice.right_routes)) else None


def to_record(choice: Choice) -> dict[str, Any]:
    fields = choice._asdict().items()
    return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}
