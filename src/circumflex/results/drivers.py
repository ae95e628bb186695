"""The columns that drive a model, for its report: their effects, and which patterns are clear."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.effects import movement_by_column, sampled
from circumflex.analysis.shapes import Stretch, clear_extremes, shape_of
from circumflex.analysis.tally import Tally
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.intake.new_rows import predict_new_rows
from circumflex.outcomes.survival import Survival
from circumflex.results.coefficients import coefficient_table, linear_part
from circumflex.results.comparison import SIGNIFICANCE
from circumflex.results.effects import Effect, Importance, effect_in_rows
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of

_MOST_DRIVERS, _MOST_COLUMNS = 4, 1000
#: Rows for the ranges of the columns, for the means of effects, and for the ranking of them all.
_MOST_SAMPLED, _MOST_AVERAGED, _MOST_PROBES = 5000, 200, 20_000
#: Beside the strongest, a column that moves the prediction less than this is not worth a sentence.
_LEAST_SHARE = 0.05
#: A level with less than this share of the rows is not named as the lowest or the highest.
_RARE_LEVEL = 0.02


@dataclass(frozen=True)
class Drivers:
    """`effects` are those near the top of the `ranking`, with None for a column of free text.

    The rows are `made_up` from the columns' summaries where the model has kept none.
    """

    ranking: Importance
    effects: dict[str, Effect | None]
    made_up: bool
    n_averaged: int


def find_drivers(fit: TrainedModel, new: Any = None) -> Drivers:
    record = record_of(fit)
    if len(record.schema.needed) > _MOST_COLUMNS:
        raise CircumflexError(
            f"With over {_MOST_COLUMNS:,} predictors, there are too many to try one at a time. "
            "var_imp() ranks them."
        )
    made_up = new is None and record.history is None
    rows = _made_up_rows(record) if made_up else record.rows_or_training(new, "A report")
    rows, original_scale = sampled(rows, _MOST_SAMPLED), record.can_undo_scale
    few = sampled(rows, min(_MOST_AVERAGED * 2, _MOST_PROBES // max(len(fit.predictors), 1)))
    time = rows.outcome.eval_times[-1] if isinstance(rows.outcome, Survival) else None
    response = record.response(few, original_scale, time)
    moved = movement_by_column(response, [few.names.index(name) for name in fit.predictors])
    sizes = pd.Series(moved, fit.predictors, dtype=float, name="importance")
    sizes = sizes.sort_values(ascending=False, kind="stable")
    found: dict[str, Effect | None] = {}
    response = record.response(sampled(rows, _MOST_AVERAGED), original_scale, time)
    passes = _own_tests(record)
    # Twin columns can have vast coefficients that cancel, and must not crowd out the real drivers.
    sure = sizes[[passes.get(name, True) for name in sizes.index]]
    top = sure if sure.any() else sizes
    for name in top[top > _LEAST_SHARE * top.max()].index[:_MOST_DRIVERS]:
        found[name] = None
        with contextlib.suppress(CircumflexError):
            found[name] = effect_in_rows(record, [name], rows, "partial", original_scale, response)
    ranking = Importance(sizes, "change in prediction", fit.method)
    return Drivers(ranking, found, made_up, min(len(rows), _MOST_AVERAGED))


def _made_up_rows(record: Record) -> Dataset:
    rows = record.made_up_rows(_MOST_SAMPLED)
    if rows is None or any(column.kind == "text" for column in rows.columns):
        raise CircumflexError(
            "That takes rows, and this model was saved without them. Give some in new=."
        )
    return rows


@dataclass(frozen=True)
class Pattern:
    """What is clearly there in a column's `curve`, which is that of one class if it has a `label`.

    Levels have a single stretch, from the lowest to the highest.
    """

    curve: pd.DataFrame
    label: Any
    stretches: list[Stretch]

    @property
    def of_levels(self) -> bool:
        return not _is_ordered(self.curve["value"])

    def slope(self, stretch: Stretch) -> float:
        """How steep it is, up or down."""
        ends = self.curve.iloc[[stretch.start, stretch.end]]
        return float(np.ptp(ends["prediction"]) / np.ptp(_numbers(ends["value"])))


def clear_pattern(record: Record, effect: Effect, tally: Tally | None) -> Pattern | None:
    """None if all of it could be chance. The `tally` tells how noisy the outcome is."""
    outcome, curve, label = record.schema.outcome, effect.curve.dropna(), None
    passes = _own_tests(record).get(effect.columns[0])
    if passes is False or curve["value"].nunique() < 2:
        return None
    if "class" in curve:
        parts = dict(iter(curve.groupby("class", sort=False)))
        label = max(parts, key=lambda label: np.ptp(parts[label]["prediction"]))
        if outcome.is_among(("ordered classes",)):
            label = outcome.classes[-1]
        curve = parts[label]
    y, shares = curve["prediction"].to_numpy(), _shares(curve["value"], effect.observed.iloc[:, 0])
    variance = _noise(record, tally, label, float(np.average(y, weights=shares)))
    if math.isnan(variance) or not np.ptp(y):
        return None
    n_rows = record.facts.n_rows * (tally.n_effective / tally.n_rows if tally else 1)
    precisions = n_rows * shares / max(variance, 1e-6 * np.ptp(y) ** 2)
    n_curves = len(record.schema.columns) * (1 if label is None else outcome.n_classes)
    n_tried = None if passes else n_curves
    if _is_ordered(curve["value"]):
        stretches = shape_of(_numbers(curve["value"]), y, precisions, n_tried)
        return Pattern(curve, label, stretches) if stretches else None
    common = shares >= min(_RARE_LEVEL, np.sort(shares)[-2])
    ends = clear_extremes(y[common], precisions[common], n_tried)
    return None if ends is None else Pattern(curve[common], label, [Stretch("rise", *ends)])


def best_tally(record: Record) -> Tally | None:
    """That of held-out rows; or that of the training rows, for a model too simple to learn them."""
    history = record.history
    if record.board.resample_names or history is None or not history.method.additive:
        return record.tally()
    rows, _ = predict_new_rows(record.predictor, record.schema, history.data)
    return Tally.of(record.on_scale(rows, record.can_undo_scale))


def _is_ordered(values: pd.Series) -> bool:
    return values.dtype.kind in "iufM"


def _shares(points: pd.Series, seen: pd.Series) -> Floats:
    """Of the rows, those that have each level, or are nearest to each point. None is quite 0."""
    if _is_ordered(points):
        x = _numbers(points)
        nearest = np.searchsorted((x[1:] + x[:-1]) / 2, _numbers(seen.dropna()))
        sizes = np.bincount(nearest, minlength=len(x))
    else:
        sizes = np.array([(seen == level).sum() for level in points])
    return np.asarray(sizes.clip(0.1) / len(seen))


def _numbers(values: pd.Series) -> Floats:
    if values.dtype.kind == "M":
        values = (values - pd.Timestamp(0, tz=values.dt.tz)).dt.total_seconds()
    return np.asarray(values, np.float64)


def _noise(record: Record, tally: Tally | None, label: Any, level: float) -> float:
    """The variance of one row's outcome around a prediction near this `level`; NaN if unknown."""
    outcome = record.schema.outcome
    if isinstance(outcome, Survival):
        # The log of a cumulative hazard has a variance of 1 over the number of events.
        survival = np.clip(1 - level, 1e-3, 1 - 1e-3)
        rows_per_event = record.facts.n_rows / record.facts.outcome_counts[1]
        return float((survival * np.log(survival)) ** 2 * rows_per_event)
    if outcome.classes:
        at = outcome.positive if label is None else outcome.classes.index(label)
        rate = record.facts.outcome_counts[at] / record.facts.n_rows
        variance = max(level * (1 - level), rate * (1 - rate))
        if tally is None or (table := tally.confusion) is None:
            return variance
        # The share of wrong answers is no less than the variance of a right probability.
        wrong = (table[at].sum() + table[:, at].sum() - 2 * table[at, at]) / table.sum()
        return min(variance, float(wrong) + 1 / tally.n_rows)
    if tally is not None and tally.misses is not None:
        return float(tally.misses[2] ** 2)
    scores = record.by_metric(record.board.means[record.board.chosen])
    return math.nan if record.can_undo_scale else scores.get("RMSE", math.nan) ** 2


def _own_tests(record: Record) -> dict[str, bool]:
    """For a regression, whether each column has a clear effect, with Bonferroni's allowance.

    Its tests are the surer, and also know when a column cannot be told from the others.
    """
    try:
        p_values = linear_part(record.shipped)[0].term_p_values()
    except CircumflexError:
        return {}
    passes: dict[str, bool] = {}
    for column in record.predictor.design:
        if (p_value := p_values.get(column.term or column.name, math.nan)) >= 0:
            for name in column.sources:
                passes[name] = passes.get(name, False) or p_value * len(p_values) < SIGNIFICANCE
    return passes


@dataclass(frozen=True)
class HazardRatio:
    """That of a level, or of 1 against 0; or of a number that is greater by `step`."""

    column: Column
    step: float | None
    estimate: float
    lower: float
    upper: float


def hazard_ratios(record: Record) -> list[HazardRatio]:
    """The strongest first. Splines and interactions, which have no one ratio, are left out."""
    try:
        table = coefficient_table(record.shipped, 0.95, exponentiate=True, counts=False)
    except CircumflexError:
        return []
    if table.index.nlevels > 1:
        # The event of interest comes before those that compete with it.
        table = table.loc[table.index[0][0]]
    design, summaries = record.predictor.design, record.column_summaries()
    sources, found = {column.name: column for column in record.schema.columns}, []
    for column in (c for c in design if len(c.sources) == 1 and c.name in table.index):
        (name,) = column.sources
        terms = {each.term or each.name for each in design if name in each.sources}
        row = table.loc[column.name]
        if terms != {name} or name not in summaries or not 0 < row["estimate"] != 1:
            continue
        values = summaries[name].spread(sources[name], 1000)
        step, spread = None, 0.5
        values = values[~np.isnan(values)]
        if sources[name].is_numeric and len(set(values)) > 1 and set(values) != {0, 1}:
            spread, least = values.std(), 0.0 if (values % 1).any() else 1.0
            step = max(10.0 ** round(math.log10(spread)), least)
        ends = row[["estimate", "lower", "upper"]].to_numpy(np.float64) ** (step or 1)
        strength = abs(math.log(row["estimate"])) * spread
        found.append(
            (row["p"] if row["p"] >= 0 else 1, -strength, HazardRatio(column, step, *ends))
        )
    return [ratio for *_, ratio in sorted(found, key=lambda each: each[:2])]
