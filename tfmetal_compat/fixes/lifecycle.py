"""One choice of fixes, put in place step by step as the script gets going.

1. `import tensorflow` runs inside the plugin guard.
2. Once TensorFlow or a Keras is loaded, it is patched if a METAL device may turn up.
3. The first execution settles which devices are visible: the rules start, or all is undone.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Collection, Iterator
from typing import Any

from tfmetal_compat._core import import_hooks, notices, settings
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.fixes import FIXES, Fix
from tfmetal_compat.install import keras_modules

_GUARD = "plugin-guard"


class Installation:
    def __init__(self, names: Collection[str], forced: bool) -> None:
        self._chosen = [fix for fix in FIXES if fix.name in names]
        self._forced = forced
        self._lock = threading.RLock()
        self._removed = False
        self._metal: bool | None = None  # None until the first execution.
        self._failures: dict[str, str] = {}
        self._import_hooks = Patches()
        self._runtime = Patches()
        self._hook: Any = None
        self._patched: dict[tuple[Fix, str], Patches] = {}  # By fix and patched package.

    def apply(self) -> None:
        for name in ("tensorflow", *keras_modules.NAMES):
            self._import_hooks.on_undo(import_hooks.after_import(name, self._catch_up))
        for fix in self._chosen:
            if fix.name == _GUARD:
                guard = functools.partial(self._guard, fix)
                self._import_hooks.on_undo(import_hooks.around_import("tensorflow", guard))
        self._catch_up()

    def remove(self) -> None:
        with self._lock:
            self._removed = True
            for patches in (self._import_hooks, self._runtime, *self._patched.values()):
                patches.undo()

    def has_metal(self) -> bool | None:
        """None while TensorFlow is not loaded. Before the first execution it can still change."""
        if self._metal is not None or import_hooks.loaded("tensorflow") is None:
            return self._metal
        with contextlib.suppress(Exception):
            from tfmetal_compat.graph import devices

            return _has_plugin() and devices.has_metal()
        return None

    def describe(self, fix: Fix) -> dict[str, Any]:
        if fix not in self._chosen:
            return {"active": False, "state": "off: skipped"}
        if fix.name in self._failures:
            return {"active": False, "state": f"off: {self._failures[fix.name]}"}
        metal = self.has_metal()
        if metal is None:
            return {"active": False, "state": "waiting for TensorFlow"}
        found = {"active": False, "state": "off: no METAL device is visible"}
        if fix.name == _GUARD or self._applies(fix, metal):
            found = {"active": True}
            with contextlib.suppress(Exception):
                found.update(getattr(fix.load(), "details", dict)())
            found.setdefault("state", "on" if found["active"] else "off: not needed here")
        return found

    def _applies(self, fix: Fix, metal: bool) -> bool:
        if fix.name in self._failures:
            return False
        on_mac = fix.on_apple_silicon and any(
            map(keras_modules.on_apple_silicon, keras_modules.loaded())
        )
        return metal or self._forced or on_mac

    @contextlib.contextmanager
    def _guard(self, fix: Fix) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with self._may_fail(fix):
                stack.enter_context(fix.load().around_tensorflow_import())
            yield

    def _catch_up(self) -> None:
        """Brings the patches in line with what is loaded and known by now."""
        if import_hooks.loaded("tensorflow") is None:
            return
        with self._lock, self._may_fail(*self._chosen):
            if self._removed:
                return
            metal = _has_plugin() if self._metal is None else self._metal
            for fix in self._chosen:
                with self._may_fail(fix):
                    if self._applies(fix, metal):
                        self._patch(fix)
                    else:
                        self._unpatch(fix)
            if self._hook is None and (metal or self._forced):
                self._install_hook()
            elif not metal and not self._forced:
                self._announce()

    def _patch(self, fix: Fix) -> None:
        module = fix.load()
        if (fix, "tensorflow") not in self._patched and hasattr(module, "patch_tensorflow"):
            module.patch_tensorflow(self._patched.setdefault((fix, "tensorflow"), Patches()))
        for keras in keras_modules.loaded():
            if (fix, keras.__name__) not in self._patched and hasattr(module, "patch_keras"):
                module.patch_keras(
                    self._patched.setdefault((fix, keras.__name__), Patches()), keras
                )

    def _unpatch(self, fix: Fix) -> None:
        for key in [key for key in self._patched if key[0] == fix]:
            self._patched.pop(key).undo()

    def _install_hook(self) -> None:
        self._hook = False  # One attempt is enough.
        with self._may_fail(*self._with_rules()):
            from tfmetal_compat.runtime import hook, sessions

            self._hook = hook.Hook(self._start)
            self._hook.install(self._runtime)
            sessions.watch(self._runtime, any(fix.name == "activations" for fix in self._chosen))

    def _with_rules(self) -> list[Fix]:
        working = [fix for fix in self._chosen if fix.name not in self._failures]
        return [fix for fix in working if hasattr(fix.load(), "rules")]

    def _start(self) -> None:
        with self._lock:
            if self._metal is not None or self._removed:
                return
            self._metal = False
            with self._may_fail(*self._with_rules()):
                from tfmetal_compat.graph import devices

                self._metal = devices.has_metal()
                if self._metal or self._forced:
                    self._hook.engine = self._engine()
            if self._hook.engine is None:
                self._runtime.undo()
            self._catch_up()
            self._announce()

    def _engine(self) -> Any:
        from tfmetal_compat.runtime import engine, rule_book, xla

        rules, xla_fix = {}, None
        for fix in self._with_rules():
            with self._may_fail(fix):
                if fix.removes_xla:
                    xla.stop_auto_clustering(self._runtime)
                rules[fix.name] = list(fix.load().rules())
                xla_fix = fix.name if fix.removes_xla else xla_fix
        return engine.Engine(rule_book.RuleBook(rules, xla_fix))

    def _announce(self) -> None:
        metal = bool(self._metal)
        if not any(self._applies(fix, metal) for fix in self._chosen):
            return
        active = [fix.name for fix in self._chosen if self.describe(fix)["active"]]
        simulated = settings.simulated_faults() is not None
        device = "the simulated METAL device" if simulated else "the METAL device"
        message = f"fixes on{f' for {device}' if metal else ''}: {', '.join(active)}."
        if "activations" in active:
            message += (
                "\n  Weights trained while the plugin lost its ReLUs will now predict differently; "
                f"{settings.SKIP}=activations restores the old behaviour."
            )
        if active:
            notices.inform(message, topic="active fixes")

    @contextlib.contextmanager
    def _may_fail(self, *fixes: Fix) -> Iterator[None]:
        """A private API that has moved turns these fixes off, and the script goes on."""
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            for fix in fixes:
                self._failures[fix.name] = cause
                self._unpatch(fix)
            names = ", ".join(fix.name for fix in fixes)
            notices.warn(f"these fixes are off: {names} ({cause}).", topic=names)


def _has_plugin() -> bool:
    from tfmetal_compat.install import environment

    return bool(environment.plugin_libraries())
