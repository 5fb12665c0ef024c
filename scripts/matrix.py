"""The installs that the project is tested on. nox, the workflows and the docs all read them here.

python scripts/matrix.py linux   # The rows' names as JSON, for the workflow. Also: mac.
python scripts/matrix.py ci      # Those that .ci/run has time for, each with its tests.
python scripts/matrix.py table   # The table in docs/development.md.
"""

from __future__ import annotations

import json
import sys
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    python: str
    tensorflow: str | None  # A version, "" for the newest, or None for no TensorFlow at all.
    keras: str = ""  # A pinned Keras 3.
    tf_keras: str = ""  # Installed beside Keras 3.
    legacy_keras: bool = False  # Sets TF_USE_LEGACY_KERAS.
    numpy: str = ""  # A limit that this TensorFlow needs and does not declare.
    in_ci: str = ""  # The tests that `.ci/run` has time for.


class MacRow(NamedTuple):
    name: str
    python: str
    requirements: tuple[str, ...]


ALL, FIXES = "tests", "tests/fixes tests/test_cases.py"

# All tests run here; the other rows run those marked `matrix`.
DEVELOPMENT = Row("2.18", "3.11", "2.18.1", tf_keras="2.18.0")

ROWS = (
    Row("2.11", "3.9", "2.11.1", numpy="<2", in_ci=FIXES),
    Row("2.12", "3.9", "2.12.1"),
    Row("2.13", "3.10", "2.13.1", in_ci="tests/fixes/test_adamw.py"),
    Row("2.14", "3.10", "2.14.1"),
    Row("2.15", "3.11", "2.15.1", in_ci="tests/test_cases.py"),
    Row("2.16", "3.10", "2.16.2", keras="3.3.3"),
    Row("2.17", "3.12", "2.17.1", keras="3.8.0", in_ci="tests/fixes"),
    DEVELOPMENT,
    Row("2.18-tf_keras", "3.11", "2.18.1", tf_keras="2.18.0", legacy_keras=True),
    Row("2.19", "3.12", "2.19.1"),
    Row("newest", "3.12", "", numpy="<2.6", in_ci=ALL),
    Row("no-tensorflow", "3.13", None, in_ci=ALL),
)

MAC_ROWS = (
    MacRow("2.13", "3.11", ("tensorflow-macos==2.13.1", "tensorflow-metal==1.0.1")),
    MacRow("2.15", "3.11", ("tensorflow-macos==2.15.0", "tensorflow-metal==1.1.0")),
    MacRow("2.18", "3.11", ("tensorflow==2.18.1", "tensorflow-metal==1.2.0")),
    MacRow("2.19", "3.12", ("tensorflow==2.19.1", "tensorflow-metal==1.2.0")),
)


def table() -> str:
    lines = ["| Row | Python | TensorFlow | Keras | In `.ci/run` |", "|---|---|---|---|---|"]
    for row in ROWS:
        tensorflow = "none" if row.tensorflow is None else row.tensorflow or "newest"
        share = {"": "no", ALL: "yes", FIXES: "the fixes"}.get(row.in_ci, f"`{row.in_ci}`")
        in_ci = "all tests" if row is DEVELOPMENT else share
        lines.append(f"| `{row.name}` | {row.python} | {tensorflow} | {_keras(row)} | {in_ci} |")
    return "\n".join(lines)


def _keras(row: Row) -> str:
    if row.tensorflow is None:
        return "none"
    if row.legacy_keras:
        return f"tf_keras {row.tf_keras}"
    if row.tensorflow and row.tensorflow < "2.16":
        return row.tensorflow.rpartition(".")[0]
    return (row.keras or "newest") + (", and tf_keras" if row.tf_keras else "")


if __name__ == "__main__":
    outputs = {
        "linux": json.dumps([{"name": row.name, "python": row.python} for row in ROWS]),
        "mac": json.dumps([{"name": row.name, "python": row.python} for row in MAC_ROWS]),
        "ci": "\n".join(f"{row.name} {row.in_ci}" for row in ROWS if row.in_ci),
        "table": table(),
    }
    if len(sys.argv) != 2 or sys.argv[1] not in outputs:
        sys.exit(__doc__)
    print(outputs[sys.argv[1]])
