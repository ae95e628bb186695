"""Whole points for each level or band of a model's columns (Sullivan and others 2004)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.method import Parameter
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.export.terms import sources_of
from circumflex.intake.new_rows import read_new_rows
from circumflex.metrics.auc import area_under_roc
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.outcomes.survival import Survival
from circumflex.results.additive import AdditiveModel, Part, multiples, round_step
from circumflex.results.equation import (
    NotASum,
    PlainModel,
    advising,
    one_time,
    predicted,
    source_of,
    values_for,
)
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel

#: By default, the strongest column has at most about so many points, and each so many bands.
_MOST_POINTS, _MOST_BANDS = 20, 10
_HIGHEST_TOTAL = 1000
_N_MADE_UP = 5000


@dataclass(frozen=True, eq=False, repr=False)
class ScoreCard:
    """A model as whole points to add up.

    Attributes:
        points: A row for each `column` and `value`, which is a level, a band or "missing".
        risks: By the total of the points, with a column for each stratum.
        unit: What a point adds to the linear predictor.
        changes: How far the card's risks are from the model's: the `median`, the `95th
            percentile` and the `largest`.
        scores: The AUC or concordance of the `model` and of the `card`, where there is one.
        rows: The rows on which those two were measured, in words.
        estimated: The columns whose missing values are to be worked out from the others.
    """

    points: pd.DataFrame
    risks: pd.DataFrame
    unit: float
    changes: pd.Series
    scores: pd.DataFrame
    rows: str
    estimated: tuple[str, ...]
    outcome: str
    gives_probabilities: bool
    #: Whether the `rows` are those that the model was trained on.
    is_apparent: bool

    def to_dict(self) -> dict[str, Any]:
        """As plain values for JSON."""
        tables = {"points": self.points, "risks": self.risks.reset_index()}
        found = {name: table.to_dict("records") for name, table in tables.items()}
        costs = {"changes": self.changes.to_dict(), "scores": self.scores.to_dict("index")}
        return {**found, "unit": self.unit, "estimated": self.estimated, "rows": self.rows, **costs}

    def __repr__(self) -> str:
        return str(render("score_card_text", self))


@dataclass(frozen=True, eq=False)
class _Scale:
    """A column's bands, of which each but the first has one of the `starts`.

    The last of the `points` is for a missing value, and is NaN where that has none. `floor` is what
    the column adds to the sum where it has no points.
    """

    part: Part
    starts: Floats
    labels: list[str]
    points: Floats
    floor: float

    @classmethod
    def of(cls, part: Part, starts: Floats | None, unit: float, may_lack: bool) -> _Scale:
        levels = part.levels if starts is None else None
        if levels is not None:
            edges, adds = (levels[:-1] + levels[1:]) / 2, part.at(levels)
        else:
            edges = _round_starts(part, unit) if starts is None else starts
            adds = part.in_bands(edges)
        adds = np.append(adds, part.at(np.nan) if may_lack and part.estimate is None else np.nan)
        points = np.round((adds - np.nanmin(adds)) / unit)
        if levels is None and starts is None:
            differs = np.diff(points[:-1]) != 0
            edges, points = edges[differs], points[np.r_[True, differs, True]]
        labels = part.band_labels(edges) if levels is None else part.spelled(levels)
        return cls(part, edges, labels, points, float(np.nanmin(adds)))

    def points_for(self, values: Floats) -> Floats:
        """NaN for a value that is not on the card."""
        bands = np.where(np.isnan(values), -1, self.starts.searchsorted(values, "right"))
        is_unseen = self.part.column.is_category & (values >= len(self.labels))
        return np.where(is_unseen, np.nan, self.points[bands])


def score_card(fit: TrainedModel, time: Any, new: Any, bands: Any, unit: Any) -> ScoreCard:
    with advising(fit, "be a score card"):
        whole = AdditiveModel.of(PlainModel.of(fit, one_time(fit, time)))
        for part in whole.parts.values():
            _require_one_value(part)
    starts = whole.given(bands, "bands")
    if unit is None:
        adds = [part.at(part.grid) for part in whole.parts.values()]
        widest = max(np.nanmax(each) - np.nanmin(each) for each in adds)
        unit = round_step(widest / _MOST_POINTS or 1)
    unit = Parameter("unit", None, kind=float, low=1e-300).check(unit)
    scales = [
        _Scale.of(part, starts.get(name), unit, name in whole.model.may_lack)
        for name, part in whole.parts.items()
    ]
    if (highest := sum(np.nanmax(scale.points) for scale in scales)) > _HIGHEST_TOTAL:
        larger = round_step(2 * unit * highest / _HIGHEST_TOTAL)
        raise CircumflexError(
            f"The points would add up to {highest:,.0f}, and the limit is {_HIGHEST_TOTAL:,}. Give "
            f"a larger {keyword('unit')}, such as {larger}."
        )
    start = whole.constant + sum(scale.floor for scale in scales)
    totals = pd.RangeIndex(int(highest) + 1, name="points")
    risks = whole.risks(start + unit * totals.to_numpy())
    lines = [
        (scale.part.column.name, label, int(points))
        for scale in scales
        for label, points in zip([*scale.labels, "missing"], scale.points, strict=True)
        if not math.isnan(points)
    ]
    rows, which, has_outcome = _rows(whole.model.record, new)
    scored, row_totals = _totals(whole, scales, rows)
    which = f"{len(scored):,} {which}"
    if len(scored) < len(rows):
        which += f" (of {len(rows):,}, since the others have no points or no prediction)"
    own, card = whole.risks_of(scored), whole.risks_of(scored, start + unit * row_totals)
    changes = np.abs(np.subtract([*own.values()], [*card.values()])).max(axis=0)
    return ScoreCard(
        pd.DataFrame(lines, columns=["column", "value", "points"]),
        pd.DataFrame({", ".join(filter(None, key)): each for key, each in risks.items()}, totals),
        unit,
        pd.Series(np.quantile(changes, [0.5, 0.95, 1]), ["median", "95th percentile", "largest"]),
        _scores(whole, scored, [next(iter(each.values())) for each in (own, card)], has_outcome),
        which,
        tuple(name for name, part in whole.parts.items() if part.estimate is not None),
        whole.model.record.schema.outcome.name,
        whole.gives_probabilities,
        new is None and has_outcome,
    )


def _require_one_value(part: Part) -> None:
    sources = {source for term in part.terms for source in sources_of(term)}
    if part.estimate is not None and len(sources) > 1:
        raise NotASum(
            f"a missing '{part.column.name}' has both an estimate and an indicator",
            "Train without add_indicator, or with 'medianImpute'.",
        )


def _round_starts(part: Part, unit: float) -> Floats:
    """Round numbers, between which the column's part changes by about as much."""
    grid, jumps = part.grid, part.jumps
    changes = np.nan_to_num(np.abs(np.diff(part.at(grid))))
    changes[np.diff(jumps.searchsorted(grid, "right")) > 0] = 0
    travelled = np.append(0, changes.cumsum())
    if not travelled[-1]:
        return jumps
    n_bands = int(np.clip(travelled[-1] / unit + 1, 2, _MOST_BANDS))
    ends = np.interp(np.linspace(0, travelled[-1], n_bands + 1), travelled, grid)
    widths = np.minimum(np.diff(ends)[:-1], np.diff(ends)[1:])
    # With few bands, a start that moved by half of one would cost too much.
    steps = [round_step(width if n_bands > 3 else width / 4) for width in widths]
    starts = multiples(ends[1:-1], np.maximum(steps, 1 if part.is_whole else 0))
    starts = starts[(starts > grid[0]) & (starts <= grid[-1])]
    return np.unique(np.append(starts[~np.isclose(starts[:, None], jumps).any(axis=1)], jumps))


def _rows(record: Record, new: Any) -> tuple[Dataset, str, bool]:
    """Those to measure on, what to call them, and whether they have the outcome."""
    if new is not None and set(record.schema.term.sources) <= set(record.schema.frame(new)):
        return read_new_rows(new, record.schema)[0], "new rows", True
    if new is not None:
        return record.rows_or_training(new, "A score card"), "new rows", False
    if record.history is not None:
        return record.history.data, "training rows", True
    rows = record.made_up_rows(_N_MADE_UP)
    assert rows is not None
    return rows, "made-up rows, whose columns are spread as in training but unrelated", False


def _totals(whole: AdditiveModel, scales: list[_Scale], rows: Dataset) -> tuple[Dataset, Floats]:
    """The rows that both the model and the card can score, and their points."""
    n_given, rows = len(rows), predicted(whole.model.outputs, rows)[0]
    found = values_for(rows, whole.model.answers)
    totals = np.zeros(len(rows))
    for scale in scales:
        estimate = scale.part.estimate
        value = source_of(scale.part.column) if estimate is None else estimate
        totals += scale.points_for(found[value])
    kept = np.flatnonzero(whole.model.holds_for(rows) & ~np.isnan(totals))
    if not len(kept):
        raise CircumflexError(
            f"The card can score none of {count(n_given, 'row')}: each has a missing value or an "
            f"unseen level. Give complete rows in {keyword('new')}."
        )
    return rows.take(kept), totals[kept]


def _scores(
    whole: AdditiveModel, rows: Dataset, risks: list[Floats], has_outcome: bool
) -> pd.DataFrame:
    """Rows without an outcome each count as an event and as none, by the model's own risk."""
    outcome, scores = whole.model.outputs.outcome, {}
    is_survival = isinstance(outcome, Survival)
    if is_survival or outcome.n_classes == 2:
        if not has_outcome:
            events, weights = np.repeat([True, False], len(rows)), np.r_[risks[0], 1 - risks[0]]
            scores["expected AUC"] = [_auc(np.tile(each, 2), events, weights) for each in risks]
        elif is_survival:
            scores["concordance"] = [_concordance(outcome, rows, each) for each in risks]
        else:
            events = rows.y == outcome.positive
            scores["AUC"] = [_auc(each, events, rows.weights_or_ones) for each in risks]
    return pd.DataFrame.from_dict(scores, "index", columns=["model", "card"])


def _auc(risks: Floats, events: Any, weights: Floats) -> float:
    rows = ScoredRows(risks, events, weights, True)
    return area_under_roc(rows) if rows.has_both_classes else math.nan


def _concordance(outcome: Outcome, rows: Dataset, risks: Floats) -> float:
    prediction = Prediction(-risks, survival=1 - risks[:, None])
    predictions = PredictedRows(outcome, rows.y, prediction, rows.weights)
    return score_one([named_metric("Concordance")], predictions)["Concordance"]
