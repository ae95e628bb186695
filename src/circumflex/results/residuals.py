"""How a model misses its training rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.results.trained import TrainedModel


def residual_table(fit: TrainedModel) -> pd.DataFrame:
    """`fitted` and `residual` for each training row, and `leverage` where the model has any.

    For two classes they are the probability of the positive one, and its indicator less that.
    """
    run = fit.kept_run("A diagnostic plot")
    data = run.experiment.data
    if data.outcome.n_classes > 2:
        raise CircumflexError(
            "Residuals are for a number or two classes. For more, plot the confusion matrix, "
            "with fit.evaluate(data).plot()."
        )
    if fit.classes:
        fitted = fit.predict_proba().iloc[:, data.outcome.positive].to_numpy()
        observed = (data.y == data.outcome.positive).astype(np.float64)
    else:
        fitted, observed = fit.predict().to_numpy(), data.y
    table = pd.DataFrame({"fitted": fitted, "residual": observed - fitted}, run.index)
    if hasattr(fit.chain.model, "leverage"):
        design = replace(fit.chain.transform(data), weights=data.weights)
        table["leverage"] = fit.chain.model.leverage(design)
    return table
