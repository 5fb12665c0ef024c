"""What a report's findings mean for the user."""

from __future__ import annotations

from tfmetal_compat.parity.model.results import ModelReport

_CLEARLY_LOWER = 1.5
_SUSPECT_DRIFT = 0.01
_UNEXPLAINED = (
    "`predict` drifts far more than a direct call, yet no layer was wrong on the first batch. "
    "Check again with another --seed, and run `tfmetal-compat parity-check` for the op suite."
)
_LOST_RELU = (
    "This GPU loses the ReLU that follows a matrix product. Weights trained on it without the "
    "import have learned a network with no ReLU there, so they predict differently on the CPU, on "
    "other machines and after the import. Train them again with the import. To keep them as they "
    "are, rebuild the model with no activation in those layers. Weights trained elsewhere are fine."
)


def on(report: ModelReport) -> list[str]:
    chains = (culprit.ops for culprit in report.culprits if culprit.status == "mismatch")
    if any(ops[-1:] == ("Relu",) and "MatMul" in ops[0] for ops in chains):
        return [f"{_LOST_RELU} {_how_it_was_trained(report)}"]
    drift = {item.quantity: item.relative for item in report.drift}
    limit = max(_SUSPECT_DRIFT, 1000 * drift.get("direct call", 0))
    return [_UNEXPLAINED] if drift.get("predict", 0) > limit and not report.culprits else []


def _how_it_was_trained(report: ModelReport) -> str:
    if not report.loss:
        return "Give labelled data to see which kind these are."
    gpu, cpu = report.loss["gpu"], report.loss["cpu"]
    said = f"On your data the loss is {gpu:.3g} without the ReLU and {cpu:.3g} with it"
    if 0 <= gpu * _CLEARLY_LOWER < cpu:
        return f"{said}, so these weights were probably trained with the fault."
    if 0 <= cpu * _CLEARLY_LOWER < gpu:
        return f"{said}, so these weights were probably trained without the fault."
    return f"{said}, which does not tell how these were trained."
