"""What our own methods share: each takes its parameters and its estimator from a learner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params, Ranges
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import Task
from circumflex.core.pooling import AveragedModel, with_options
from circumflex.learners.base import Learner

if TYPE_CHECKING:
    from circumflex.learners.linear.model import LinearModel


class LearnerMethod(Method):
    """A method that names its `learners`: one for each task, with the last for any other task.

    Its `parameters` are those of the first, unless it lists them itself.
    """

    learners: ClassVar[Sequence[type[Learner]]] = ()
    #: The library that does the fitting, where our own kernels do not.
    package: str = ""
    #: Its `ranges`, where they do not depend on the data.
    search_space: ClassVar[Ranges] = {}
    #: The parameters by which candidates are sorted, simplest first. A minus reverses one's order.
    simplest_by: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "learners" in vars(cls) and "parameters" not in vars(cls):
            cls.parameters = cls.learners[0].parameters()

    def build(self, params: Params, task: Task) -> Any:
        learner = next((each for each in self.learners if each.task == task), self.learners[-1])
        return learner(**params)

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        """Each candidate's model, with enough to be `averaged`.

        A method with coefficients needs this where its predictions are not linear in them.
        """
        return ()

    def fit_pooled(self, tables: Sequence[Dataset], params: Params, options: FitOptions) -> Model:
        models = self.fit_each(tables, params, options)
        return models[0].pooled(models, tables) or AveragedModel(models)

    def predict_pooled(
        self,
        tables: Sequence[Dataset],
        test: Dataset,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        fits = [
            self.estimates(each, candidates, own) for each, own in with_options(tables, options)
        ]
        if not fits[0]:
            return super().predict_pooled(tables, test, candidates, options)
        models = (each[0].averaged(each, tables) for each in zip(*fits, strict=True))
        return Prediction.stack([model.predict_dataset(test) for model in models])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return dict(self.search_space)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        """A choice counts as its place among the choices, and None as 0."""
        choices = {each.name: each.choices for each in self.parameters}
        params, key = self.complete(params), []
        for order in self.simplest_by:
            name = order.removeprefix("-")
            value = params[name] or 0
            if value in choices[name]:
                value = choices[name].index(value)
            key.append(-value if order.startswith("-") else value)
        return tuple(key)


def small_penalties(length: int) -> list[float]:
    """caret's grid of `length` penalties: 0, and then values from 0.1 down to 0.0001."""
    return [0.0, *(10.0**power for power in np.linspace(-1, -4, length - 1).tolist())]
