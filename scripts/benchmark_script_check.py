"""What `parity-check SCRIPT.py` adds to a run of 2,000 steps on the simulator, in time and memory.

    python scripts/benchmark_script_check.py

Exits with 1 if it adds over 10% of the time, or if its memory grows with the steps.
"""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tfmetal_compat import simulator

STEPS, MOST_TIME, MOST_GROWTH_MB = 2000, 1.10, 20
SCRIPT = """
import json, resource, sys
import keras, numpy as np
from keras import layers

model = keras.Sequential([keras.Input((28, 28, 1))])
for filters in (32, 64):
    model.add(layers.Conv2D(filters, 3, activation="relu"))
    model.add(layers.MaxPool2D())
for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, "softmax")):
    model.add(layer)
model.compile("adam", "sparse_categorical_crossentropy")
rng, memory = np.random.default_rng(0), []
note = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda *_: memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
)
x, y = rng.random((3200, 28, 28, 1), "float32"), rng.integers(10, size=3200)
model.fit(x, y, batch_size=32, epochs=int(sys.argv[1]) // 100, verbose=0, callbacks=[note])
open(sys.argv[2], "w").write(json.dumps(memory))
"""


def processor_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(folder: Path, *check: str) -> tuple[float, float]:
    """Processor seconds, and the MB by which the peak memory grew after the first 300 steps."""
    script, memory = folder / "train.py", folder / "memory.json"
    script.write_text(SCRIPT)
    command = [sys.executable, *check, script, *(["--"] if check else []), str(STEPS), memory]
    env, start = simulator.environment("none"), processor_seconds()
    subprocess.run(command, env=env, check=True, capture_output=True)
    peaks = json.loads(memory.read_text())
    return processor_seconds() - start, peaks[-1] - peaks[2]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        alone, checked = (
            measure(Path(name)),
            measure(Path(name), "-m", "tfmetal_compat", "parity-check"),
        )
    ratio, growth = checked[0] / alone[0], checked[1] - alone[1]
    print(f"{alone[0]:.0f} s alone, {checked[0]:.0f} s checked: {ratio:.2f} times")
    print(f"The check's own growth after step 300: {growth:.0f} MB")
    sys.exit(int(ratio > MOST_TIME or growth > MOST_GROWTH_MB))
