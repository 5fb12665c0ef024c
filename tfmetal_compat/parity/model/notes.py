"""What a report's findings mean for the user."""

from __future__ import annotations

from tfmetal_compat.models import training_history
from tfmetal_compat.parity.model.results import BACKWARD, LayerCulprit, ModelReport, ScriptReport

_SUSPECT_DRIFT = 0.01
_UNEXPLAINED = (
    "`predict` drifts far more than a direct call, yet no layer was wrong on the first batch. "
    "Check again with another --seed, and run `tfmetal-compat parity-check` for the op suite."
)
_MIGRATE = "`tfmetal-compat migrate OLD NEW` writes a model that predicts anywhere as it did here."
_ADVICE = {
    training_history.FAULTY: f"So the import would make this model worse. {_MIGRATE} Or retrain.",
    training_history.HEALTHY: "So the import is all that this model needs.",
    training_history.UNKNOWN: (
        "Weights that were trained on this GPU without the import predict differently after it, "
        f"and on other machines. For those, {_MIGRATE} Weights trained elsewhere are fine."
    ),
}


def on(report: ModelReport) -> list[str]:
    drift = {item.quantity: item.relative for item in report.drift}
    limit = max(_SUSPECT_DRIFT, 1000 * drift.get("direct call", 0))
    return [_UNEXPLAINED] if drift.get("predict", 0) > limit and not report.culprits else []


def on_the_weights(report: ModelReport) -> str:
    """Empty unless a fault was found that training builds into the weights."""
    culprits = (culprit for culprit in report.culprits if isinstance(culprit, LayerCulprit))
    if not any(map(_shapes_the_weights, culprits)):
        return ""
    if isinstance(report, ScriptReport):
        return f"A model that this run trained predicts differently on other machines. {_MIGRATE}"
    if not report.loss:
        return f"{_ADVICE[training_history.UNKNOWN]} Give labelled data to see which these are."
    history, sentence = training_history.judge(report.loss["gpu"], report.loss["cpu"])
    return f"{sentence} {_ADVICE[history]}"


def _shapes_the_weights(culprit: LayerCulprit) -> bool:
    if culprit.status != "mismatch" or not culprit.ops or culprit.phases == (BACKWARD,):
        return False
    lost_activation = culprit.ops[-1] in ("Relu", "Relu6") and "MatMul" in culprit.ops[0]
    return lost_activation or "RNN" in culprit.ops[-1]
