"""A model's scores on new rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, listing, unknown
from circumflex.core.limits import MAX_SUBGROUPS
from circumflex.core.plain import plain
from circumflex.metrics.answers import Answers
from circumflex.metrics.built_in import BUILT_IN, built_in_name, fold_metric
from circumflex.metrics.confusion import tabulate
from circumflex.metrics.metric import Metric, named_metric, score_one
from circumflex.metrics.uncertainty import score_intervals

LEVEL = 0.95
_MOST_AS_LABELS = 20


class Evaluation(Mapping[str, float]):
    """Test scores, read by any spelling of a metric's name: `evaluation["RMSE"]`.

    `own_metrics` names the scores that come from a user's functions. `subgroups` holds the
    evaluation of each value of the column `by`, where one was given. `baselines` holds that of
    the column that was given as `baseline` in training, under its name.
    """

    def __init__(self, answers: Answers, metrics: Sequence[Metric], notes: Sequence[str]) -> None:
        has_shares = answers.prediction.has_outputs
        own = [metric for metric in metrics if metric.can_score and not metric.built_in]
        built_in = [
            named_metric(name)
            for name, metric in BUILT_IN.items()
            if metric.suits(answers.outcome) and (has_shares or not metric.needs_probabilities)
        ]
        self.answers, self._metrics = answers, [*built_in, *own]
        self.scores = score_one(self._metrics, answers)
        self.scores |= self._by_facet(score_one)
        self.own_metrics = tuple(metric.name for metric in own)
        self.outcome = answers.outcome.name
        self.n_rows = len(answers)
        self.weighted = answers.weights is not None
        self.remarks = [*answers.outcome.scoring_notes(answers.observed), *notes]
        #: What a reader must know before the scores.
        self.cautions: list[str] = []
        self.by: str | None = None
        self.subgroups: dict[Any, Evaluation] = {}
        self.baselines: dict[str, Evaluation] = {}

    @property
    def notes(self) -> list[str]:
        """All that it has to say beside the scores, such as which rows got no prediction."""
        return [*self.cautions, *self.remarks]

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each score's 95% interval, which allows for groups."""
        found = score_intervals(self._metrics, self.answers, self.scores, LEVEL) | self._by_facet(
            lambda metrics, part: score_intervals(metrics, part, score_one(metrics, part), LEVEL)
        )
        return {name: (float(low), float(high)) for name, (low, high) in found.items()}

    def _by_facet(self, measure: Callable[[list[Metric], Answers], Any]) -> dict[str, Any]:
        outcome = self.answers.outcome
        found: dict[str, Any] = {}
        metrics = [metric for metric in self._metrics if metric.name in outcome.side_metrics]
        for words, facet in outcome.facets().items():
            measured = measure(metrics, replace(self.answers, outcome=facet))
            found |= {f"{name} {words}": each for name, each in measured.items()}
        return found

    @property
    def table(self) -> pd.DataFrame:
        """A row per score: its `estimate`, the `lower` and `upper` ends of its 95% interval, and
        the number of `rows`. With `by`, that for "all" rows and then for each subgroup.
        """
        cells = [(score, *self.intervals[name], self.n_rows) for name, score in self.scores.items()]
        names = pd.Index(list(self.scores), name="score")
        own = pd.DataFrame(cells, names, ["estimate", "lower", "upper", "rows"])
        if self.by is None:
            return own
        parts = [own, *(each.table for each in self.subgroups.values())]
        whole = "all" if "all" not in self.subgroups else "all rows"
        return pd.concat(parts, keys=[whole, *self.subgroups], names=[self.by])

    def split_by(self, values: pd.Series) -> None:
        """Add the subgroups, from a value for each row."""
        self.by = "subgroup" if values.name is None else str(values.name)
        codes, labels = pd.factorize(_banded(values), sort=True)
        if len(labels) > MAX_SUBGROUPS:
            raise CircumflexError(
                f"'{self.by}' makes {len(labels):,} subgroups, and the limit is {MAX_SUBGROUPS:,}. "
                "Pool its rare values, or choose another column."
            )
        for code in sorted(set(codes.tolist()), key=lambda code: (code < 0, code)):
            members = np.flatnonzero(codes == code)
            rows = self.answers.take(members)
            label = "missing" if code < 0 else labels[code]
            self.subgroups[label] = evaluate_answers(rows, self._metrics)
            self.subgroups[label].baselines = {
                name: evaluate_answers(each.answers.take(members), self._metrics)
                for name, each in self.baselines.items()
            }
        if flat := [k for k, each in self.subgroups.items() if not np.ptp(each.answers.observed)]:
            self.remarks.append(
                f"In the subgroups {listing(flat)}, every row has the same outcome, so scores that "
                "compare outcomes are undefined. Pool them with others."
            )

    def __getitem__(self, name: str) -> float:
        spellings = {fold_metric(known): known for known in self.scores}
        for known in (name, built_in_name(str(name)), spellings.get(fold_metric(str(name)))):
            if known in self.scores:
                return self.scores[known]
        raise KeyError(str(unknown("score", name, self.scores)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values for JSON, with None for an undefined score."""
        contents: dict[str, Any] = plain(self._contents())
        return contents

    def _contents(self) -> dict[str, Any]:
        names = ("outcome", "n_rows", "weighted", "scores", "notes")
        contents = {name: getattr(self, name) for name in names} | {"intervals": self.intervals}
        if self.baselines:
            contents["baselines"] = {name: each.scores for name, each in self.baselines.items()}
        parts = {label: each._contents() for label, each in self.subgroups.items()}
        return contents | ({} if self.by is None else {"by": self.by, "subgroups": parts})

    def __repr__(self) -> str:
        return str(render("evaluation_text", self))


class ClassEvaluation(Evaluation):
    """A classifier's test scores, with its `confusion_matrix` and that one's statistics.

    `auc`, `pr_auc` and `brier` are None without probabilities. `auc_ci`, the 95% interval,
    and `calibration_slope` also need two classes.
    """

    def __init__(self, answers: Answers, metrics: Sequence[Metric], notes: Sequence[str]) -> None:
        super().__init__(answers, metrics, notes)
        self.confusion_matrix = matrix = tabulate(answers)
        self.overall, self.by_class = matrix.overall, matrix.by_class
        self.positive = matrix.positive
        self.auc, self.pr_auc, self.brier = map(self.scores.get, ("ROC", "PRAUC", "Brier"))
        self.calibration_slope = self.scores.get("CalibrationSlope")
        if answers.groups is not None:
            # The exact interval and the tests take each row for an independent trial.
            matrix.overall[["AccuracyLower", "AccuracyUpper"]] = self.intervals["Accuracy"]
            matrix.overall[["AccuracyPValue", "McnemarPValue"]] = np.nan

    @property
    def auc_ci(self) -> tuple[float, float] | None:
        return None if self.positive is None else self.intervals.get("ROC")

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the confusion matrix."""
        return self.confusion_matrix.plot(ax=ax)

    def _contents(self) -> dict[str, Any]:
        by_class = self.by_class if self.by_class.ndim == 1 else self.by_class.T
        return {
            **super()._contents(),
            "classes": self.confusion_matrix.table.columns.tolist(),
            "positive": self.positive,
            "table": self.confusion_matrix.table.to_numpy().tolist(),
            "overall": self.overall.to_dict(),
            "by_class": by_class.to_dict(),
            "auc_ci": self.auc_ci,
        }


def _banded(values: pd.Series) -> pd.Series:
    """A number or a date with many values is cut into quartiles."""
    if values.dtype.kind not in "iufM" or values.nunique() <= _MOST_AS_LABELS:
        return values
    bands = pd.qcut(values, 4, duplicates="drop")
    ends = values.groupby(bands.cat.codes.to_numpy()).agg(["min", "max"]).drop(-1, errors="ignore")
    spell = (lambda end: str(end).removesuffix(" 00:00:00")) if values.dtype.kind == "M" else _brief
    names = [f"{spell(low)} to {spell(high)}" for low, high in ends.itertuples(index=False)]
    return bands.cat.remove_unused_categories().cat.rename_categories(names)


def _brief(number: float) -> str:
    return f"{number:.12g}"


def evaluate_answers(
    answers: Answers, metrics: Sequence[Metric] = (), notes: Sequence[str] = ()
) -> Evaluation:
    """Every built-in score that fits one model's `answers`, and those of its own `metrics`."""
    kind = ClassEvaluation if answers.outcome.classes else Evaluation
    return kind(answers, metrics, notes)
