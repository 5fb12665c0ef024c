"""The form of `parity-check` that takes a model."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Mapping

from tfmetal_compat.cli import model_options
from tfmetal_compat.install import environment
from tfmetal_compat.parity.model.results import ModelReport


def add_arguments(group: argparse._ActionsContainer) -> None:
    model_options.add_arguments(group)
    group.add_argument(
        "--batch-size",
        metavar="N",
        type=model_options.count,
        help="default: 2 to 32, fewer for larger inputs",
    )
    group.add_argument(
        "--steps",
        metavar="N",
        type=functools.partial(model_options.count, least=0),
        help="training steps to compare (default: 3, or 1 with --quick); a script stops there",
    )


def check(
    arguments: argparse.Namespace,
    env: Mapping[str, str],
    *,
    with_fixes: bool,
    progress: Callable[[int, int, str], None],
) -> ModelReport:
    source = model_options.source(arguments, batch_size=arguments.batch_size, seed=arguments.seed)
    from tfmetal_compat.models.source import DEFAULT_STEPS
    from tfmetal_compat.parity.model import isolated

    usual_steps = 1 if arguments.quick else DEFAULT_STEPS
    try:
        return isolated.check(
            source,
            env,
            steps=usual_steps if arguments.steps is None else arguments.steps,
            with_fixes=with_fixes,
            timeout=arguments.timeout or isolated.DEFAULT_TIMEOUT,
            progress=progress,
        )
    except KeyboardInterrupt:
        facts = environment.describe(env)
        return ModelReport(
            subject=arguments.model, environment=facts, with_fixes=with_fixes, interrupted=True
        )
