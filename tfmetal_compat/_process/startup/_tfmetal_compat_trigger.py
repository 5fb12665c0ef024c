"""Imports tfmetal_compat just before TensorFlow, so that other processes pay nothing.

`autoload` copies this text into site-packages, where it must work without the package.
"""

import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec


class _Trigger:
    def __init__(self, load: "Callable[[], object]") -> None:
        self._load = load

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name not in ("tensorflow", "keras", "tf_keras") or "tfmetal_compat" in sys.modules:
            return None
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        try:
            self._load()
        except Exception as error:
            if getattr(error, "name", None) != "tfmetal_compat":  # Or it has been uninstalled.
                print(f"tfmetal-compat: warning: the fixes are off ({error!r}).", file=sys.stderr)
        from importlib.util import find_spec

        return find_spec(name)  # Now with the package's own import hooks.


def before_tensorflow(load: "Callable[[], object]") -> None:
    sys.meta_path.insert(0, _Trigger(load))
