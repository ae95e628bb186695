"""A model's scores on new rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from circumflex.core.display import render
from circumflex.core.errors import unknown
from circumflex.core.plain import plain
from circumflex.metrics.answers import Answers
from circumflex.metrics.auc import estimate_auc
from circumflex.metrics.built_in import BUILT_IN, built_in_name, fold_metric
from circumflex.metrics.calibration import calibration_line
from circumflex.metrics.confusion import tabulate
from circumflex.metrics.metric import Metric, named_metric, score_one
from circumflex.metrics.scored import Scored


class Evaluation(Mapping[str, float]):
    """Test scores, read by any spelling of a metric's name: `evaluation["RMSE"]`.

    `own_metrics` names the scores that come from a user's functions.
    """

    def __init__(self, answers: Answers, metrics: Sequence[Metric], notes: Sequence[str]) -> None:
        has_shares = answers.prediction.has_outputs
        own = [metric for metric in metrics if metric.can_score and not metric.built_in]
        built_in = [
            named_metric(name)
            for name, metric in BUILT_IN.items()
            if metric.suits(answers.outcome) and (has_shares or not metric.needs_probabilities)
        ]
        self.scores = score_one([*built_in, *own], answers)
        self.own_metrics = tuple(metric.name for metric in own)
        self.outcome = answers.outcome.name
        self.n_rows = len(answers)
        self.weighted = answers.weights is not None
        self.notes = list(notes)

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
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return str(render("evaluation_text", self))


class ClassEvaluation(Evaluation):
    """A classifier's test scores, with the members of its `confusion_matrix`.

    `auc`, `pr_auc` and `brier` are None without probabilities. `auc_ci`, the 95% interval,
    and `calibration_slope` also need two classes.
    """

    def __init__(self, answers: Answers, metrics: Sequence[Metric], notes: Sequence[str]) -> None:
        super().__init__(answers, metrics, notes)
        self.confusion_matrix = matrix = tabulate(answers)
        self.table, self.overall, self.by_class = matrix.table, matrix.overall, matrix.by_class
        self.positive = matrix.positive
        self.auc, self.pr_auc, self.brier = map(self.scores.get, ("ROC", "PRAUC", "Brier"))
        self.auc_ci: tuple[float, float] | None = None
        self.calibration_slope: float | None = None
        if answers.prediction.probabilities is not None and answers.outcome.n_classes == 2:
            rows = Scored.from_answers(answers, answers.outcome.positive)
            self.auc_ci = (math.nan, math.nan)
            if rows.has_both_classes:
                self.auc_ci = estimate_auc(rows).interval(0.95, 0, 1)
            _, self.calibration_slope = calibration_line(rows)
            self.scores.setdefault("CalibrationSlope", self.calibration_slope)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the confusion matrix."""
        return self.confusion_matrix.plot(ax=ax)

    def _contents(self) -> dict[str, Any]:
        by_class = self.by_class if self.by_class.ndim == 1 else self.by_class.T
        return {
            **super()._contents(),
            "classes": self.table.columns.tolist(),
            "positive": self.positive,
            "table": self.table.to_numpy().tolist(),
            "overall": self.overall.to_dict(),
            "by_class": by_class.to_dict(),
            "auc_ci": self.auc_ci,
        }


def evaluate_answers(
    answers: Answers, metrics: Sequence[Metric] = (), notes: Sequence[str] = ()
) -> Evaluation:
    """Every built-in score that fits one model's `answers`, and those of its own `metrics`."""
    kind = ClassEvaluation if answers.outcome.classes else Evaluation
    return kind(answers, metrics, notes)
