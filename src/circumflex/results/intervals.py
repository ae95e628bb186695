"""Conformal prediction intervals, from held-out residuals."""

from __future__ import annotations

import math

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.metrics.answers import Answers

_STEPS = 1000


def conformal_margins(answers: Answers) -> Floats:
    """The margin for each level from 0.001 to 0.999; infinite where the rows are too few.

    A level takes the (n + 1) / n quantile of the absolute residuals, where n counts distinct
    rows. Repeats of a row are not averaged, because a new row gets one model's answer.
    """
    counted = answers.weights_or_ones > 0
    misses = np.abs(answers.observed - answers.prediction.values)[counted]
    n_rows = len(misses) if answers.rows is None else len(np.unique(answers.rows[counted]))
    shares = np.ceil(np.arange(1, _STEPS) * (n_rows + 1) / _STEPS) / n_rows
    margins = np.quantile(misses, shares.clip(max=1), method="inverted_cdf")
    return np.where(shares <= 1, margins, np.inf)


def margin_at(margins: Floats, level: float) -> float:
    position = math.ceil(level * _STEPS - 1e-9) - 1
    if position >= len(margins) or np.isinf(margins[position]):
        most = np.isfinite(margins).sum() / _STEPS
        raise CircumflexError(
            f"The held-out rows support a level of at most {most:g}, not {level:g}. "
            "Ask for a lower one, or train on more rows."
        )
    return float(margins[position])
