"""Runs Python on the emulator.

usage: python -m emulator [RELEASE] PYTHON-ARGUMENTS...
       python -m emulator [RELEASE] --registry

examples:
  python -m emulator train.py
  python -m emulator 1.1.0 -m tfmetal_compat parity-check
"""

from __future__ import annotations

import os
import sys

from emulator import RELEASES, launcher
from tfmetal_compat.errors import CompatError


def main(arguments: list[str]) -> None:
    release = RELEASES[0]
    if arguments and arguments[0].replace(".", "").isdigit():
        release, *arguments = arguments
    if arguments in ([], ["-h"], ["--help"]):
        print(__doc__)
        return
    try:
        if arguments == ["--registry"]:
            print(launcher.registry(release), end="")
            return
        os.execve(sys.executable, [sys.executable, *arguments], launcher.environment(release))
    except CompatError as error:
        sys.exit(f"emulator: {error}")


main(sys.argv[1:])
