"""How much worse held-out rows are predicted when a column is shuffled."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.analysis.learning import some_resamples
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.engine.experiment import Experiment
from circumflex.engine.workers import isolated
from circumflex.metrics.importance import permutation_losses
from circumflex.pipeline.adjustment import Adjustment

_MOST_ROWS = 1000


def permutation_importance(
    experiment: Experiment, adjustments: list[Adjustment]
) -> tuple[pd.Series, str]:
    """The loss for each source column, from refits to some resamples, and its metric's name."""
    experiment, picked = some_resamples(experiment)
    rng = np.random.default_rng(derive_seed(experiment.seed, "importance"))
    names, losses = list(dict.fromkeys(experiment.data.names)), []
    for resample in picked:
        rows = rng.permutation(experiment.rows(resample)[1])[:_MOST_ROWS]
        with isolated(), collect_notes():
            predictor = experiment.fit({}, resample).with_adjustments(adjustments)
            loss, metric = permutation_losses(
                lambda data, predictor=predictor: predictor.predict(data).prediction,  # type: ignore[misc]
                experiment.data.take(rows),
                names,
                rng,
            )
        losses.append(loss)
    return pd.DataFrame(losses, columns=names).mean(), metric
