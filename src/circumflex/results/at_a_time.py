"""A survival model's predictions at one time, as scores for an event by then."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.metrics.censored import scored_at
from circumflex.metrics.predicted_rows import ScoredRows
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.results.trained import TrainedModel


def risks_at(
    fit: TrainedModel, new: Any, time: Any, by_risk: bool
) -> tuple[ScoredRows, ScoredRows | None]:
    """A risk for each `new` or held-out row, and the repeated risks that it averages."""
    outcome = fit.schema.outcome
    if not isinstance(outcome, Survival):
        raise CircumflexError(
            f"time= is for a time to an event, and '{outcome.name}' is {outcome.noun}. "
            "Leave it out."
        )
    if np.ndim(time):
        raise CircumflexError("A curve is at one time. Give time= one number.")
    asked = outcome.asking("survival", outcome.eval_times[-1] if time is None else time)
    (at,) = asked.times
    if new is None and at not in outcome.times:
        raise CircumflexError(
            f"The held-out predictions are at {', '.join(map(spell_time, outcome.eval_times))}. "
            f"Train with eval_times=[{spell_time(at)}], or give new rows."
        )
    predictions = fit.held_out_predictions() if new is None else fit.predictions_for(new, asked)
    rows = scored_at(predictions.per_row(), at, by_risk)
    return rows, scored_at(predictions, at, by_risk) if len(rows) < len(predictions) else None
