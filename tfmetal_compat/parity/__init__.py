"""Does this GPU compute what the CPU computes? Ask it op by op, or about one model.

report = tfmetal_compat.parity.check_ops(quick=True)
for culprit in report.culprits:
    print(culprit.name, culprit.condition)
"""

from __future__ import annotations

import importlib

# Each name's module is imported at its first use, since most need NumPy or TensorFlow.
_MODULES = {
    "assert_parity": "model.assertion",
    "check_model": "model.check",
    "check_ops": "ops.suite",
    "ModelReport": "model.results",
    "ParityCallback": "model.callback",
    "repair": "repairing",
    "ScriptReport": "model.results",
    "Culprit": "results",
    "Report": "results",
    "Result": "results",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
