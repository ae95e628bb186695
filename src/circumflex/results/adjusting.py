"""Adding an adjustment to a model that is trained already."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.notes import Note
from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard, score
from circumflex.engine.tuned import with_outputs
from circumflex.metrics.metric import named_metric
from circumflex.pipeline.adjustment import Adjustment, including, learn_in_turn
from circumflex.pipeline.predictor import Predictor
from circumflex.results.facts import Estimates


def readjusted(
    adjustment: Adjustment, predictor: Predictor, board: Scoreboard, history: History, threads: int
) -> tuple[Predictor, Scoreboard, History]:
    """The predictor with the adjustment, and every score with it as learned from other rows."""
    history = with_outputs(history, [board.chosen], threads)
    experiment = replace(history.experiment, pipeline=history.pipeline.with_adjustment(adjustment))
    scorable = tuple(metric for metric in history.metrics if metric.can_score)
    history = history.changed(experiment=experiment)
    adjustments = including(predictor.adjustments, adjustment)
    predictor = predictor.with_adjustments(
        learn_in_turn(adjustments, history.answers(board.chosen))
    )
    blank = _without(board, [True] * len(board.metrics))
    if not scorable:
        return predictor, blank, history
    scores, _ = score(history.changed(metrics=scorable))
    kept = [metric.can_score for metric in board.metrics]
    for name in ("by_resample", "means", "deviations"):
        getattr(blank, name)[..., kept] = getattr(scores, name)
    return predictor, replace(blank, extras=board.extras | scores.extras), history


def unscored(adjustment: Adjustment, board: Scoreboard) -> tuple[Scoreboard, list[Note]]:
    """Without held-out predictions, the scores that the adjustment would change are unknown."""
    changed = [adjustment.changes(metric) for metric in board.metrics]
    if not board.resample_names or not any(changed):
        return board, []
    names = ", ".join(
        m.name for m, is_changed in zip(board.metrics, changed, strict=True) if is_changed
    )
    message = (
        f"Unknown after this change, since the held-out predictions were not saved: {names}. "
        "Evaluate on new rows, or save with slim=False."
    )
    return _without(board, changed), [Note("data", message)]


def still_true(
    estimates: Estimates, adjustment: Adjustment, board: Scoreboard, kept: bool
) -> Estimates:
    """The estimates that the adjustment leaves as they were. With the history `kept`, the others
    are worked out again on first use.
    """
    corrected, side_scores = estimates.corrected, estimates.side_scores or {}
    if corrected is not None and adjustment.changes(board.metrics[0]):
        again = kept and board.metrics[0].can_score
        corrected = None if again else dict.fromkeys(corrected, np.nan)
    unchanged = {k: v for k, v in side_scores.items() if not adjustment.changes(named_metric(k))}
    return replace(
        estimates,
        corrected=corrected,
        choice=estimates.choice if corrected else "",
        side_scores=None if kept else unchanged,
        interval=None,
        by_horizon=None,
    )


def _without(board: Scoreboard, metrics: list[bool]) -> Scoreboard:
    names = ("by_resample", "means", "deviations")
    blanked = {name: np.where(metrics, np.nan, getattr(board, name)) for name in names}
    return replace(board, **blanked)  # type: ignore[arg-type]
