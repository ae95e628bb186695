"""Several models on the same resamples: what `compare` and `resamples` return."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.scores import corrected_scores
from circumflex.core.arrays import Floats
from circumflex.core.display import plain, render
from circumflex.core.errors import CircumflexError, control_of, keyword, match_name
from circumflex.core.files import PathLike
from circumflex.core.notes import spell_params
from circumflex.metrics.built_in import built_in_name, metric_title
from circumflex.metrics.inference import corrected_test, holm, read_level
from circumflex.results.page import Page
from circumflex.results.trained import TrainedModel, record_of, trained_model

SIGNIFICANCE = 0.05
CHOICE = "the choice of method and its tuning"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several methods on the same resamples.

    Attributes:
        fits: Each trained model by its label, the best first.
        failures: The cause for each method that could not be trained.
        untried: The methods that the time limit left without a complete candidate.
    """

    fits: dict[str, TrainedModel]
    failures: dict[str, str]
    untried: tuple[str, ...] = ()

    @property
    def best_label(self) -> str:
        return next(iter(self.fits))

    @property
    def leader(self) -> TrainedModel:
        """The best fit as `train` would have returned it."""
        return self.fits[self.best_label]

    @cached_property
    def best(self) -> TrainedModel:
        """The best fit. Its corrected score allows for the choice of method too."""
        if len(self.fits) == 1:
            return self.leader
        leader, *_ = records = [record_of(fit) for fit in self.fits.values()]
        corrected = corrected_scores([record.candidates_scored for record in records])
        estimates = replace(leader.estimates, corrected=corrected, choice=CHOICE)
        return trained_model(replace(leader, estimates=estimates))

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row per method, the best first, with the `null` baseline and then any failures.

        `p_value` is of the corrected t-test against the best, after Holm's adjustment, and
        `near_best` marks the methods that it cannot tell from the best.
        """
        leader, metric = self.leader, self.leader.metric
        rows = {label: _row(fit) for label, fit in self.fits.items()}
        scores = {label: fit.resample[metric].to_numpy() for label, fit in self.fits.items()}
        for name, each in record_of(leader).baselines_by_resample().items():
            if name not in {*rows, *self.failures, *self.untried}:
                scores[name], means = each[:, 0], leader.baselines.loc[name]
                rows[name] = {"method": name, **means, f"{metric}SD": pd.Series(each[:, 0]).std()}
        table = pd.DataFrame.from_dict(rows, orient="index").assign(p_value=self._p_values(scores))
        table["near_best"] = (table["p_value"] >= SIGNIFICANCE) | (table.index == self.best_label)
        oriented = record_of(leader).board.metrics[0].oriented
        table = table.sort_values(metric, key=lambda means: -oriented(means), kind="stable")
        table = table.reindex([*table.index, *self.untried, *self.failures])
        table["failure"] = pd.Series(self.failures, dtype=object)
        table["near_best"] = table["near_best"].eq(True)
        table["method"] = table["method"].fillna(table.index.to_series())
        words = ["preprocess", "best_tune", "failure"]
        order = ["method", *leader.performance, f"{metric}SD", "p_value", "near_best", "seconds"]
        return table.fillna(dict.fromkeys(words, ""))[order + words].rename_axis("model")

    def with_best(self, best: TrainedModel) -> Comparison:
        """The same comparison, with a copy of `best` that is adjusted, as by a threshold."""
        changed = replace(self)
        vars(changed)["best"] = best
        return changed

    def corrected_performance(self) -> dict[str, float]:
        """The best score, without the optimism of choosing the method and tuning it."""
        return self.best.corrected_performance()

    def resamples(self) -> Resampled:
        """The methods' scores in each resample."""
        return resamples(self.fits)

    def plot(self, kind: str = "box", metric: str | None = None, *, ax: Any = None) -> Any:
        """As `resamples(...).plot()`."""
        return self.resamples().plot(kind, metric, ax=ax)

    def report(self, path: PathLike | None = None, *, show_rows: bool = False) -> Page | None:
        """One HTML page, with the ties, the leaderboard and the best model. See a model's `report`.

        >>> import circumflex as cx
        >>> cx.compare("mpg ~ wt", cx.load_dataset("mtcars"), ["lm", "knn"]).report().title
        'A comparison of 2 methods for predicting mpg'
        """
        page: Page | None = render("comparison_report", self, path, show_rows)
        return page

    def to_dict(self) -> dict[str, Any]:
        """The leaderboard, and the best model's members, as plain values for JSON."""
        board = plain(self.leaderboard.reset_index().to_dict("records"))
        return {"leaderboard": board, "best": self.best_label, **self.best.to_dict()}

    def _p_values(self, scores: dict[str, Floats]) -> Floats:
        best, *others = scores.values()
        if len(best) < 2:
            return np.full(len(scores), np.nan)
        ratio = record_of(self.leader).held_out_ratio()
        assert ratio is not None
        tests = [corrected_test(best, other, ratio).p_value for other in others]
        return np.append(np.nan, holm(np.array(tests)))

    def __repr__(self) -> str:
        return str(render("comparison_text", self))

    def _repr_html_(self) -> str:
        return str(render("comparison_fragment", self))


def _row(fit: TrainedModel) -> dict[str, Any]:
    record = record_of(fit)
    return {
        "method": fit.method,
        **fit.performance,
        f"{fit.metric}SD": record.board.deviations[record.board.chosen, 0],
        "seconds": record.facts.seconds,
        "preprocess": ", ".join(record.kept_history().pipeline.chain.names),
        "best_tune": spell_params(fit.best_tune),
    }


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
        name = self.metric_named(metric)
        table, level = self.scores[name], read_level(level)
        is_paired = match_name("test", test, ("corrected", "paired")) == "paired"
        ratio = 0 if is_paired else self.ratio
        rows = []
        for first, second in combinations(table.columns, 2):
            found = corrected_test(table[first].to_numpy(), table[second].to_numpy(), ratio)
            rows.append((first, second, found.value, *found.interval(level), found.p_value))
        pairs = pd.DataFrame(rows, columns=["first", "second", "difference", "lower", "upper", "p"])
        raw = pairs.pop("p").to_numpy()
        adjusted = match_name("adjustment", adjust, ("holm", "none")) == "holm"
        pairs = pairs.assign(p_value=holm(raw) if adjusted else raw, p_unadjusted=raw)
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
    first = record_of(next(iter(named.values())))
    if (ratio := first.held_out_ratio()) is None:
        raise CircumflexError(
            "These models have one score each, from a single or pooled resample, so they have no "
            f"spread to compare. Train them with {control_of('cv')} or another of many resamples."
        )
    tables = {name: fit.resample.set_index("Resample") for name, fit in named.items()}
    shared = [m for m in first.board.metrics if all(m.name in each for each in tables.values())]
    if not shared:
        raise CircumflexError(
            f"These models share no metric. Train them with the same {keyword('metric')}."
        )
    index = first.board.resample_names
    scores = {
        metric.name: pd.DataFrame({k: np.array(t[metric.name]) for k, t in tables.items()}, index)
        for metric in shared
    }
    maximize = {metric.name: metric.maximize for metric in shared}
    return Resampled(scores, maximize, ratio, first.schema.outcome.positive_label)


def alike_fits(given: Any, caller: str) -> dict[str, TrainedModel]:
    """Two or more named fits, from a dict, a list or a comparison, once shown to be alike."""
    named = by_label(given)
    if len(named) < 2 or not all(isinstance(fit, TrainedModel) for fit in named.values()):
        raise CircumflexError(
            f"{caller} takes two or more trained models: {caller}({{'a': first, 'b': second}})."
        )
    (first_name, first), *others = named.items()
    for name, fit in others:
        if difference := _difference(first, fit, caller):
            raise CircumflexError(
                f"'{first_name}' and '{name}' have different {difference}, so they cannot be set "
                "side by side. Train both with the same data, control, seed, weights and positive "
                "class, or use compare()."
            )
    return named


def by_label(given: Any) -> dict[str, Any]:
    """The models of a comparison, a dict or a list. Empty for anything else."""
    if isinstance(given, Comparison):
        return given.fits
    if isinstance(given, Mapping):
        return {str(label): each for label, each in given.items()}
    fits = list(given) if isinstance(given, Iterable) else []
    methods = (each.method if isinstance(each, TrainedModel) else "" for each in fits)
    return dict(zip(distinct_labels(methods), fits, strict=True))


def distinct_labels(names: Iterable[str]) -> list[str]:
    """`knn`, `knn 2`, and so on where a name repeats."""
    seen, labels = Counter[str](), []
    for name in names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return labels


def _difference(first: TrainedModel, second: TrainedModel, caller: str) -> str:
    one, other = (
        record_of(fit).resampled_history(f"{caller}()").experiment for fit in (first, second)
    )
    outcomes = one.data.outcome, other.data.outcome
    same = {
        "outcomes": outcomes[0].classes == outcomes[1].classes
        and np.array_equal(one.data.y, other.data.y),
        "times to predict at": outcomes[0].places == outcomes[1].places,
        "positive classes": first.positive == second.positive,
        "weights": np.array_equal(one.data.weights_or_ones, other.data.weights_or_ones),
        "resamples": one.pooled == other.pooled
        and one.resamples.fingerprint == other.resamples.fingerprint,
    }
    return next((what for what, is_same in same.items() if not is_same), "")
