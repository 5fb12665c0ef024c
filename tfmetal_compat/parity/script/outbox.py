"""What the script's process leaves for the command, so that a crash loses none of it."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from typing import NamedTuple

from tfmetal_compat._core import files
from tfmetal_compat.models.layer_names import LayerName
from tfmetal_compat.parity.model.results import ScriptReport

_REPORT, _SUSPECT = "report", "suspect"


class Suspect(NamedTuple):
    """What is running on the GPU. `ops` is empty for a whole function."""

    ops: tuple[str, ...] = ()
    label: LayerName = LayerName("", "")
    step: int = 0


class Outbox:
    def __init__(self, folder: str) -> None:
        self._report, self._pid = os.path.join(folder, _REPORT), os.getpid()
        self._suspect = os.open(os.path.join(folder, _SUSPECT), os.O_WRONLY | os.O_CREAT)

    def put_report(self, report: ScriptReport) -> None:
        if os.getpid() == self._pid:  # Not in a fork.
            files.write_atomically(self._report, pickle.dumps(report))

    def put_suspect(self, suspect: Suspect | None) -> None:
        # A pickle marks its own end, so what is left of a longer one does no harm.
        os.pwrite(self._suspect, pickle.dumps(suspect), 0)


def read(left: Mapping[str, bytes]) -> tuple[ScriptReport, Suspect | None]:
    """From the folder's files, by name."""
    report = pickle.loads(left[_REPORT]) if left.get(_REPORT) else ScriptReport()
    return report, pickle.loads(left[_SUSPECT]) if left.get(_SUSPECT) else None
