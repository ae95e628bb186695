"""What each threshold would do to a two-class model's held-out predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.metrics.inference import class_statistics, share
from circumflex.pipeline.threshold import Threshold, held_out_sweep, read_proportion
from circumflex.results.trained import TrainedModel, require_trained


def thresholder(fit: TrainedModel, thresholds: Any = None) -> pd.DataFrame:
    """The statistics of a two-class model's held-out predictions, one row per threshold.

    A row is positive when its probability is at least the threshold. The default thresholds
    run from 0.05 to 0.95. `J` is Youden's index, and `Dist` is the distance from perfect
    sensitivity and specificity.

    >>> import circumflex as cx
    >>> fit = cx.train("Class ~ V11 + V36", cx.load_dataset("sonar"), method="glm")
    >>> cx.thresholder(fit, [0, 1])[["threshold", "Sensitivity", "Specificity"]]
    for 'M'  threshold  Sensitivity  Specificity
    0        0.0          1.0          0.0
    1        1.0          0.0          1.0
    """
    require_trained(fit, "thresholder").require_adjustable(Threshold("youden"))
    given = np.arange(1, 20) / 20 if thresholds is None else np.ravel(thresholds)
    cuts = np.array([read_proportion(cut, "A threshold") for cut in given.tolist()])
    sweep = held_out_sweep(fit.held_out_predictions())
    cells = (sweep.hits, sweep.false_alarms, sweep.misses, sweep.rejections)
    statistics = _statistics(*(cell[sweep.places(cuts)] for cell in cells))
    return pd.DataFrame({"threshold": cuts, **statistics}).rename_axis(
        columns=f"for '{fit.positive}'"
    )


def _statistics(
    hits: Floats, false_alarms: Floats, misses: Floats, rejections: Floats
) -> dict[str, Floats]:
    table = class_statistics(hits, false_alarms, misses, rejections)
    actual, predicted = table["Prevalence"], table["Detection Prevalence"]
    accuracy = (hits + rejections) / (hits + false_alarms + misses + rejections)
    chance = actual * predicted + (1 - actual) * (1 - predicted)
    return {
        **table,
        "Accuracy": accuracy,
        "Kappa": share(accuracy - chance, 1 - chance),
        "J": table["Sensitivity"] + table["Specificity"] - 1,
        "Dist": np.hypot(1 - table["Sensitivity"], 1 - table["Specificity"]),
    }
