"""A model's scores on new rows, each with its interval."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats, Ints, dense_ranks
from circumflex.core.display import plain, render
from circumflex.core.errors import CircumflexError, listing, unknown, worded
from circumflex.core.limits import MAX_SUBGROUPS
from circumflex.metrics.auc import estimate_auc
from circumflex.metrics.built_in import BUILT_IN, built_in_name, estimate_slope, fold_metric
from circumflex.metrics.calibration import freedom_of
from circumflex.metrics.confusion import tabulate
from circumflex.metrics.inference import LEVEL, Estimate, effective_rows, exact_interval
from circumflex.metrics.metric import Metric, named_metric, score_one, score_reweighted
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows, groups_of

if TYPE_CHECKING:
    from circumflex.metrics.paired import PairedScores

_MOST_AS_LABELS = 20

_MOST_DRAWS, _FEWEST_DRAWS = 1000, 200
_CELLS = 2_000_000
#: Past this many rows, a sample of them gives the spread, which is then scaled down.
_MOST_ROWS = 20_000
_NUDGE = 1e-5


class Evaluation(Mapping[str, float]):
    """Test scores, read by any spelling of a metric's name: `evaluation["RMSE"]`.

    `own_metrics` names the scores that come from a user's functions or costs. `subgroups` holds
    the evaluation of each value of the column `by`, where one was given. `baselines` holds that of
    the column that was given as `baseline` in training, under its name. `against` holds the
    paired differences from another model, where one was given. `main_scores` names those that
    the model was trained with, and those of its costs.
    """

    def __init__(
        self, predictions: PredictedRows, metrics: Sequence[Metric], notes: Sequence[str]
    ) -> None:
        self.predictions, self._metrics = predictions, suited_metrics(predictions, metrics)
        self.scores = score_one(self._metrics, predictions)
        self.scores |= self._by_facet(score_one)
        self.own_metrics = tuple(metric.name for metric in self._metrics if not metric.built_in)
        self.main_scores = tuple(metric.name for metric in metrics if metric.name in self.scores)
        self.outcome = predictions.outcome.name
        self.n_rows = len(predictions)
        self.weighted = predictions.weights is not None
        remarks = [*predictions.outcome.scoring_notes(predictions.observed), *notes]
        self.remarks = list(map(worded, remarks))
        #: What a reader must know before the scores.
        self.cautions: list[str] = []
        self.by: str | None = None
        self.subgroups: dict[Any, Evaluation] = {}
        #: The places of each subgroup's rows among the `predictions`.
        self.members: dict[Any, Ints] = {}
        self.baselines: dict[str, Evaluation] = {}
        self.against: PairedScores | None = None

    @property
    def notes(self) -> list[str]:
        """All that it has to say beside the scores, such as which rows got no prediction."""
        return [*self.cautions, *self.remarks]

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each score's 95% interval, which allows for groups."""
        found = score_intervals(
            self._metrics, self.predictions, self.scores, LEVEL
        ) | self._by_facet(
            lambda metrics, part: score_intervals(metrics, part, score_one(metrics, part), LEVEL)
        )
        return {name: (float(low), float(high)) for name, (low, high) in found.items()}

    def _by_facet(self, measure: Callable[[list[Metric], PredictedRows], Any]) -> dict[str, Any]:
        outcome = self.predictions.outcome
        found: dict[str, Any] = {}
        metrics = [metric for metric in self._metrics if metric.name in outcome.side_metrics]
        for words, facet in outcome.facets().items():
            measured = measure(metrics, replace(self.predictions, outcome=facet))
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
        self.members = subgroup_members(banded(values), self.by)
        for label, members in self.members.items():
            rows = self.predictions.take(members)
            rows = replace(rows, groups=groups_of(self.predictions.groups, members))
            self.subgroups[label] = evaluate_predictions(rows, self._metrics)
            self.subgroups[label].baselines = {
                name: evaluate_predictions(each.predictions.take(members), self._metrics)
                for name, each in self.baselines.items()
            }
            if self.against is not None:
                self.subgroups[label].against = self.against.take(members)
        if flat := [
            k for k, each in self.subgroups.items() if not np.ptp(each.predictions.observed)
        ]:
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
        if self.against is not None:
            contents["against"] = self.against.contents()
        parts = {label: each._contents() for label, each in self.subgroups.items()}
        return contents if self.by is None else contents | {"by": self.by, "subgroups": parts}

    def __repr__(self) -> str:
        return str(render("evaluation_text", self))


class ClassEvaluation(Evaluation):
    """A classifier's test scores, with its `confusion_matrix`, which prints caret's statistics.

    `auc`, `pr_auc` and `brier` are None without probabilities. `auc_ci`, the 95% interval,
    and `calibration_slope` also need two classes.
    """

    def __init__(
        self, predictions: PredictedRows, metrics: Sequence[Metric], notes: Sequence[str]
    ) -> None:
        super().__init__(predictions, metrics, notes)
        self.confusion_matrix = matrix = tabulate(predictions)
        self.overall, self.by_class = matrix.overall, matrix.by_class
        self.positive = matrix.positive
        self.auc, self.pr_auc, self.brier = map(self.scores.get, ("ROC", "PRAUC", "Brier"))
        self.calibration_slope = self.scores.get("CalibrationSlope")
        if predictions.groups is not None:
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


def evaluate_predictions(
    predictions: PredictedRows, metrics: Sequence[Metric] = (), notes: Sequence[str] = ()
) -> Evaluation:
    """Every built-in score that suits one model's `predictions`, and those of its own `metrics`."""
    kind = ClassEvaluation if predictions.outcome.classes else Evaluation
    return kind(predictions, metrics, notes)


def suited_metrics(predictions: PredictedRows, metrics: Sequence[Metric]) -> list[Metric]:
    """The built-in metrics that can score these predictions, and the user's own among `metrics`."""
    outcome, asked = predictions.outcome, {metric.name for metric in metrics}
    names = [name for name, each in BUILT_IN.items() if each.suits(outcome)]
    names = [n for n in names if n in asked or outcome.kind not in BUILT_IN[n].unusual_for]
    every = [named_metric(n) for n in names if n != "MASE" or predictions.series is not None]
    every += [metric for metric in metrics if metric.can_score and not metric.built_in]
    has_outputs = predictions.prediction.has_outputs
    return [metric for metric in every if has_outputs or not metric.needs_probabilities]


def score_intervals(
    metrics: Sequence[Metric], predictions: PredictedRows, scores: dict[str, float], level: float
) -> dict[str, tuple[float, float]]:
    """Each metric's own interval where it has one, and otherwise a bootstrap's percentiles.

    The bootstrap draws groups whole.
    """
    intervals = _in_closed_form(predictions, scores, level)
    if others := [metric for metric in metrics if metric.name not in intervals]:
        intervals |= _by_bootstrap(others, predictions, scores, level)
    return {metric.name: intervals[metric.name] for metric in metrics}


def difference_intervals(
    metrics: Sequence[Metric], predictions: PredictedRows, rival: PredictedRows, level: float
) -> dict[str, tuple[float, float]]:
    """Of one model's scores less a rival's on the same rows, which are drawn alike for both."""
    return _by_bootstrap(metrics, predictions, _scores(metrics, predictions, rival), level, rival)


def jackknife_estimate(metric: Metric, predictions: PredictedRows) -> Estimate:
    """A built-in score, with the infinitesimal jackknife's error, as R's survival has it.

    Each row or group is given a little more weight in turn. Many are dealt into fewer sets.
    """
    groups = predictions.groups
    units = np.arange(len(predictions)) if groups is None else dense_ranks(groups)
    n_units = int(units.max()) + 1
    n_sets = min(n_units, int(np.clip(_CELLS // len(predictions), _FEWEST_DRAWS, _MOST_DRAWS)))
    sets = (np.random.default_rng(0).permutation(n_units) % n_sets)[units]
    copies = 1 + _NUDGE * np.eye(n_sets + 1, n_sets)
    *nudged, score = score_reweighted(metric, predictions.stacked(), copies, sets)[:, 0].tolist()
    pulls = np.round((np.array(nudged) - score) / _NUDGE, 8)
    variance = pulls @ pulls * (1 if groups is None else n_units / max(n_units - 1, 1))
    return Estimate(score, math.sqrt(variance), freedom_of(groups))


def subgroup_members(values: pd.Series, name: str) -> dict[Any, Ints]:
    """The places of the rows that have each value. Those that have none come last."""
    codes, labels = pd.factorize(values, sort=True)
    if len(labels) > MAX_SUBGROUPS:
        raise CircumflexError(
            f"'{name}' makes {len(labels):,} subgroups, and the limit is {MAX_SUBGROUPS:,}. "
            "Pool its rare values, or choose another column."
        )
    return {
        "missing" if code < 0 else labels[code]: np.flatnonzero(codes == code)
        for code in sorted(set(codes.tolist()), key=lambda code: (code < 0, code))
    }


def banded(values: pd.Series) -> pd.Series:
    """A number or a date with many values is cut into quartiles."""
    if values.dtype.kind not in "iufM" or values.nunique() <= _MOST_AS_LABELS:
        return values
    bands = pd.qcut(values, 4, duplicates="drop")
    ends = values.groupby(bands.cat.codes.to_numpy()).agg(["min", "max"]).drop(-1, errors="ignore")

    def spell(end: Any) -> str:
        return str(end).removesuffix(" 00:00:00") if values.dtype.kind == "M" else f"{end:.12g}"

    names = [f"{spell(low)} to {spell(high)}" for low, high in ends.itertuples(index=False)]
    return bands.cat.remove_unused_categories().cat.rename_categories(names)


def _scores(
    metrics: Sequence[Metric], predictions: PredictedRows, rival: PredictedRows | None
) -> dict[str, float]:
    theirs = {} if rival is None else score_one(metrics, rival)
    return {
        name: own - theirs.get(name, 0) for name, own in score_one(metrics, predictions).items()
    }


def _in_closed_form(
    predictions: PredictedRows, scores: dict[str, float], level: float
) -> dict[str, tuple[float, float]]:
    outcome, found = predictions.outcome, {}
    if "CalibrationSlope" in scores:
        found["CalibrationSlope"] = estimate_slope(predictions).interval(level)
    if outcome.n_classes == 2 and predictions.prediction.probabilities is not None:
        rows = ScoredRows.from_predictions(predictions, outcome.positive)
        if rows.has_both_classes:
            found["ROC"] = estimate_auc(rows).interval(level, 0, 1)
    if not outcome.classes or predictions.groups is not None:
        return found
    among = {"Accuracy": np.ones(len(predictions), dtype=bool)}
    if outcome.n_classes == 2:
        events, flagged = (
            a == outcome.positive for a in (predictions.observed, predictions.prediction.values)
        )
        among |= {"Sens": events, "Recall": events, "Spec": ~events, "Precision": flagged}
    for name, counted in among.items():
        if (weights := predictions.weights_or_ones[counted]).any():
            n_rows = effective_rows(weights)
            low, high = exact_interval(min(scores[name], 1) * n_rows, n_rows, level)
            found[name] = float(low), float(high)
    return found


def _by_bootstrap(
    metrics: Sequence[Metric],
    predictions: PredictedRows,
    scores: dict[str, float],
    level: float,
    rival: PredictedRows | None = None,
) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(0)
    units = (
        np.arange(len(predictions))
        if predictions.groups is None
        else dense_ranks(predictions.groups)
    )
    n_units = n_kept = int(units.max()) + 1
    centres = scores
    if len(predictions) > _MOST_ROWS and n_units > _MOST_DRAWS:
        n_kept = max(_MOST_DRAWS, n_units * _MOST_ROWS // len(predictions))
        kept = np.flatnonzero(rng.permutation(n_units)[units] < n_kept)
        predictions, units = predictions.take(kept), dense_ranks(units[kept])
        rival = None if rival is None else rival.take(kept)
        centres = _scores(metrics, predictions, rival)
    n_draws = int(np.clip(_CELLS // len(predictions), _FEWEST_DRAWS, _MOST_DRAWS))
    # How often each bootstrap sample holds each of them.
    copies = rng.multinomial(n_kept, np.full(n_kept, 1 / n_kept), n_draws)
    shrink, intervals = math.sqrt(n_kept / n_units), {}
    for metric in metrics:
        draws = score_reweighted(metric, predictions.stacked(), copies, units)[:, 0]
        if rival is not None:
            draws -= score_reweighted(metric, rival.stacked(), copies, units)[:, 0]
        ends = _percentiles(draws[np.isfinite(draws)], level, n_kept)
        low, high = scores[metric.name] + shrink * (ends - centres[metric.name])
        intervals[metric.name] = low, high
    return intervals


def _percentiles(draws: Floats, level: float, n_units: int) -> Floats:
    """Widened for few units, as a t interval is (Hesterberg 2015)."""
    if n_units < 2 or not len(draws):
        return np.full(2, np.nan)
    tail = scipy.special.ndtr(
        math.sqrt(n_units / (n_units - 1)) * scipy.special.stdtrit(n_units - 1, (1 - level) / 2)
    )
    return np.asarray(np.quantile(draws, [tail, 1 - tail]))
