"""What the doctor examines."""

from __future__ import annotations

import importlib.util
import os
import platform
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tfmetal_compat._core import settings
from tfmetal_compat.install import environment
from tfmetal_compat.install.sites import Inventory

TIMEOUT = 60.0  # A first import of TensorFlow, with nothing compiled or cached, can take half this.

Answer = TypeVar("Answer")


class Machine(NamedTuple):
    macos: str | None  # None on any other system.
    architecture: str  # Python's, which under Rosetta is not the chip's.
    chip: str

    @classmethod
    def here(cls) -> Machine:
        return cls(platform.mac_ver()[0] or None, platform.machine(), environment.chip())

    @property
    def is_apple_silicon(self) -> bool:
        return self.macos is not None and (self.architecture == "arm64" or "Apple" in self.chip)

    @property
    def is_under_rosetta(self) -> bool:
        return self.is_apple_silicon and self.architecture != "arm64"


@dataclass
class Subject:
    inventory: Inventory = field(default_factory=Inventory)
    variables: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    machine: Machine = field(default_factory=Machine.here)
    timeout: float = TIMEOUT
    retest: bool = False  # Forgets the verdicts of the device tests first.
    _answers: dict[object, Any] = field(default_factory=dict)
    _locks: dict[object, threading.Lock] = field(default_factory=dict)

    @property
    def is_files_only(self) -> bool:
        return self.inventory.folder is not None

    @property
    def is_for_mac(self) -> bool:
        return self.is_files_only or self.machine.macos is not None

    @property
    def simulated_faults(self) -> list[str] | None:
        return None if self.is_files_only else settings.simulated_faults(self.variables)

    def can_find(self, module: str) -> bool:
        """Whether an import of this module would start, with or without metadata."""
        spec = None if self.is_files_only else importlib.util.find_spec(module)
        return spec is not None and spec.origin is not None

    def shared(self, question: Callable[[Subject], Answer]) -> Answer:
        """Asks once, however many checks want the answer at the same time."""
        with self._locks.setdefault(question, threading.Lock()):
            if question not in self._answers:
                self._answers[question] = question(self)
        return self._answers[question]

    def describe(self) -> dict[str, object]:
        """The report's `environment`."""
        inventory = self.inventory

        def version(name: str) -> str | None:
            distribution = inventory.find(name)
            return distribution.version if distribution else None

        facts = {**environment.describe(self.variables), "simulated_faults": self.simulated_faults}
        facts["tensorflow"] = inventory.tensorflow.version if inventory.tensorflow else None
        if self.is_files_only:
            facts.update(
                os=None,
                chip=None,
                python=inventory.python,
                keras=version("keras"),
                tf_keras=version("tf-keras"),
                tensorflow_metal=version(environment.APPLE_PLUGIN),
                plugins=[plugin.path.name for plugin in inventory.plugins],
                site_packages=str(inventory.folder),
            )
        return facts
