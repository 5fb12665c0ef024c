"""Rewrites a model that was trained on the faulty GPU, so that it computes the same anywhere."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tfmetal_compat.migration.results import Migration, Options

if TYPE_CHECKING:
    from tfmetal_compat.models.source import Arrays, CustomObjects, Shapes


def migrate(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    x: Arrays | None = None,
    y: Arrays | None = None,
    *,
    outputs: Arrays | None = None,
    keras_version: str | None = None,
    force: bool = False,
    only_recurrent: bool = False,
    input_shape: Shapes | None = None,
    custom_objects: CustomObjects | None = None,
    allow_code: bool = False,
) -> Migration:
    """Writes NEW, a stock model that computes on any machine what OLD did on the faulty GPU.

        result = tfmetal_compat.migrate("old.keras", "new.keras", x_test, y_test)
        assert result.written, result.problems

    OLD is never changed. NEW is written only once it has been verified.

    Args:
        old: A .keras file, an .h5 file or a SavedModel.
        new: It must not exist. Any name that ends in neither .keras nor .h5 gives a SavedModel.
        x, y: As for `parity.check_model`. Labels tell which way the weights were trained.
        outputs: What OLD predicted for `x` on the Mac, without the import.
        keras_version: The Keras that trained the model, such as "3.8". By default the file tells.
        force: Also rewrite weights that seem to have been trained without the faults.
        only_recurrent: The model kept its activations, as it did with release 0.1.0's import.
        input_shape, custom_objects, allow_code: As for `parity.check_model`.

    Raises:
        ValueError: A file, the data or an option is wrong.
    """
    from tfmetal_compat.migration import session
    from tfmetal_compat.models.source import Source

    source = Source(old, x, y, input_shape, None, custom_objects, allow_code)
    return session.run(source, new, outputs, Options(keras_version, force, only_recurrent))
