"""Makes Keras train correctly on a METAL device.

    import tfmetal_compat  # Before or after TensorFlow and Keras.

The import loads no TensorFlow, and changes nothing where there is neither a METAL device nor
Apple silicon.
"""

from __future__ import annotations

import importlib

from tfmetal_compat._core import import_hooks, settings
from tfmetal_compat._core.version import __version__
from tfmetal_compat.fixes import shim
from tfmetal_compat.fixes.shim import disable, enable, status

__all__ = ["__version__", "disable", "enable", "status"]

# These need TensorFlow or Keras, so they load on first use.
_LAZY = {
    "AdamW": "fixes.adamw",
    "LegacyAdamW": "fixes.adamw",
    "StallWatchdog": "runner.stalls",
    "migrate": "migration",
}


def __getattr__(name: str) -> object:
    if name == "parity":
        return importlib.import_module(f"{__name__}.parity")
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY, "parity"])


def _give_reports_a_notebook_view() -> None:
    from tfmetal_compat.parity.results import Report

    def view(report: Report) -> str:
        from tfmetal_compat.report import model_sections, parity_html

        return parity_html.fragment(report, model_sections.sections(report))

    Report.notebook_view = view


import_hooks.after_import(f"{__name__}.parity.results", _give_reports_a_notebook_view)
if settings.hides_gpu():
    importlib.import_module(f"{__name__}.runtime.hidden_gpu").hide()
shim.start()
