"""Methods that choose among the user's predictors, and fit another method to those that they keep.

The choice is a part of the fit, so every resample makes its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.composite import Wrapper
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.running import collect_report, note, report, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.core.step import all_sources
from circumflex.learners.linear.lm import UnpenalisedModel
from circumflex.metrics.importance import marginal_evidence, own_importance, permutation_losses
from circumflex.resampling.drawing import inner_split

SIZE = Parameter("size", 1, "Number of predictors", int, low=1)
P_VALUE = Parameter("p_value", 0.05, "Largest p-value that passes", float, above=0, high=1)
P_ADJUSTMENTS = ("none", "bonferroni", "fdr")

_HELD_OUT_SHARE = 0.3
# With fewer rows per column, an unpenalised fit is mostly noise, or leaves out the later columns.
_LEAST_ROWS_PER_COLUMN = 2


@storable("selected_model")
@dataclass(frozen=True, eq=False, repr=False)
class SelectedModel(Model):
    """A `model` of the columns at `positions`, which come from the `selected` predictors."""

    model: Model
    positions: Ints
    n_features_in_: int
    selected: list[str]

    @staticmethod
    def positions_of(data: Dataset, kept: Sequence[str]) -> Ints:
        names = set(kept)
        return np.flatnonzero([names.issuperset(column.sources) for column in data.columns])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.model.predict_dataset(data.select(self.positions))

    def express(self, row: Row) -> Answer:
        return self.model.express(row.select(self.positions))

    def importance(self) -> Floats | None:
        own = self.model.importance()
        if own is None or len(own) != len(self.positions):
            return None
        return np.bincount(self.positions, own, self.n_features_in_).astype(np.float64)

    @property
    def importance_is_held_out(self) -> bool:
        return self.model.importance_is_held_out

    def used_columns(self) -> Ints:
        return self.positions

    def selected_predictors(self) -> list[str]:
        return list(self.selected)

    def takes_width(self, n_columns: int) -> bool:
        return n_columns == self.n_features_in_

    def verdict(self) -> str:
        return f"Kept {count(len(self.selected), 'predictor')}: {listing(self.selected, 12)}."

    def check_state(self) -> None:
        fits = self.positions.ndim == 1 and self.model.takes_width(len(self.positions))
        require(fits, "the selected columns")

    def __repr__(self) -> str:
        return f"{self.verdict()}\n\n{self.model.for_user()}"


class Selection(Wrapper):
    """A method that fits its `inner` one to some of the user's predictors."""

    #: The function that makes it, and the heading of its printout.
    function: str = ""
    heading: str = ""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.function}({self.inner.name})"

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.heading}: {self.inner.label or self.inner.name}"

    def check(self, data: Dataset, params: Params) -> None:
        if any(column.mixed for column in data.columns):
            raise CircumflexError(
                f"{self.function} drops whole predictors, and a step such as 'pca' mixes them. "
                "Leave it out."
            )
        super().check(data, params)

    def fit_to(
        self, data: Dataset, kept: Sequence[str], params: Params, options: FitOptions
    ) -> SelectedModel:
        positions = SelectedModel.positions_of(data, kept)
        model = self.inner.fit(data.select(positions), self.inner_params(params), options)
        return SelectedModel(model, positions, data.n_columns, list(kept))

    def fit_pooled(self, tables: Sequence[Dataset], params: Params, options: FitOptions) -> Model:
        """The first table chooses, so that all have the same predictors."""
        chosen = cast(SelectedModel, self.fit(tables[0], params, options))
        narrow = [table.select(chosen.positions) for table in tables]
        model = self.inner.fit_pooled(narrow, self.inner_params(params), options)
        return replace(chosen, model=model)

    def predict_pooled(
        self,
        tables: Sequence[Dataset],
        test: Dataset,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        with collect_report() as told:
            self.predict_group(tables[0], test, candidates, options)
        kept = [tuple(times_kept([told], params)) for params in candidates]
        answers: dict[int, Prediction] = {}
        for names in dict.fromkeys(kept):
            positions = SelectedModel.positions_of(test, names)
            places = [at for at, each in enumerate(kept) if each == names]
            narrow = [table.select(positions) for table in tables]
            own = [self.inner_params(candidates[at]) for at in places]
            answer = self.inner.predict_pooled(narrow, test.select(positions), own, options)
            answers |= {at: answer[number] for number, at in enumerate(places)}
        report(kept=told["kept"])
        return Prediction.stack([answers[at] for at in range(len(candidates))])


def times_kept(reports: Iterable[Params], candidate: Params) -> Counter[str]:
    """In how many of the fits that made these `reports` a candidate kept each predictor.

    A selection reports `kept` as pairs: the parameters that decided, and the names that it kept.
    """
    return Counter(
        name
        for each in reports
        for params, names in each.get("kept", ())
        if all(candidate[key] == value for key, value in params.items())
        for name in names
    )


@storable("elimination_method")
class Elimination(Selection):
    """Goes down through the `sizes`, and ranks the predictors anew at each."""

    function, heading = "rfe", "Recursive feature elimination"
    shared = ("size",)

    def __init__(self, inner: Method, sizes: Sequence[int]) -> None:
        self.inner, self.sizes = inner, sorted(set(sizes), reverse=True)

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (replace(SIZE, default=self.sizes[0]),)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return next(self._models(data, params, [params["size"]], options))[1]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        sizes = [params["size"] for params in candidates]
        predictions, kept = {}, []
        for size, model in self._models(train, candidates[0], sizes, options):
            predictions[size] = model.predict_dataset(test)
            kept.append(({"size": size}, model.selected))
        report(kept=kept)
        return Prediction.stack([predictions[size] for size in sizes])

    def _models(
        self, data: Dataset, params: Params, wanted: Sequence[int], options: FitOptions
    ) -> Iterator[tuple[int, SelectedModel]]:
        own, kept = self.inner_params(params), list(all_sources(data.columns))
        model = self.fit_to(data, kept, params, options)
        for size in sorted({*self.sizes, *wanted}, reverse=True):
            if size < len(kept):
                stop_if_cancelled()
                kept = self._ranked(model, data, own, options)[:size]
                model = self.fit_to(data, kept, params, options)
            if size in wanted:
                yield size, model
            if size == min(wanted):
                return

    def _ranked(
        self, model: SelectedModel, data: Dataset, params: Params, options: FitOptions
    ) -> list[str]:
        """The model's predictors, the most important first."""
        own = data.select(model.positions)
        if _is_saturated(model.model, own):
            sizes = marginal_evidence(own)
        else:
            sizes = own_importance(model.model, own.columns) or self._losses(own, params, options)
        return sorted(model.selected, key=lambda name: -sizes.get(name, 0.0))

    def _losses(self, data: Dataset, params: Params, options: FitOptions) -> dict[str, float]:
        """How much worse some rows are predicted from the others, when each source is shuffled."""
        train, test = inner_split(data, _HELD_OUT_SHARE, options.seed)
        if not len(test):
            raise CircumflexError(
                "rfe ranks these predictors on held-out rows, and the training rows are all of one "
                "group or time. Give more groups or periods."
            )
        model = self.inner.fit(data.take(train), params, options)
        sources, rng = all_sources(data.columns), np.random.default_rng(options.seed)
        losses, _ = permutation_losses(model.predict_dataset, data.take(test), sources, rng)
        return dict(zip(sources, np.nan_to_num(losses).tolist(), strict=True))


def _is_saturated(model: Model, data: Dataset) -> bool:
    """Whether the model, or a member of it, has no penalty and too few rows for its columns."""
    models = model, *model.member_models().values()
    unpenalised = any(isinstance(each, UnpenalisedModel) for each in models)
    return unpenalised and len(data.distinct()[0]) < _LEAST_ROWS_PER_COLUMN * data.n_columns


@storable("filter_method")
class Filtering(Selection):
    """Keeps each predictor that is related to the outcome on its own."""

    function, heading = "sbf", "Selection by filter"

    def __init__(self, inner: Method, adjust: str) -> None:
        self.inner, self.adjust = inner, adjust

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (P_VALUE,)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return self.fit_to(data, self._passing(data, params["p_value"]), params, options)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        kept = self._passing(train, candidates[0]["p_value"])
        report(kept=[({}, kept)])
        positions = SelectedModel.positions_of(train, kept)
        own = [self.inner_params(params) for params in candidates]
        return self.inner.predict_group(
            train.select(positions), test.select(positions), own, options
        )

    def _passing(self, data: Dataset, largest: float) -> list[str]:
        """The strongest first."""
        evidence = marginal_evidence(data)
        ranked = sorted(evidence, key=lambda name: -evidence[name])
        p_values, places = np.exp([-evidence[name] for name in ranked]), np.arange(len(ranked)) + 1
        scale = {"none": 1, "bonferroni": len(ranked), "fdr": len(ranked) / places}[self.adjust]
        if not (n_kept := int(places[p_values * scale <= largest].max(initial=0))):
            note("No predictor passed the filter, so the one that came nearest was kept.")
        return ranked[: max(n_kept, 1)]


@storable("subset_method")
class Subset(Selection):
    """Keeps the predictors that its parameter `columns` names, so that a search can choose them."""

    def __init__(self, inner: Method, function: str, heading: str) -> None:
        self.inner, self.function, self.heading = inner, function, heading

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("columns", None, "The predictors to keep"),)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (len(params["columns"]),)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        report(kept=[({}, list(params["columns"]))])
        return self.fit_to(data, params["columns"], params, options)
