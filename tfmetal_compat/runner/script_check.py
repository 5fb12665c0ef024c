"""Runs a script under the parity check, and says how it ended."""

from __future__ import annotations

import atexit
import time
from collections.abc import Mapping, Sequence

from tfmetal_compat._core import settings
from tfmetal_compat._process import workers
from tfmetal_compat.install import environment
from tfmetal_compat.parity.model import notes
from tfmetal_compat.parity.model.results import LayerCulprit, ScriptReport
from tfmetal_compat.parity.model.watch import WITH_FIXES
from tfmetal_compat.parity.script import outbox
from tfmetal_compat.runner import attempt, commands, inside


def check(
    words: Sequence[str],
    env: Mapping[str, str],
    *,
    with_fixes: bool,
    steps: int | None,
    output_to_errors: bool,
) -> ScriptReport:
    """Without `with_fixes`, the script has them only if it imports the package itself."""
    environment.tensorflow_folder()
    start = time.monotonic()
    ended = attempt.run_once(
        commands.for_path_or_name(words, env),
        {**env, settings.MODE: "auto"} if with_fixes and settings.mode(env) == "off" else env,
        follower=inside.Follower(f"{__name__}:follow", (steps,), own_import_only=not with_fixes),
        output_to_errors=output_to_errors,
    )
    report, suspect = outbox.read(ended.left)
    report.subject, report.seconds = words[0], time.monotonic() - start
    report.with_fixes |= with_fixes
    report.environment = environment.describe(env)
    if ended.stopped:
        report.interrupted = True
    elif ended.crashed:
        report.culprits.append(_crash(suspect or outbox.Suspect(), ended.code))
    elif ended.code:
        ending = f"The script {workers.describe_exit(ended.code)}, so its later work was not seen."
        report.unchecked.append(f"{ending} {ended.error}".strip())
    report.weights = notes.on_the_weights(report)
    return report


def follow(folder: str, most_steps: int | None) -> None:
    """Runs in the script's process, once it has imported TensorFlow."""
    from tfmetal_compat.parity.script.sampling import Sampler

    def stop() -> None:
        sampler.finish()
        inside.end_now()

    sampler = Sampler(outbox.Outbox(folder), most_steps, stop)
    sampler.start()
    atexit.register(sampler.finish)


def _crash(suspect: outbox.Suspect, code: int) -> LayerCulprit:
    return LayerCulprit(
        tuple(op for op in suspect.ops if op != WITH_FIXES),
        "crash",
        message=f"the script {workers.describe_exit(code)}",
        layer=suspect.label.layer or None,
        path=suspect.label.path,
        step=suspect.step or None,
        source=suspect.label.source,
    )
