"""Trains one model on several workers, each with its own GPU.

    python examples/several_macs.py                  # Two workers on this machine, over loopback.
    python examples/several_macs.py --workers A:2222,B:2222 --index 0   # On Mac A; 1 on Mac B.

Each worker prints one line of JSON. See docs/running.md.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import tfmetal_compat  # noqa: F401

GLOBAL_BATCH = 32
EPOCHS = 5


def make_dataset(tf):
    import numpy as np

    x = np.random.default_rng(0).uniform(-3, 3, (4 * GLOBAL_BATCH, 1)).astype("float32")
    options = tf.data.Options()  # Each worker takes its share of every global batch.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    dataset = tf.data.Dataset.from_tensor_slices((x, np.sin(x)))
    return dataset.batch(GLOBAL_BATCH).with_options(options)


def train_with_loop(tf, strategy, model, optimizer, dataset):
    """Keras 3's `fit` does not work with several workers, on any device."""
    # Before 3.5, its optimizers do not sum the workers' gradients either.
    sum_by_hand = tuple(map(int, tf.keras.version().split(".")[:2])) < (3, 5)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x, training=True) - y)) / GLOBAL_BATCH
        weights = model.trainable_variables
        gradients = tape.gradient(loss, weights)
        if sum_by_hand:
            gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        optimizer.apply_gradients(zip(gradients, weights))
        return loss

    @tf.function
    def step(batch):
        return strategy.reduce("SUM", strategy.run(replica_step, batch), axis=None)

    batches = strategy.experimental_distribute_dataset(dataset)
    for _ in range(EPOCHS):
        losses = [float(step(batch)) for batch in batches]
    return sum(losses) / len(losses)


def work(workers, index):
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": task})
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Before any other op.
    keras = tf.keras
    keras.utils.set_random_seed(index)  # All start from the first worker's weights anyway.
    with strategy.scope():
        hidden = keras.layers.Dense(16, activation="relu")
        model = keras.Sequential([keras.Input((1,)), hidden, keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD(0.05, momentum=0.5)
    if hasattr(keras, "ops"):
        loss = train_with_loop(tf, strategy, model, optimizer, make_dataset(tf))
    else:
        with strategy.scope():
            model.compile(optimizer, "mse")
        loss = model.fit(make_dataset(tf), epochs=EPOCHS, verbose=0).history["loss"][-1]
    kernel, bias = model.layers[-1].get_weights()
    (local,) = strategy.experimental_local_results(getattr(hidden.kernel, "_value", hidden.kernel))
    report = {"worker": index, "device": local.device, "loss": loss}
    report["last_layer"] = [*kernel[:, 0].tolist(), *bias.tolist()]
    print(json.dumps(report) + "\n", end="", flush=True)  # One write, so that lines do not mix.


def launch_locally(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        workers = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in sockets)
    command = [sys.executable, __file__, "--workers", workers, "--index"]
    processes = [subprocess.Popen([*command, str(index)]) for index in range(count)]
    try:
        while True:
            codes = [process.poll() for process in processes]
            if any(codes) or None not in codes:  # After one has failed, the others would wait.
                return int(any(codes))
            time.sleep(0.2)
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", help="HOST:PORT of each worker, the same list on every Mac")
    parser.add_argument("--index", type=int, default=0, help="this Mac's place in that list")
    parser.add_argument("--local", type=int, default=2, help="how many workers to start here")
    arguments = parser.parse_args()
    if arguments.workers is None:
        sys.exit(launch_locally(arguments.local))
    work(arguments.workers.split(","), arguments.index)
