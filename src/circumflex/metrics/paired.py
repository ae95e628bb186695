"""Two models' scores on the same rows, and whether one is the better."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.layout import rounded, short
from circumflex.metrics.built_in import metric_title
from circumflex.metrics.evaluation import difference_intervals
from circumflex.metrics.inference import LEVEL
from circumflex.metrics.metric import Metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows

Side = Literal["this", "other"]

#: Two fits of one model differ by this much, through rounding alone.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class PairedScores:
    """The predictions of `this` model and of an `other`, on the same rows and in the same terms.

    The first of the `metrics` that both can be scored by gives the verdict. A model that is
    `flattered` has seen some of the rows, so its lead proves nothing.
    """

    this: PredictedRows
    other: PredictedRows
    metrics: tuple[Metric, ...]
    flattered: tuple[Side, ...] = ()
    notes: tuple[str, ...] = ()

    def take(self, rows: Ints) -> PairedScores:
        return replace(self, this=self.this.take(rows), other=self.other.take(rows), notes=())

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per score: that of `this` model and of the `other`, and their `difference`, with
        the `lower` and `upper` ends of its 95% interval. `better` is "this", "other" or "unclear".
        """
        ours, theirs = (score_one(self.metrics, each) for each in (self.this, self.other))
        intervals, rows = difference_intervals(self.metrics, self.this, self.other, LEVEL), {}
        for metric in self.metrics:
            own, other, (low, high) = ours[metric.name], theirs[metric.name], intervals[metric.name]
            difference, better = own - other, "unclear"
            if math.isclose(own, other, rel_tol=_ROUNDING):
                low, high, difference = min(low, 0.0), max(high, 0.0), 0.0
            if low > 0 or high < 0:
                better = "this" if metric.oriented(low) > 0 else "other"
            if better in self.flattered:
                better = "unclear"
            rows[metric.name] = own, other, difference, low, high, better
        names = ["this", "other", "difference", "lower", "upper", "better"]
        return pd.DataFrame.from_dict(rows, "index", columns=names).rename_axis("score")

    @property
    def metric(self) -> str:
        """The name of the score that the verdict rests on."""
        return str(self.table["difference"].notna().idxmax())

    @property
    def better(self) -> str:
        """Which is the better by that score: "this", "other" or "unclear"."""
        return str(self.table.loc[self.metric, "better"])

    @property
    def verdict(self) -> str:
        """Whether this model beats the other, in plain words."""
        row = self.table.loc[self.metric]
        title = short(metric_title(self.metric, self.this.outcome.positive_label), 60)
        if self.metric == "CostPerRow":
            title = "cost per row"
        figures = f"its {title} is {rounded(row['this'])} against {rounded(row['other'])}"
        if row["lower"] < row["upper"]:
            figures += (
                f", a difference of {rounded(row['difference'])} (95% interval "
                f"{rounded(row['lower'])} to {rounded(row['upper'])})"
            )
        if self.better == "this":
            return f"This model beats the other: {figures}."
        if self.better == "other":
            return f"This model is worse than the other: {figures}."
        if self.flattered:
            who = "this model has" if self.flattered == ("this",) else "the other model has"
            return (
                "These rows cannot show whether this model beats the other, because "
                f"{'both have' if len(self.flattered) > 1 else who} seen some of them: {figures}. "
                "Compare on rows that neither saw."
            )
        return f"This model is not clearly better or worse than the other: {figures}."

    def contents(self) -> dict[str, Any]:
        return {
            "outcome": self.this.outcome.name,
            "metric": self.metric,
            "better": self.better,
            "verdict": self.verdict,
            "scores": self.table.to_dict("index"),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return self.verdict
