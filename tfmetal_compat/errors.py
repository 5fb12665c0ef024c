"""The errors that this package raises on purpose, and the exit codes of its commands."""

EXIT_OK = 0
EXIT_FINDINGS = 1
EXIT_BAD_INPUT = 2
EXIT_NOTHING_CHECKED = 3
EXIT_INTERRUPTED = 130


class CompatError(Exception):
    """Its message is written for the user: a command prints it without a traceback."""

    exit_code = EXIT_FINDINGS


class InputError(CompatError, ValueError):
    """An argument, a setting or a file is wrong."""

    exit_code = EXIT_BAD_INPUT


class UnavailableError(CompatError, RuntimeError):
    """This machine lacks what the job needs, such as TensorFlow, a GPU or a compiler."""

    exit_code = EXIT_NOTHING_CHECKED


def unknown_name(kind: str, name: str, known: "list[str]") -> InputError:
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
