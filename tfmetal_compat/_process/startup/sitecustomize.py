# mypy: allow-untyped-defs, allow-untyped-calls
"""Python runs this as it starts, because `inheritance` has put this folder on PYTHONPATH.

Any Python that the user's program starts may run it, however old, so its syntax stays plain.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_hidden_sitecustomize():
    ours = sys.modules.pop(__name__, None)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        if ours is not None:
            sys.modules.setdefault(__name__, ours)


def _import_package():
    """Imports the copy that holds this file, installed or not, and leaves sys.path alone."""
    from importlib import util

    if "tfmetal_compat" not in sys.modules:
        path = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
        spec = util.spec_from_file_location("tfmetal_compat", path)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def _is_this_python(variable):
    """Another environment's Python lacks our dependencies."""
    return os.environ.get(variable) == os.path.realpath(sys.prefix) + " " + hex(sys.hexversion)


def _start():
    if _is_this_python("_TFMETAL_COMPAT_RUN_PYTHON"):
        _import_package()
        __import__("tfmetal_compat.runner.inside", fromlist=["start"]).start()
    elif _is_this_python("_TFMETAL_COMPAT_PYTHON"):
        sys.path.insert(0, _HERE)
        try:
            __import__("_tfmetal_compat_trigger").before_tensorflow(_import_package)
        finally:
            sys.path.remove(_HERE)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    try:
        _run_hidden_sitecustomize()
    finally:
        _start()
