"""From a tuned fit to the trained model that the user gets."""

from __future__ import annotations

import numpy as np

from circumflex.core.notes import Note
from circumflex.core.prediction import Prediction
from circumflex.engine.isolation import isolated
from circumflex.engine.tuned import Tuned, TunedFit
from circumflex.results.facts import TrainingFacts
from circumflex.results.trained import TrainedModel
from circumflex.workflows.training_data import TrainingData

_GLANCE = 12
_MOST_ROWS = 2000


def trained_model(
    training: TrainingData, tuned: Tuned, fit: TunedFit, threads: int
) -> TrainedModel:
    cautions = [*training.notes, *_constant_cautions(fit)]
    return TrainedModel(
        training.schema,
        fit.predictor,
        fit.board,
        TrainingFacts.of(fit, threads),
        training.control,
        [*(Note("data", message) for message in cautions), *fit.notes],
        tuned,
        fit.pipeline,
        fit.history,
        training.index,
    )


def _constant_cautions(fit: TunedFit) -> list[str]:
    """A glance at some training rows clears nearly every model. The others are judged on more."""
    data = fit.history.data
    if not fit.pipeline.method.uses_predictors or not fit.predictor.design:
        return []
    for n_rows in (_GLANCE, _MOST_ROWS):
        by_outcome = np.argsort(data.outcome.strata(data.y), kind="stable")
        ranks = np.linspace(0, len(data) - 1, min(n_rows, len(data))).astype(np.intp)
        with isolated():
            prediction = fit.predictor.predict(data.take(by_outcome[ranks])).prediction
        if np.ptp(prediction.values):
            return []
    value = data.outcome.column(prediction.values[:1])[0]
    shown = f"{value:.6g}" if isinstance(value, float) else f"'{value}'"
    if _varies(prediction):
        mend = " Choose another cut-off with with_threshold()." * (data.outcome.n_classes == 2)
        return [f"The final model predicts {shown} for every row.{mend}"]
    return [
        f"The final model predicts one constant, {shown}, for every row: it found no use for the "
        "predictors. Try a more flexible setting or another method."
    ]


def _varies(prediction: Prediction) -> bool:
    return any(np.ptp(array, axis=0).any() for array in prediction.arrays.values())
