"""Several models' scores on the same resamples, and their differences."""

from __future__ import annotations

import html
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, match_name
from circumflex.metrics.built_in import built_in_name, metric_title
from circumflex.metrics.inference import corrected_test, held_out_ratio, holm, read_level
from circumflex.results.alike import alike_fits

_STATISTICS = {
    "min": "Min.",
    "25%": "1st Qu.",
    "50%": "Median",
    "mean": "Mean",
    "75%": "3rd Qu.",
    "max": "Max.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Resampled:
    """`scores` has a table for each metric, with a row per resample and a column per model."""

    scores: dict[str, pd.DataFrame]
    maximize: dict[str, bool]
    #: Held-out rows to distinct training rows.
    ratio: float
    positive: Any = None

    @property
    def metrics(self) -> list[str]:
        return list(self.scores)

    @property
    def models(self) -> list[str]:
        return list(self.scores[self.metrics[0]].columns)

    @property
    def values(self) -> pd.DataFrame:
        """A row per resample, and a column such as `knn~Accuracy` per model and metric."""
        columns = {f"{m}~{name}": self.scores[name][m] for m in self.models for name in self.scores}
        return pd.DataFrame(columns).rename_axis("Resample").reset_index()

    def summary(self) -> pd.DataFrame:
        """The spread of each metric for each model."""
        tables = {
            name: table.describe().T[list(_STATISTICS)].assign(**{"NA's": table.isna().sum()})
            for name, table in self.scores.items()
        }
        return pd.concat(tables, names=["metric", "model"]).rename(columns=_STATISTICS)

    def diff(
        self,
        metric: str | None = None,
        *,
        test: str = "corrected",
        adjust: str = "holm",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean of `first` less `second` for each pair, with its interval and p-value.

        Args:
            metric: By default, the first.
            test: `"corrected"` is the resampled t-test of Nadeau and Bengio. `"paired"` is
                caret's, which takes the resamples for independent and finds false differences.
            adjust: `"holm"` or `"none"`, for `p_value`. Each interval stands for its pair alone.
            level: The intervals' confidence.
        """
        table, level = self.scores[self.metric_named(metric)], read_level(level)
        ratio = self.ratio * (match_name("test", test, ("corrected", "paired")) == "corrected")
        rows = []
        for first, second in combinations(table.columns, 2):
            found = corrected_test(table[first].to_numpy(), table[second].to_numpy(), ratio)
            rows.append((first, second, found.value, *found.interval(level), found.p_value))
        pairs = pd.DataFrame(rows, columns=["first", "second", "difference", "lower", "upper", "p"])
        raw = pairs.pop("p").to_numpy()
        adjusted = match_name("adjustment", adjust, ("holm", "none")) == "holm"
        pairs = pairs.assign(p_value=holm(raw) if adjusted else raw, p_unadjusted=raw)
        name = self.metric_named(metric)
        title = metric_title(name, self.positive)
        return pairs if title == name else pairs.rename_axis(columns=title)

    def plot(self, kind: str = "box", metric: str | None = None, *, ax: Any = None) -> Any:
        """Each model's scores as a `"box"`, or their mean and 95% interval as a `"dot"`."""
        return render("resamples_plot", self, match_name("kind", kind, ("box", "dot")), metric, ax)

    def metric_named(self, metric: str | None) -> str:
        if metric is None:
            return self.metrics[0]
        spelled = metric if metric in self.scores else built_in_name(metric) or metric
        return match_name("metric", spelled, self.scores, "among those that every model has")

    def __repr__(self) -> str:
        n_resamples = len(self.scores[self.metrics[0]])
        body = self.summary().to_string(float_format="{:.4f}".format)
        heading = f"{len(self.models)} models on the same {n_resamples} resamples"
        return f"{heading}{self._positive_line()}\n\n{body}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4f}".format)
        return f"{html.escape(self._positive_line())}{table}"

    def _positive_line(self) -> str:
        depends = any(metric_title(name, self.positive) != name for name in self.metrics)
        return f"\nPositive class: '{self.positive}'" if depends else ""


def resamples(fits: Any) -> Resampled:
    """Gather the resampled scores of fits that share their data, resamples and weights.

    Give a dict from names to trained models, a list of them, or the result of `compare`.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fits = {name: cx.train(f"mpg ~ {name}", cars, method="lm") for name in ("wt", "qsec")}
    >>> cx.resamples(fits).diff()[["first", "second"]].to_numpy().tolist()
    [['wt', 'qsec']]
    """
    named = alike_fits(fits, "resamples")
    first = next(iter(named.values()))
    if len(first.board.resample_names) < 2:
        raise CircumflexError(
            "These models have one score each, from a single or pooled resample, so they have no "
            "spread to compare. Train them with TrainControl('cv') or another of many resamples."
        )
    tables = {name: fit.resample.set_index("Resample") for name, fit in named.items()}
    shared = [m for m in first.board.metrics if all(m.name in each for each in tables.values())]
    if not shared:
        raise CircumflexError("These models share no metric. Train them with the same metric=.")
    index = first.board.resample_names
    scores = {
        metric.name: pd.DataFrame({k: np.array(t[metric.name]) for k, t in tables.items()}, index)
        for metric in shared
    }
    ratio = held_out_ratio(first.kept_history().experiment.resamples)
    return Resampled(
        scores, {metric.name: metric.maximize for metric in shared}, ratio, first.positive
    )
