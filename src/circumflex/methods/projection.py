"""The method `pls`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.pls import Components, PlsClassifier, PlsRegressor


class Pls(Method):
    """Partial least squares: regression on a few components that are chosen to predict.

    Predictors are centred and not scaled, so scale those whose units differ. The default grid is
    `n_comp` = 1, 2, 3 and so on, below the number of columns, and one fit serves them all. Classes
    are fitted as indicators. Their probabilities are a softmax, as in caret: they rank well, but
    stay near one half. Importance is the size of the standardised coefficients.
    """

    name, label = "pls", "Partial least squares"
    parameters = (Parameter("n_comp", 1, "Number of components", int, low=1),)
    shared = ("n_comp",)
    needs_scaling = additive = True

    def build(self, params: Params, task: Task) -> Any:
        return (PlsRegressor if task == "regression" else PlsClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(n_comp=range(1, max(min(data.n_columns - 1, length), 1) + 1))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"n_comp": Range(1, min(data.x.shape))}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["n_comp"],)

    def check(self, data: Dataset, params: Params) -> None:
        if params["n_comp"] > data.n_columns:
            raise CircumflexError(
                f"n_comp is {params['n_comp']}, but the model has "
                f"{count(data.n_columns, 'column')}. Choose at most {data.n_columns}."
            )

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        sizes = [params["n_comp"] for params in candidates]
        return Components(train, max(sizes)).predict_each(test, sizes)
