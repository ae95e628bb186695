"""How a model misses its training rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.results.trained import TrainedModel


def residual_table(fit: TrainedModel) -> pd.DataFrame:
    """`fitted` and `residual` for each training row, and `leverage` where the model has any.

    For two classes they are the probability of the positive one, and its indicator less that.
    """
    data = fit.kept_history("A diagnostic plot").data
    outcome = data.outcome
    outcome.require(
        ("regression", "two classes"),
        "Residuals are for a number or two classes",
        "Plot the confusion matrix, with fit.evaluate(data).plot().",
    )
    predicted = fit.predictor.predict(data)
    numbers, targets = outcome.as_numbers(predicted.prediction), outcome.targets(data.y)
    at = min(outcome.positive, targets.shape[1] - 1)
    fitted = np.where(predicted.failed, np.nan, numbers[:, at])
    table = pd.DataFrame({"fitted": fitted, "residual": targets[:, at] - fitted}, fit.index)
    if hasattr(fit.predictor.model, "leverage"):
        design = replace(fit.predictor.transform(data), weights=data.weights)
        table["leverage"] = fit.predictor.model.leverage(design)
    return table
