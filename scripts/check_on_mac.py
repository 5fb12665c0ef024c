"""Runs everything that needs real Metal, and writes a report to attach to an issue.

    python scripts/check_on_mac.py [REPORT.md]

It uses the current environment, which needs TensorFlow, tensorflow-metal and `pip install -e
".[test]"`. `scripts/dev "mac(2.18)"` makes one first. The home folder is masked in the report.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tfmetal_compat._core.files import write_atomically  # noqa: E402

TIME_LIMIT = 1800
COMMAND = ("-m", "tfmetal_compat")
REAL_METAL_TESTS = ("-m", "pytest", "-q", "-m", "real_metal")


class Step(NamedTuple):
    title: str
    arguments: tuple[str, ...]
    # Findings on the raw device are what the report is for, not a failure.
    good_codes: tuple[int, ...] = (0,)


STEPS = (
    Step("The known faults, raw and with the import", (*COMMAND, "mac-report", "-")),
    Step("The tests on real Metal", (*REAL_METAL_TESTS, "--must-pass")),
    Step("Demo", (*COMMAND, "demo")),
    # The first step fails for a fault that the import should cure. These may name others.
    Step("Every op, on the raw GPU", (*COMMAND, "parity-check"), (0, 1)),
    Step("Every op, with the import", (*COMMAND, "parity-check", "--with-fixes"), (0, 1)),
    Step("Step times", ("scripts/time_models.py",)),
)


def run(step: Step) -> tuple[bool, str]:
    try:
        result = subprocess.run(
            [sys.executable, *step.arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired as error:
        return (
            False,
            f"{(error.output or b'').decode(errors='replace')}\nNo end after {TIME_LIMIT} s.",
        )
    return result.returncode in step.good_codes, result.stdout.decode(errors="replace")


def main(report: Path) -> int:
    sections, failures = ["# tfmetal-compat: the checks that need real Metal"], 0
    for step in STEPS:
        print(f"{step.title} ... ", end="", flush=True)
        passed, output = run(step)
        verdict = "ok" if passed else "FAILED"
        print(verdict)
        failures += not passed
        shown = output.replace(str(Path.home()), "~").splitlines()[-200:]
        sections.append(f"## {step.title}: {verdict}\n\n" + "\n".join(f"    {s}" for s in shown))
        write_atomically(report, "\n\n".join(sections) + "\n")  # A later crash loses nothing.
    print(f"\nAttach {report} to an issue, whatever it says.")
    return int(failures > 0)


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv) or len(sys.argv) > 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "mac-report.md").absolute()))
