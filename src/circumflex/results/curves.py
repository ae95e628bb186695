"""Curves of a score against the truth, from arrays or a model's held-out predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import CircumflexError, keyword, listing, match_name
from circumflex.core.model import Prediction
from circumflex.core.outcome import OutcomeRequest
from circumflex.intake import new_rows
from circumflex.metrics.censored import scored_at
from circumflex.metrics.centres import CentreCalibration
from circumflex.metrics.curves import (
    Calibration,
    DecisionCurve,
    Lift,
    PrecisionRecall,
    Roc,
    RocTest,
)
from circumflex.metrics.evaluation import banded, subgroup_members
from circumflex.metrics.inference import class_statistics, read_level, share
from circumflex.metrics.inputs import (
    event_position,
    named_event,
    read_classes,
    read_columns,
    read_numbers,
    read_weights,
    require_same_rows,
)
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.metrics.risk_calibration import RisksAt
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.pipeline.threshold import Threshold, held_out_sweep, read_proportion
from circumflex.results.comparison import by_label
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of, shipped_part
from circumflex.results.validating import predictions_for
from circumflex.tables.column_types import level_key
from circumflex.tables.encoding import decode_column
from circumflex.tables.frames import aligned, as_frame, as_series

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
    against the rest. With groups, the interval comes from resampling them with `seed`.

    For a time to an event, the curve is of the event by `time`, weighted for censoring. Then
    `score` holds the risks by that time, and `observed` is a table of the time and the event, or of
    the start, the stop and the event. Among competing events, `positive` names the one of interest.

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
    by: Any = None,
    score: Any = None,
    observed: Any = None,
    positive: Any = None,
    weights: Any = None,
    groups: Any = None,
    time: Any = None,
    bins: int = 10,
    strategy: str = "quantile",
    level: float = 0.95,
) -> Any:
    """Event rates in `bins` of probability and as a smooth curve, and the calibration statistics.

    The bins are equally filled, or with `strategy="uniform"` equally wide. `by` is a column, such
    as the centre, or a value for each row. It gives a `CentreCalibration` in place of a
    `Calibration`: the statistics of each, pooled by random effects. The other arguments are as for
    `roc`.

    >>> import circumflex as cx
    >>> curve = cx.calibration(score=[0.2, 0.4, 0.7, 0.9], observed=[0, 1, 1, 1], bins=2)
    >>> curve.curve[["predicted", "observed"]].round(2).to_numpy().tolist()
    [[0.3, 0.5], [0.8, 1.0]]
    >>> oj = cx.load_dataset("oj")
    >>> fit = cx.train("Purchase ~ LoyalCH + PriceDiff", oj, "glm", groups="STORE", control="LOOCV")
    >>> cx.calibration(fit, by="STORE").statistics["centres"].to_dict()
    {'observed over expected': 5, 'intercept': 5, 'slope': 5, 'AUC': 5}
    """
    if not isinstance(bins, Integral) or not 1 <= bins <= _MOST_BINS:
        raise CircumflexError(f"bins must be a whole number from 1 to {_MOST_BINS}, not {bins!r}.")
    by_quantiles = match_name("strategy", strategy, ("quantile", "uniform")) == "quantile"
    columns = _Columns(score, observed, weights, groups if fit is None else None)
    risks, level = None, read_level(level)
    if (repeated := _risks(fit, new, columns, positive, time)) is None:
        rows, unaveraged = _read(fit, new, columns, positive)
        _require_probabilities(rows.score, "Calibration")
    else:
        risks = replace(repeated, predictions=repeated.predictions.per_row())
        rows, unaveraged = _scored(repeated, by_risk=True)
    if groups is not None and fit is not None:
        codes = pd.factorize(_beside(fit, new, groups, "groups"), use_na_sentinel=False)[0]
        rows = replace(rows, groups=codes)
        if risks is not None:
            risks = replace(risks, predictions=replace(risks.predictions, groups=codes))
    if by is None:
        return Calibration(rows, unaveraged, bins, by_quantiles, level, risks)
    values = _given_beside(score, by) if fit is None else _beside(fit, new, by, "by")
    name = "centre" if values.name is None else str(values.name)
    # Whole numbers are labels here, however many there are, since centres are often numbered.
    is_whole = values.dtype.kind in "iuf" and not (values.dropna() % 1).any()
    members = subgroup_members(values.convert_dtypes() if is_whole else banded(values), name)
    found = CentreCalibration(rows if risks is None else risks, name, members, level)
    if new is None and fit is not None:
        found.notes.insert(0, _on_held_out(record_of(fit), members))
    return found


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
        _require_probabilities(averaged.score, "A decision curve")
        label = f"{name}_" if name in ("threshold", "all", "none") else name
        models[label] = as_made or averaged
    return DecisionCurve(models, cuts.astype(np.float64))


def usual_thresholds() -> Floats:
    return np.arange(1, 100) / 100


def _require_probabilities(score: Floats, need: str) -> None:
    if not -_ROUNDING <= score.min() <= score.max() <= 1 + _ROUNDING:
        raise CircumflexError(
            f"{need} needs probabilities, but score runs from {score.min():.4g} to "
            f"{score.max():.4g}. Give values from 0 to 1."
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
    if (risks := _risks(source, new, columns, positive, time)) is not None:
        return _scored(risks, by_risk)
    alone = all(each is None for each in columns)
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


def _risks(source: Any, new: Any, columns: _Columns, positive: Any, time: Any) -> RisksAt | None:
    """The risks by a time, or None where the outcome is no time to an event."""
    if np.ndim(time):
        raise CircumflexError("A curve is at one time. Give time= one number.")
    if isinstance(source, TrainedModel) and all(each is None for each in columns):
        return _risks_of_model(source, new, time) if _is_over_time(source, time) else None
    if isinstance(columns.observed, Mapping):
        columns = columns._replace(observed=as_frame(columns.observed))
    is_table = np.ndim(columns.observed) == 2 and np.shape(columns.observed)[1] > 1
    if source is None and columns.score is not None and is_table:
        return _given_risks(columns, positive, time)
    if time is not None:
        raise CircumflexError(
            "time= goes with a survival model, or with score= and a table of the time and the "
            "event as observed=. Give one of those, or leave it out."
        )
    return None


def _scored(risks: RisksAt, by_risk: bool) -> _Rows:
    return _by_row(risks.predictions, lambda rows: scored_at(rows, risks.time, by_risk))


def _given_risks(given: _Columns, positive: Any, time: Any) -> RisksAt:
    if time is None:
        raise CircumflexError(
            "observed is a table, so it is read as a time to an event. Give time=, by which "
            "score is the risk of that event."
        )
    table = as_frame(given.observed)
    require_same_rows({k: v for k, v in given._asdict().items() if v is not None})
    columns = read_columns(**given._replace(observed=None)._asdict())
    for _, values in table.items():
        read_columns(observed=values)
    outcome, y = Survival.read(OutcomeRequest(table, "observed", (), positive=positive))
    if not isinstance(time, Real) or not 0 <= float(time) <= outcome.last_time:
        raise CircumflexError(
            f"time must be a number within the follow-up, which ends at "
            f"{spell_time(outcome.last_time)}, and not {time!r}."
        )
    risks = read_numbers(columns["score"], "score")
    if not -_ROUNDING <= risks.min() <= risks.max() <= 1 + _ROUNDING:
        raise CircumflexError(
            f"score runs from {risks.min():.4g} to {risks.max():.4g}, and should be the risks by "
            "that time. For the ROC curve of a marker, give its ranks: score.rank(pct=True)."
        )
    predictions = PredictedRows(
        outcome.asking("survival", time),
        y,
        Prediction(-risks, survival=1 - risks.clip(0, 1)[:, None]),
        read_weights(columns.get("weights")),
        groups=pd.factorize(columns["groups"])[0] if "groups" in columns else None,
    )
    return RisksAt(predictions, float(time))


def _risks_of_model(fit: TrainedModel, new: Any, time: Any) -> RisksAt:
    record = record_of(fit)
    outcome = record.schema.outcome
    if not isinstance(outcome, Survival):
        raise CircumflexError(
            f"time= is for a time to an event, and '{outcome.name}' is {outcome.noun}. "
            "Leave it out."
        )
    asked = outcome.asking("survival", outcome.eval_times[-1] if time is None else time)
    (at,) = asked.times
    if new is None and at not in outcome.times:
        raise CircumflexError(
            f"The held-out predictions are at {', '.join(map(spell_time, outcome.eval_times))}. "
            f"Train with eval_times=[{spell_time(at)}], or give new rows."
        )
    found = record.held_out_predictions() if new is None else predictions_for(record, new, asked)
    return RisksAt(found, at)


def _given_beside(score: Any, by: Any) -> pd.Series:
    if isinstance(by, str):
        raise CircumflexError(f"With score=, by= is a value for each row, as in by=data[{by!r}].")
    values = as_series(by, "by")
    require_same_rows({"score": score, "by": by})
    return values


def _beside(fit: TrainedModel, new: Any, given: Any, what: str) -> pd.Series:
    """The argument `what`, a column or its values, for each row that is scored."""
    record = record_of(fit, "calibration")
    if new is not None:
        scored = new_rows.read_new_rows(new, record.schema)[0].rows
        return new_rows.column_beside(new, record.schema, given, what).iloc[scored]
    data = record.kept_history().data
    if not isinstance(given, str):
        values = aligned(given, what, pd.DataFrame(index=record.index), labelled=True)
    elif given == record.schema.column_for("groups") and record.groups is not None:
        values = pd.Series(record.groups, name=given)
    elif given in data.names:
        at = data.names.index(given)
        values = pd.Series(decode_column(data.cells([at])[:, 0], data.columns[at]), name=given)
    else:
        raise CircumflexError(
            f"The model has not kept the column '{given}'. Train it with "
            f"{keyword('groups', given)}, so that each is held out whole, or give its values, as "
            f"in {what}=data[{given!r}]."
        )
    return values.iloc[np.unique(record.kept_history().held_out.rows)]


def _on_held_out(record: Record, members: dict[Any, Ints]) -> str:
    history = record.kept_history()
    scored, centres = np.unique(history.held_out.rows), np.full(len(history.data), -1)
    for code, places in enumerate(members.values()):
        centres[scored[places]] = code
    splits = history.experiment.resamples
    if any(np.isin(centres[split.test], centres[split.train]).any() for split in splits):
        return (
            "These are held-out rows, but their fits saw others of the same subgroup. For how "
            f"the model does in a new one, train with that column as {keyword('groups')}."
        )
    return "Each is predicted by fits that saw none of its rows: internal-external validation."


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
