"""Compares a generated program on the device, after the import, with the same on a stock CPU."""

import numpy as np
import tensorflow as tf

from tests import toolbox
from tests.generated import graphs, models
from tfmetal_compat.errors import one_line

MODEL_EVERY = 20  # A model costs as much as ten graphs.
NO_REFERENCE = "the CPU cannot run it"


def difference(seed):
    """Empty if the two agree."""
    run = models.run if seed % MODEL_EVERY == 0 else graphs.run
    try:
        with toolbox.plain_cpu():
            expected, tolerance = _as_arrays(*run(seed))
    except (tf.errors.OpError, TypeError, ValueError):
        return NO_REFERENCE
    try:
        found, _ = _as_arrays(*run(seed))
    except Exception as error:
        return one_line(error)
    for index, (got, wanted) in enumerate(zip(found, expected)):
        allowed = tolerance * max(1, np.nanmax(np.abs(wanted), initial=0))
        if got.shape != wanted.shape:
            return f"result {index} has the shape {got.shape}, not {wanted.shape}"
        if run is graphs.run and not np.allclose(got, wanted, 0, allowed, equal_nan=True):
            with toolbox.plain_cpu():  # In 16 bits, the CPU may be the one that is off.
                exact = _as_arrays(*run(seed, widened=True))[0][index]
            wanted, allowed = exact, allowed + np.abs(wanted - exact).max()
        if not np.allclose(got, wanted, 0, allowed, equal_nan=True):
            return f"result {index} is off by {np.abs(got - wanted).max():.3g}, not {allowed:.3g}"
    return ""


def _as_arrays(results, tolerance):
    return [np.asarray(result).astype(float) for result in results], tolerance
