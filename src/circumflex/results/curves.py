"""Curves of a score against the truth, from arrays or a model's held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, listing, match_name
from circumflex.metrics.censored import scored_at
from circumflex.metrics.curves import (
    Calibration,
    DecisionCurve,
    Lift,
    PrecisionRecall,
    Roc,
    RocTest,
)
from circumflex.metrics.inference import class_statistics, read_level, share
from circumflex.metrics.inputs import (
    event_position,
    named_event,
    read_classes,
    read_columns,
    read_numbers,
    read_weights,
)
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.pipeline.threshold import Threshold, held_out_sweep, read_proportion
from circumflex.results.comparison import by_label
from circumflex.results.trained import TrainedModel, record_of, shipped_part
from circumflex.results.validating import predictions_for
from circumflex.tables.column_types import level_key

_MOST_BINS = 1000
_ROUNDING = 1e-9

#: One score for each row, and the repeated scores that it averages if there are any.
_Rows = tuple[ScoredRows, ScoredRows | None]


def roc(
    fit: TrainedModel | None = None,
    new: Any = None,
    *,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
    groups: Any = None,
    time: Any = None,
    level: float = 0.95,
    seed: int = 0,
) -> Roc:
    """The ROC curve, its area `auc` and DeLong's interval `ci`.

    Give a trained model, whose held-out probabilities are averaged per row; or one and `new` rows;
    or `score` and `observed`. A higher score speaks for `positive`, and the curve is never flipped.
    `score` may be the table from `predict_proba`. Among three or more classes, `positive` is set
    against the rest. With groups, the interval comes from resampling them with `seed`. For a
    survival model, the curve is of an event by `time`, weighted for censoring.

    >>> import circumflex as cx
    >>> sonar = cx.load_dataset("sonar")
    >>> curve = cx.roc(score=sonar["V11"], observed=sonar["Class"], positive="M")
    >>> round(curve.auc, 3), [round(bound, 3) for bound in curve.ci]
    (0.781, [0.717, 0.845])
    """
    columns = _Columns(score, observed, weights, groups)
    return Roc(*_read(fit, new, columns, positive, time), read_level(level), seed)


def roc_test(
    first: TrainedModel | Roc | None = None,
    second: TrainedModel | Roc | None = None,
    new: Any = None,
    *,
    score: Any = None,
    other_score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
    groups: Any = None,
    level: float = 0.95,
    seed: int = 0,
) -> RocTest:
    """DeLong's paired test of whether two scores of the same rows differ in AUC.

    Give two trained models, two results of `roc`, or `score`, `other_score` and `observed`.

    >>> import circumflex as cx
    >>> sonar = cx.load_dataset("sonar")
    >>> test = cx.roc_test(score=sonar["V11"], other_score=sonar["V12"], observed=sonar["Class"])
    >>> round(test.difference, 3), round(test.p_value, 3)
    (0.038, 0.131)
    """
    if (first is None) != (second is None) or (first is None and other_score is None):
        raise CircumflexError(
            "roc_test compares two things. Give two trained models, two results of roc(), "
            "or score=, other_score= and observed=."
        )
    one, _ = _read(first, new, _Columns(score, observed, weights, groups), positive)
    other, _ = _read(second, new, _Columns(other_score, observed, weights, groups), positive)
    _require_paired(one, other)
    return RocTest(one, other, read_level(level), seed)


def precision_recall(
    fit: TrainedModel | None = None,
    new: Any = None,
    *,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
) -> PrecisionRecall:
    """Precision against recall, with the average precision as `auc`. Arguments as for `roc`.

    >>> import circumflex as cx
    >>> curve = cx.precision_recall(score=[0.9, 0.8, 0.7, 0.1], observed=[1, 0, 1, 0])
    >>> round(curve.auc, 3)
    0.833
    """
    return PrecisionRecall(*_read(fit, new, _Columns(score, observed, weights), positive))


def calibration(
    fit: TrainedModel | None = None,
    new: Any = None,
    *,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
    time: Any = None,
    bins: int = 10,
    strategy: str = "quantile",
    level: float = 0.95,
) -> Calibration:
    """Event rates in `bins` of probability and as a smooth curve, and the calibration statistics.

    The bins are equally filled, or with `strategy="uniform"` equally wide. The other arguments are
    as for `roc`.

    >>> import circumflex as cx
    >>> curve = cx.calibration(score=[0.2, 0.4, 0.7, 0.9], observed=[0, 1, 1, 1], bins=2)
    >>> curve.curve[["predicted", "observed"]].round(2).to_numpy().tolist()
    [[0.3, 0.5], [0.8, 1.0]]
    """
    if not isinstance(bins, Integral) or not 1 <= bins <= _MOST_BINS:
        raise CircumflexError(f"bins must be a whole number from 1 to {_MOST_BINS}, not {bins!r}.")
    columns = _Columns(score, observed, weights)
    rows, unaveraged = _read(fit, new, columns, positive, time, by_risk=True)
    _require_probabilities(rows, "Calibration")
    by_quantiles = match_name("strategy", strategy, ("quantile", "uniform")) == "quantile"
    return Calibration(rows, unaveraged, bins, by_quantiles, read_level(level))


def lift(
    fit: TrainedModel | None = None,
    new: Any = None,
    *,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
) -> Lift:
    """The share of events found by testing the highest scores first. Arguments as for `roc`.

    >>> import circumflex as cx
    >>> cx.lift(score=[0.9, 0.8, 0.7, 0.1], observed=[1, 0, 1, 0]).found_at(0.25)
    0.5
    """
    return Lift(*_read(fit, new, _Columns(score, observed, weights), positive))


def decision_curve(
    fit: Any = None,
    new: Any = None,
    *,
    thresholds: Any = None,
    time: Any = None,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
) -> DecisionCurve:
    """The net benefit of acting on a model's probabilities, beside acting on all rows or none.

    `fit` is a trained model, or several as a dict, a list or a comparison. `thresholds` run from
    0.01 to 0.99 by default. The other arguments are as for `roc`.

    >>> import circumflex as cx
    >>> curve = cx.decision_curve(score=[0.9, 0.8, 0.7, 0.1], observed=[1, 0, 1, 0], thresholds=0.5)
    >>> curve.curve.to_dict("records")
    [{'threshold': 0.5, 'model': 0.25, 'all': 0.0, 'none': 0.0}]
    """
    cuts = usual_thresholds() if thresholds is None else np.ravel(thresholds)
    if cuts.dtype.kind not in "iuf" or not len(cuts) or not ((cuts >= 0) & (cuts < 1)).all():
        raise CircumflexError("thresholds are probabilities from 0 up to, but short of, 1.")
    columns, models = _Columns(score, observed, weights), {}
    for name, each in (by_label(fit) or {"model": fit}).items():
        if isinstance(each, TrainedModel) and not _is_over_time(each, time):
            shipped_part(each).require_probabilities("A decision curve")
        averaged, as_made = _read(each, new, columns, positive, time, by_risk=True)
        _require_probabilities(averaged, "A decision curve")
        label = f"{name}_" if name in ("threshold", "all", "none") else name
        models[label] = as_made or averaged
    return DecisionCurve(models, cuts.astype(np.float64))


def usual_thresholds() -> Floats:
    return np.arange(1, 100) / 100


def _require_probabilities(rows: ScoredRows, need: str) -> None:
    if not -_ROUNDING <= rows.score.min() <= rows.score.max() <= 1 + _ROUNDING:
        raise CircumflexError(
            f"{need} needs probabilities, but score runs from {rows.score.min():.4g} to "
            f"{rows.score.max():.4g}. Give values from 0 to 1."
        )


class _Columns(NamedTuple):
    """What a user may give in place of a model."""

    score: Any
    observed: Any
    weights: Any
    groups: Any = None


def _read(
    source: Any, new: Any, columns: _Columns, positive: Any, time: Any = None, by_risk: bool = False
) -> _Rows:
    alone = all(each is None for each in columns)
    if isinstance(source, TrainedModel) and alone and _is_over_time(source, time):
        return risks_at(source, new, time, by_risk)
    if time is not None:
        raise CircumflexError("time= goes with a survival model. Give one, or leave it out.")
    if source is None and columns.score is not None and columns.observed is not None:
        rows, unaveraged = _from_columns(columns, positive), None
    elif isinstance(source, Roc) and alone and positive is None:
        rows, unaveraged = source.rows, source.unaveraged
    elif isinstance(source, TrainedModel) and alone:
        rows, unaveraged = _from_model(source, new, positive)
    else:
        raise CircumflexError(
            "Give either a trained model alone or with new rows, or the keywords score= and "
            "observed=."
        )
    if not rows.has_both_classes:
        raise CircumflexError(
            f"A curve needs rows of the class '{rows.positive}' and of another, each with some "
            "weight. Give rows of both."
        )
    return rows, unaveraged


def _is_over_time(fit: TrainedModel, time: Any) -> bool:
    return time is not None or "survival" in record_of(fit).schema.outcome.outputs


def _from_model(fit: TrainedModel, new: Any, positive: Any) -> _Rows:
    record = record_of(fit)
    record.shipped.require_probabilities("A curve")
    predictions = record.held_out_predictions() if new is None else predictions_for(record, new)
    outcome = predictions.outcome
    as_trained = positive is None and outcome.n_classes == 2
    event = outcome.positive if as_trained else named_event(list(outcome.classes), positive)
    return _by_row(predictions, lambda rows: ScoredRows.from_predictions(rows, event))


def _by_row(predictions: PredictedRows, scored: Callable[[PredictedRows], ScoredRows]) -> _Rows:
    rows = scored(predictions.per_row())
    return rows, scored(predictions) if len(rows) < len(predictions) else None


def _from_columns(given: _Columns, positive: Any) -> ScoredRows:
    values = read_columns(observed=given.observed)["observed"]
    classes, codes = read_classes(values, "observed")
    event = event_position(classes, positive, values)
    if isinstance(given.score, pd.DataFrame) and given.score.shape[1] > 1:
        given = given._replace(score=_column_of(given.score, classes[event]))
    columns = read_columns(**given._asdict())
    weights = read_weights(columns.get("weights"))
    return ScoredRows(
        read_numbers(columns["score"], "score"),
        codes == event,
        np.ones(len(codes)) if weights is None else weights,
        classes[event],
        pd.factorize(columns["groups"])[0] if "groups" in columns else None,
    )


def _column_of(probabilities: pd.DataFrame, label: Any) -> pd.Series:
    names = [level_key(name) for name in probabilities.columns]
    if level_key(label) not in names:
        raise CircumflexError(
            f"score has the columns {listing(names)}, and none for the positive class '{label}'. "
            "Give one column of scores."
        )
    return probabilities.iloc[:, names.index(level_key(label))]


def _require_paired(one: ScoredRows, other: ScoredRows) -> None:
    if one.positive != other.positive:
        raise CircumflexError(
            f"One curve is for the class '{one.positive}' and the other for '{other.positive}'. "
            "Give both the same positive=."
        )
    for name in ("events", "weights", "groups"):
        if not np.array_equal(getattr(one, name), getattr(other, name)):
            raise CircumflexError(
                f"The test pairs the rows, but the two curves differ in their {name}. "
                "Score the same rows, or train both on the same data, control and seed."
            )


def risks_at(fit: TrainedModel, new: Any, time: Any, by_risk: bool) -> _Rows:
    """A risk for each `new` or held-out row, and the repeated risks that it averages."""
    record = record_of(fit)
    outcome = record.schema.outcome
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
    found = record.held_out_predictions() if new is None else predictions_for(record, new, asked)
    return _by_row(found, lambda rows: scored_at(rows, at, by_risk))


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
    record_of(fit, "thresholder").require_adjustable(Threshold("youden"))
    given = np.arange(1, 20) / 20 if thresholds is None else np.ravel(thresholds)
    cuts = np.array([read_proportion(cut, "A threshold") for cut in given.tolist()])
    sweep = held_out_sweep(record_of(fit).held_out_or_binned())
    cells = (sweep.hits, sweep.false_alarms, sweep.misses, sweep.rejections)
    statistics = _statistics(*(cell[sweep.places(cuts)] for cell in cells))
    table = pd.DataFrame({"threshold": cuts, **statistics})
    return table.rename_axis(columns=f"for '{fit.positive}'")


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
