"""What is still known of a trained model's scores once it has another adjustment."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.errors import keyword
from circumflex.core.notes import Note
from circumflex.engine.scoring import Scoreboard
from circumflex.metrics.metric import named_metric
from circumflex.pipeline.adjustment import Adjustment
from circumflex.results.facts import Estimates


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
        f"Evaluate on new rows, or save with {keyword('slim', False)}."
    )
    return board.without_scores(changed), [Note("data", message)]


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
