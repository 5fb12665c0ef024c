"""The errors that this package raises on purpose, and the exit codes of its commands."""

from __future__ import annotations

import re

EXIT_OK = 0
EXIT_FINDINGS = 1
EXIT_BAD_INPUT = 2
EXIT_NOTHING_CHECKED = 3
EXIT_INTERRUPTED = 130

# The source lines, tags and arguments that TensorFlow and Keras put around the cause of an error.
_CLUTTER = (
    r"(?ms)^Graph execution error:\n|^Detected at node.*?\n\n(?=\S)|^Node: '.*?'$"
    r"|\[\[\W*[a-zA-Z].*?\]\]|\{\{.*?\}\}|\[Op:\S+\]( name: ?$)?|\x1b\[\d+m|^in user code:$"
    r'|\n\s*(Call a|A)rguments received.*|^ +File "[^\n]*(\n {8}[^\n]*)*'
)


class CompatError(Exception):
    """Its message is written for the user: a command prints it without a traceback."""

    exit_code = EXIT_FINDINGS


class InputError(CompatError, ValueError):
    """An argument, a setting or a file is wrong."""

    exit_code = EXIT_BAD_INPUT


class UnavailableError(CompatError, RuntimeError):
    """This machine lacks what the job needs, such as TensorFlow, a GPU or a compiler."""

    exit_code = EXIT_NOTHING_CHECKED


def cause_of(error: BaseException | str, limit: int = 400) -> str:
    """An error's text in one line. Of a long one both ends are kept: either may hold the cause."""
    cause = " ".join(re.sub(_CLUTTER, "", str(error)).split())
    half = (limit - 5) // 2
    return cause if len(cause) <= limit else f"{cause[:half]} ... {cause[-half:]}"


def one_line(error: BaseException | str, limit: int = 300) -> str:
    """`cause_of` after the error's type. Only an error of ours goes without it."""
    cause = cause_of(error, limit)
    if isinstance(error, (str, CompatError)):
        return cause
    return f"{type(error).__name__}: {cause}" if cause else type(error).__name__


def unknown_name(kind: str, name: str, known: list[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), list(by_lower_case), n=1)
    message = f"Unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if len(known) <= 20:
        message += f" Choose from: {', '.join(known)}."
    return InputError(message)
