"""A recipe with an adjustment that is added after its choices are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.state import storable
from circumflex.engine.history import History
from circumflex.engine.isolation import isolated
from circumflex.engine.optimism import memorises
from circumflex.engine.runner import RunOptions
from circumflex.engine.scoring import Scoreboard, score
from circumflex.engine.tuned import (
    Fittable,
    Tuned,
    TunedFit,
    predictions_with_outputs,
    rerun,
    with_outputs,
    with_own_folds,
)
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment, after, including
from circumflex.pipeline.pipeline import Pipeline
from circumflex.resampling.splits import Resamples

_BOOTSTRAPS = ("boot", "boot632", "optimism_boot")
_FOLDS_FOR_A_BOOTSTRAP = 10


@storable("adjusted")
@dataclass(frozen=True, eq=False)
class Adjusted:
    """The `recipe`, and then the `adjustment`, learned from its held-out predictions."""

    recipe: Fittable
    adjustment: Adjustment

    @property
    def pipeline(self) -> Pipeline:
        return self.recipe.pipeline.with_adjustment(self.adjustment)

    @property
    def first_search(self) -> Tuned:
        return self.recipe.first_search

    def with_searches(self, change: Callable[[Tuned], Tuned]) -> Adjusted:
        return replace(self, recipe=self.recipe.with_searches(change))

    def fit(self, data: Dataset, options: RunOptions, resamples: Resamples) -> TunedFit:
        self.adjustment.check(data.outcome)
        return adjust_fit(
            self.recipe.fit(data, options, resamples), self.adjustment, options.threads
        )


def adjust_fit(fit: TunedFit, adjustment: Adjustment, threads: int) -> TunedFit:
    """The fit with the adjustment, and every score with it as learned from other rows."""
    if fit.history.n_resamples:
        fit = replace(fit, history=with_outputs(fit.history, [fit.board.chosen], threads))
    adjustments = including(fit.predictor.adjustments, adjustment)
    learned = adjustments[: adjustments.index(adjustment)]
    for each in adjustments[len(learned) :]:
        if each.learns:
            each = each.learn(after(learned, _predictions_to_learn_from(fit, each, threads)))
        learned.append(each)
    pipeline = fit.history.pipeline.with_adjustment(adjustment)
    history = fit.history.changed(experiment=replace(fit.history.experiment, pipeline=pipeline))
    return replace(
        fit,
        history=history,
        board=_rescored(fit.board, history),
        predictor=fit.predictor.with_adjustments(learned),
        recipe=Adjusted(fit.recipe, adjustment),
        chosen=Adjusted(fit.chosen, adjustment),
    )


def _predictions_to_learn_from(
    fit: TunedFit, adjustment: Adjustment, threads: int
) -> PredictedRows:
    """The held-out ones, but for an adjustment that undoes overfitting under a bootstrap.

    A bootstrap's fits see 63% of the rows, so on the others they look far more overfitted than the
    final fit is. Harrell sets each against all of the rows instead. That flatters a model that
    memorises, which gets ten folds.
    """
    held_out = predictions_with_outputs(fit.history, fit.board.chosen, threads)
    experiment = fit.history.experiment
    if not adjustment.undoes_overfitting or experiment.resamples.method not in _BOOTSTRAPS:
        return held_out
    experiment = replace(experiment, pipeline=fit.pipeline, needs_outputs=True)
    if not fit.pipeline.method.additive or _memorises(fit, held_out):
        return rerun(with_own_folds(experiment, _FOLDS_FOR_A_BOOTSTRAP), [{}], threads).predictions(
            0
        )
    every = tuple(range(experiment.n_resamples))
    history = rerun(replace(experiment, scores_training_rows=every), [{}], threads)
    assert history.in_sample is not None
    return history.predictions(0).followed_by(history.in_sample.predictions(history.data, 0))


def _memorises(fit: TunedFit, held_out: PredictedRows) -> bool:
    data, brier = fit.history.data, named_metric("Brier")
    with isolated():
        prediction = fit.predictor.with_adjustments([]).predict(data).prediction
    fitted = PredictedRows(data.outcome, data.y, prediction, data.weights)
    return memorises(brier, *(score_one([brier], each)[brier.name] for each in (fitted, held_out)))


def _rescored(board: Scoreboard, history: History) -> Scoreboard:
    """The choice stays. A metric whose function was not saved has no score."""
    scorable = [metric.can_score for metric in board.metrics]
    blank = board.without_scores([True] * len(scorable))
    if not history.n_resamples or not any(scorable):
        return blank
    scores, _ = score(history.changed(metrics=tuple(m for m in board.metrics if m.can_score)))
    scores = scores.with_roots_last() if board.roots_last else scores
    for name in ("by_resample", "means", "deviations"):
        getattr(blank, name)[..., np.array(scorable)] = getattr(scores, name)
    return replace(blank, extras=board.extras | scores.extras)
