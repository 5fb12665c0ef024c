"""scikit-learn's n_jobs starts workers that never run the script's imports. Needs joblib."""

from joblib import Parallel, delayed


def lowest_relu_output():
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(16, "relu")])
    return float(model.predict(np.random.default_rng(0).normal(size=(8, 4)), verbose=0).min())


if __name__ == "__main__":
    assert lowest_relu_output() == 0
    assert Parallel(n_jobs=2)([delayed(lowest_relu_output)()]) == [0], "the worker lost its ReLU"
