"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from tfmetal_compat._core.version import __version__
from tfmetal_compat.errors import EXIT_BAD_INPUT, EXIT_INTERRUPTED, CompatError

COMMANDS = {
    "demo": "show the reported failures without and with the import",
    "run": "run a script, a module or a command with the fixes on",
    "autoload": "turn the fixes on for every process of this environment",
    "parity-check": "compare the GPU with the CPU: op by op, on a model or on a script",
    "doctor": "say why this environment does not work, and how to fix it",
    "bench": "say whether the GPU or the CPU runs a script or a model faster",
    "migrate": "rewrite a model that was trained on the faulty GPU, for any machine",
    "mac-report": "say which of the plugin's faults this Mac has, for an issue",
}

_EPILOG = """\
examples:
  tfmetal-compat doctor
  tfmetal-compat run train.py --epochs 3

exit codes: 0 all well, 1 findings, 2 bad usage or input, 3 nothing could be checked"""


def main(argv: Sequence[str] | None = None) -> int:
    _reserve_closed_streams()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except CompatError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return _fail("interrupted", EXIT_INTERRUPTED)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return _fail("", 128 + signal.SIGPIPE)
    except OSError as error:
        what = "Cannot write the output: " if error.errno == errno.ENOSPC else ""
        return _fail(f"{what}{error}", EXIT_BAD_INPUT)


def _run(words: list[str]) -> int:
    parser = _parser(words[0] if words else None)
    cut = words.index("--") if "--" in words else 0
    has_script = words[:1] != ["run"] and any(word.lower().endswith(".py") for word in words[:cut])
    arguments = parser.parse_args(words[:cut] if has_script else words)
    arguments.script_arguments = words[cut + 1 :] if has_script else []
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return EXIT_BAD_INPUT
    return int(arguments.run(arguments))


def _fail(message: str, code: int) -> int:
    line = f"tfmetal-compat: {message}\n" if message else ""
    for stream, text in ((sys.stdout, ""), (sys.stderr, line)):
        if stream is not None:
            try:
                stream.write(text)
                stream.flush()
            except OSError:  # Python would try again as it exits, and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return code


def _reserve_closed_streams() -> None:
    """Or a pipe to a child process would get the number of a closed standard stream."""
    while (number := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(number)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Imports the chosen command alone: `doctor` must work where the others' imports fail."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="tfmetal-compat",
        description="Makes Keras train correctly with tensorflow-metal, and checks that it does.",
        epilog=_EPILOG,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=layout)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.description, command.epilog = module.__doc__, module.EXAMPLES
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
