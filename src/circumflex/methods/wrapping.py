"""A method that is built around another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Ranges
from circumflex.core.outcome import OutcomeKind

_ABILITIES = (
    "tasks shared probabilities likeliest_class_wins weights missing_values categories offset "
    "optional_intercept needs_scaling max_predictors additive own_columns"
)


class Wrapper(Method):
    """It has the abilities, parameters and grids of its `inner` method, and some of its own."""

    def __init__(self, inner: Method) -> None:
        self.inner = inner
        vars(self).update({name: getattr(inner, name) for name in _ABILITIES.split()})

    def own_parameters(self) -> tuple[Parameter, ...]:
        raise NotImplementedError

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return (*self.inner.parameters, *self.own_parameters())

    def inner_params(self, params: Params) -> Params:
        own = {parameter.name for parameter in self.own_parameters()}
        return self.inner.complete({k: v for k, v in params.items() if k not in own})

    def complete(self, params: Params) -> Params:
        own = {each.name: params.get(each.name, each.default) for each in self.own_parameters()}
        return self.inner_params(params) | own

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return self.inner.default_grid(data, length, self._inner_part(fixed))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return self.inner.ranges(data, self._inner_part(fixed))

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return self.inner.random_grid(data, length, self._inner_part(fixed), rng)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        own = (params[parameter.name] for parameter in self.own_parameters())
        return (*own, *self.inner.complexity(self.inner_params(params)))

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        return self.inner.tasks_with(self._inner_part(fixed))

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        return self.inner.implied_params(design, self.inner_params(params))

    def check(self, data: Dataset, params: Params) -> None:
        self.inner.check(data, self.inner_params(params))

    def _inner_part(self, fixed: Params) -> Params:
        return {name: value for name, value in self.inner_params(fixed).items() if name in fixed}
