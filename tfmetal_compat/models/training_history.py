"""Tells from two losses whether weights were trained on the faulty GPU."""

from __future__ import annotations

FAULTY, HEALTHY, UNKNOWN = "with the faults", "without the faults", "unknown"
_CLEAR_SHARE = 0.1  # Of the larger loss.


def judge(faulty_loss: float, right_loss: float) -> tuple[str, str]:
    """How they were trained, and the sentence that says so. Both losses are of the same data."""
    said = (
        f"On your data the loss is {faulty_loss:.3g} with the GPU's faults "
        f"and {right_loss:.3g} without"
    )
    if not abs(faulty_loss - right_loss) > _CLEAR_SHARE * max(abs(faulty_loss), abs(right_loss)):
        return UNKNOWN, f"{said}, which does not tell how these weights were trained."
    if faulty_loss < right_loss:
        return FAULTY, f"{said}: these weights were probably trained {FAULTY}."
    # A lost ReLU still masks its gradient, so training can reach the right network all the same.
    return HEALTHY, (
        f"{said}: these weights were probably trained {HEALTHY}, "
        "or learned the right network despite them."
    )
