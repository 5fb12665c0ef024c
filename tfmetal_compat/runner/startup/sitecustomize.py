"""Python runs this as it starts, because `run` puts this folder on PYTHONPATH.

So the script has no frame of ours above it, and the processes that it starts get the fixes too.
"""

import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


def _import_package() -> None:
    """Imports the copy that holds this file, installed or not, and leaves sys.path alone."""
    if "tfmetal_compat" not in sys.modules:
        path = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
        spec = importlib.util.spec_from_file_location("tfmetal_compat", path)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


if __name__ == "sitecustomize":
    try:
        _run_hidden_sitecustomize()
    finally:
        # The script may start another environment's Python, which lacks our dependencies.
        if os.environ.get("_TFMETAL_COMPAT_RUN_PREFIX") == sys.prefix:
            _import_package()
            importlib.import_module("tfmetal_compat.runner.inside").start()
