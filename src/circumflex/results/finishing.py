"""What there is to find out about a tuned fit before the user gets it."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, count
from circumflex.core.prediction import Prediction
from circumflex.engine.history import score_store
from circumflex.engine.isolation import isolated
from circumflex.engine.store import PredictionStore
from circumflex.engine.tuned import TunedFit

_GLANCE = 12
_MOST_ROWS = 2000


def unused_columns(fit: TunedFit) -> list[str]:
    """The user's columns that a filter, a lasso or a selection has left with no say."""
    data, predictor = fit.history.data, fit.predictor
    if data.is_sparse or getattr(fit.pipeline.recipe, "reads_across_columns", True):
        return []
    used = getattr(predictor.model, "used_columns", lambda: range(len(predictor.design)))()
    needed = {name for at in used for name in predictor.design[at].sources}
    offsets = (each for step in predictor.steps for each in getattr(step, "offsets", ()))
    needed |= {name for offset in offsets for name in offset.node.sources}
    return [name for name in data.names if name not in needed] if needed else []


def kept_shares(fit: TunedFit) -> dict[str, float] | None:
    """How often the resamples kept each predictor, where the method selects some."""
    method, reports = fit.pipeline.method, fit.history.log.reports.get(fit.board.chosen)
    if not reports or not hasattr(method, "kept_in"):
        return None
    params = fit.pipeline.method_params
    kept = Counter(name for at in sorted(reports) for name in method.kept_in(params, reports[at]))
    return {name: times / len(reports) for name, times in kept.items()}


def score_baseline(
    given: pd.Series | None, fit: TunedFit
) -> tuple[dict[str, Floats] | None, list[str]]:
    """The scores, in each resample, of the user's own predictions, and a remark on their gaps."""
    history, data = fit.history, fit.history.data
    if given is None or not history.n_resamples:
        return None, []
    name, known = "baseline" if given.name is None else str(given.name), given.notna().to_numpy()
    if not known.any():
        raise CircumflexError(f"The baseline '{name}' is missing in every row. Give predictions.")
    prediction = data.outcome.null_model(data).predict_dataset(data)
    for output, array in data.outcome.read_predictions(given[known]).arrays.items():
        prediction.arrays[output][known] = array
    rows, edges = history.held_out.rows, history.held_out.edges
    store = PredictionStore.for_rows(np.split(rows, edges[1:-1]), 1)
    store.put(None, [0], data.outcome.compact(prediction[rows][np.newaxis]))
    scores = score_store(store, data, history.metrics, history.experiment.pooled)[0]
    scores[np.isnan(fit.board.by_resample[fit.board.chosen])] = np.nan
    n_gaps = int((~known[np.unique(rows)]).sum())
    remark = (
        f"The baseline '{name}' is missing in {count(n_gaps, 'held-out row')}, where it counts as "
        "the null model."
    )
    return {name: scores}, [remark] * bool(n_gaps)


def constant_cautions(fit: TunedFit) -> list[str]:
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
