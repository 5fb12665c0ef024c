"""The chosen fixes, put in place step by step as the script gets going.

1. `import tensorflow` runs inside the plugin guard.
2. Once TensorFlow or a Keras is loaded, it is patched if a METAL device may turn up.
3. The first execution settles which devices are visible: the rules start, or all is undone.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from tfmetal_compat._core import import_hooks, notices, settings
from tfmetal_compat._core.patches import Patches
from tfmetal_compat.errors import one_line
from tfmetal_compat.fixes import FIXES
from tfmetal_compat.fixes.base import Details, Fix
from tfmetal_compat.install import keras_modules

if TYPE_CHECKING:
    from tfmetal_compat.runtime.engine import Engine
    from tfmetal_compat.runtime.hook import Hook


class Installation:
    """A new choice takes over in one step, so another thread never runs between two."""

    def __init__(self) -> None:
        self.enabled = False
        self._chosen: list[Fix] = []
        self._forced = False
        self._lock = threading.RLock()
        self._metal: bool | None = None  # None until the first execution.
        self._failures: dict[str, str] = {}
        self._raw_blocks = 0
        self._import_hooks = Patches()
        self._runtime = Patches()
        self._hook: Hook | None = None
        self._patched: dict[tuple[Fix, str], Patches] = {}  # By fix and patched package.

    def choose(self, names: Collection[str], *, enabled: bool) -> None:
        """Without `enabled`, these fixes work silently, and `status()` leaves them out."""
        with self._lock:
            self.enabled = enabled
            self._chosen = [fix for fix in FIXES if fix.name in names]
            self._forced = enabled and settings.mode() == "on"
            self._failures = {}
            self._watch_imports()
            for fix in FIXES:
                if fix.follows_record or fix not in self._chosen:
                    self._unpatch(fix)
            if self._hook is not None and self._hook.engine is not None and enabled:
                self._start_rules()
            else:
                self._remove_hook()
                self._metal = None
            self._catch_up()

    @contextlib.contextmanager
    def raw(self, change: int = 1) -> Iterator[None]:
        """The patches are undone while any thread is in such a block. -1 steps out of one."""
        self._count_raw_blocks(change)
        try:
            yield
        finally:
            self._count_raw_blocks(-change)

    def has_metal(self) -> bool | None:
        """None while TensorFlow is not loaded. Before the first execution it can still change."""
        if self._metal is not None or import_hooks.loaded("tensorflow") is None:
            return self._metal
        with contextlib.suppress(Exception):
            from tfmetal_compat.graph import devices

            return devices.has_metal()
        return None

    def describe(self, fix: Fix) -> Details:
        if not self.enabled:
            return _off("the fixes are disabled")
        if fix not in self._chosen:
            return _off("skipped")
        if fix.name in self._failures:
            return _off(self._failures[fix.name])
        metal = self.has_metal()
        if metal is None:
            return {"active": False, "state": "waiting for TensorFlow"}
        if not (fix.guards_import or self._applies(fix, metal)):
            return _off("no METAL device is visible")
        found: Details = {"active": True}
        with contextlib.suppress(Exception):
            found.update(fix.hooks().details())
        found.setdefault("state", "on" if found["active"] else "off: not needed here")
        return found

    def _applies(self, fix: Fix, metal: bool) -> bool:
        if fix.name in self._failures:
            return False
        if metal or self._forced:
            return True
        return fix.on_apple_silicon and any(
            keras_modules.on_apple_silicon(keras) for keras in keras_modules.loaded()
        )

    def _count_raw_blocks(self, change: int) -> None:
        with self._lock:
            self._raw_blocks += change
            self._catch_up()

    def _watch_imports(self) -> None:
        self._import_hooks.undo()
        for name in ("tensorflow", *keras_modules.NAMES) if self._chosen else ():
            self._import_hooks.on_undo(import_hooks.after_import(name, self._catch_up))
        for fix in self._chosen:
            if fix.guards_import:
                guard = functools.partial(self._guard, fix)
                self._import_hooks.on_undo(import_hooks.around_import("tensorflow", guard))

    @contextlib.contextmanager
    def _guard(self, fix: Fix) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with self._may_fail(fix):
                stack.enter_context(fix.hooks().around_tensorflow_import())
            yield

    def _catch_up(self) -> None:
        """Brings the patches in line with what is loaded and known by now."""
        if import_hooks.loaded("tensorflow") is None or not self._chosen:
            return
        with self._lock, self._may_fail(*self._chosen):
            metal = _has_plugin() if self._metal is None else self._metal
            for fix in self._chosen:
                with self._may_fail(fix):
                    if self._applies(fix, metal) and (fix.always_needed or not self._raw_blocks):
                        self._patch(fix)
                    else:
                        self._unpatch(fix)
            if not self.enabled:
                return
            if not (metal or self._forced):
                self._announce()
            elif self._hook is None and self._metal is None:
                self._install_hook()

    def _patch(self, fix: Fix) -> None:
        hooks = fix.hooks()
        if (fix, "tensorflow") not in self._patched:
            hooks.patch_tensorflow(self._patched.setdefault((fix, "tensorflow"), Patches()))
        for keras in keras_modules.loaded():
            if (fix, keras.__name__) not in self._patched:
                hooks.patch_keras(self._patched.setdefault((fix, keras.__name__), Patches()), keras)

    def _unpatch(self, fix: Fix) -> None:
        for key in [key for key in self._patched if key[0] == fix]:
            self._patched.pop(key).undo()

    def _install_hook(self) -> None:
        with self._may_fail(*self._with_rules()):
            from tfmetal_compat.runtime import hook, sessions

            self._hook = hook.Hook(self._at_first_execution)
            self._hook.install(self._runtime)
            sessions.watch(self._runtime)

    def _remove_hook(self) -> None:
        self._runtime.undo()
        self._hook = None

    def _with_rules(self) -> list[Fix]:
        working = [fix for fix in self._chosen if fix.name not in self._failures]
        return [fix for fix in working if fix.hooks().rules or fix.hooks().graph_pass]

    def _at_first_execution(self) -> None:
        with self._lock:
            if self._metal is not None or self._hook is None:
                return
            self._metal = False
            with self._may_fail(*self._with_rules()):
                from tfmetal_compat.graph import devices

                self._metal = devices.has_metal()
            self._start_rules()
            self._catch_up()
            self._announce()

    def _start_rules(self) -> None:
        engine = None
        if self._metal or self._forced:
            with self._may_fail(*self._chosen):
                engine = self._engine()
        if engine is None or self._hook is None:
            self._remove_hook()
        else:
            self._hook.engine = engine

    def _engine(self) -> Engine:
        from tfmetal_compat.runtime import engine, rule_book

        rules, passes = {}, {}
        for fix in self._chosen:
            with self._may_fail(fix):
                hooks = fix.hooks()
                if hooks.rules is not None and fix.name not in self._failures:
                    rules[fix] = list(hooks.rules())
                if hooks.graph_pass is not None and fix.name not in self._failures:
                    passes[fix.name] = hooks.graph_pass
        book = rule_book.RuleBook(
            {fix.name: listed for fix, listed in rules.items()},
            passes,
            xla_fix=next((fix.name for fix in rules if fix.removes_xla), None),
            pass_is_off=any(fix.turns_pass_off for fix in rules),
        )
        return engine.Engine(book)

    def _announce(self) -> None:
        metal = bool(self._metal)
        if not any(self._applies(fix, metal) for fix in self._chosen):
            return
        active = [fix for fix in self._chosen if self.describe(fix)["active"]]
        if active:
            notices.inform(_announcement(active, metal), topic="active fixes")

    @contextlib.contextmanager
    def _may_fail(self, *fixes: Fix) -> Iterator[None]:
        """A private API that has moved turns these fixes off, and the script goes on."""
        try:
            yield
        except Exception as error:
            for fix in fixes:
                self._failures[fix.name] = one_line(error)
                self._unpatch(fix)
            names = ", ".join(fix.name for fix in fixes)
            if names:
                notices.warn(f"these fixes are off: {names} ({one_line(error)}).", topic=names)


def _off(why: str) -> Details:
    return {"active": False, "state": f"off: {why}"}


def _announcement(active: list[Fix], metal: bool) -> str:
    kind = "METAL" if settings.simulated_faults() is None else "simulated METAL"
    if os.environ.get(settings.EMULATED):
        kind = "emulated METAL"
    device = f" for the {kind} device" if metal else ""
    message = f"fixes on{device}: {', '.join(fix.name for fix in active)}."
    changing = [fix for fix in active if fix.old_weights]
    if changing:
        faults = " or ".join(fix.old_weights for fix in changing)
        names = ",".join(fix.name for fix in changing)
        message += (
            f"\n  Weights trained while the plugin {faults} will now predict differently. "
            f"`tfmetal-compat migrate` converts such a model; on this GPU, "
            f"{settings.SKIP}={names} restores the old behaviour."
        )
    return message


def _has_plugin() -> bool:
    from tfmetal_compat.graph import devices

    return bool(devices.pluggable())
