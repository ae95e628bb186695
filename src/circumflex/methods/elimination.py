"""Recursive feature elimination as a method, so that the one runner resamples it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.method import Method, Parameter, Params, Ranges, cross
from circumflex.core.model import FitOptions, Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import report, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.linear.lm import UnpenalisedModel
from circumflex.methods.wrapping import Wrapper
from circumflex.metrics.filters import marginal_evidence
from circumflex.metrics.permutation import own_importance, permutation_losses
from circumflex.preprocess.base import all_sources
from circumflex.resampling.drawing import inner_split

_HELD_OUT_SHARE = 0.3
# With fewer rows per column, an unpenalised fit is mostly noise, or leaves out the later columns.
_LEAST_ROWS_PER_COLUMN = 2


@storable("selected_model")
@dataclass(frozen=True, eq=False, repr=False)
class SelectedModel:
    """A `model` of the columns at `positions`, which come from the `selected` predictors."""

    model: Model
    positions: Ints
    n_features_in_: int
    selected: list[str]

    @staticmethod
    def positions_of(data: Dataset, kept: list[str]) -> Ints:
        names = set(kept)
        return np.flatnonzero([names.issuperset(column.sources) for column in data.columns])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.model.predict_dataset(data.select(self.positions))

    def importance(self) -> Floats | None:
        own = self.model.importance()
        if own is None or len(own) != len(self.positions):
            return None
        return np.bincount(self.positions, own, self.n_features_in_).astype(np.float64)

    @property
    def importance_is_held_out(self) -> bool:
        return getattr(self.model, "importance_is_held_out", False)

    def used_columns(self) -> Ints:
        return self.positions

    def verdict(self) -> str:
        return f"Kept {count(len(self.selected), 'predictor')}: {listing(self.selected, 12)}."

    def check_state(self) -> None:
        width = getattr(self.model, "n_features_in_", len(self.positions))
        require(self.positions.shape == (width,), "the selected columns")

    def __repr__(self) -> str:
        return f"{self.verdict()}\n\n{getattr(self.model, 'estimator', self.model)}"


class Selecting(Wrapper):
    """A method that fits its `inner` one to some of the user's predictors."""

    def kept_in(self, params: Params, report: Params) -> list[str]:
        """The predictors that a candidate kept, from what a resample's fit reported."""
        raise NotImplementedError

    def check(self, data: Dataset, params: Params) -> None:
        if any(column.blended for column in data.columns):
            raise CircumflexError(
                f"{self.name.partition('(')[0]} drops whole predictors, and a step such as 'pca' "
                "mixes them. Leave it out."
            )
        super().check(data, params)

    def fitted_to(
        self, data: Dataset, kept: list[str], params: Params, options: FitOptions
    ) -> SelectedModel:
        positions = SelectedModel.positions_of(data, kept)
        model = self.inner.fit(data.select(positions), params, options)
        return SelectedModel(model, positions, data.n_columns, kept)


@storable("elimination_method")
class Elimination(Selecting):
    """Goes down through the `sizes`, and ranks the predictors anew at each."""

    def __init__(self, inner: Method, sizes: Sequence[int]) -> None:
        super().__init__(inner)
        self.sizes, self.shared = sorted(set(sizes), reverse=True), ("size",)
        self.name = f"rfe({inner.name})"
        self.label = f"Recursive feature elimination: {inner.label or inner.name}"

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("size", self.sizes[0], "Number of predictors", int, low=1),)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(size=self.sizes)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"size": list(self.sizes)}

    def kept_in(self, params: Params, report: Params) -> list[str]:
        return list(report["kept"].get(str(params["size"]), ()))

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return next(self._models(data, params, [params["size"]], options))[1]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        sizes = [params["size"] for params in candidates]
        models = self._models(train, candidates[0], sizes, options)
        answers, kept = {}, {}
        for size, model in models:
            answers[size], kept[str(size)] = model.predict_dataset(test), model.selected
        report(kept=kept)
        return Prediction.stack([answers[size] for size in sizes])

    def _models(
        self, data: Dataset, params: Params, wanted: Sequence[int], options: FitOptions
    ) -> Iterator[tuple[int, SelectedModel]]:
        own, kept = self.inner_params(params), list(all_sources(data.columns))
        model = self.fitted_to(data, kept, own, options)
        for size in sorted({*self.sizes, *wanted}, reverse=True):
            if size < len(kept):
                stop_if_cancelled()
                kept = self._ranked(model, data, own, options)[:size]
                model = self.fitted_to(data, kept, own, options)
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
            importance = marginal_evidence(own)
        else:
            importance = own_importance(model.model, own.columns) or self._losses(
                own, params, options
            )
        return sorted(model.selected, key=lambda name: -importance.get(name, 0.0))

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
    unpenalised = any(isinstance(m, UnpenalisedModel) for m in getattr(model, "members", [model]))
    return unpenalised and len(data.distinct()[0]) < _LEAST_ROWS_PER_COLUMN * data.n_columns
