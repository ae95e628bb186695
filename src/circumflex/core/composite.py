"""Methods that are made of other methods."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.outcome import OutcomeKind, serving


def _if_all(ability: str) -> Any:
    return property(lambda self: all(getattr(part, ability) for part in self.parts))


class Composite(Method):
    """A method that fits its `parts`, and so can do what all of them can."""

    probabilities = _if_all("probabilities")
    likeliest_class_wins = _if_all("likeliest_class_wins")
    weights = _if_all("weights")
    missing_values = _if_all("missing_values")
    categories = _if_all("categories")
    own_columns = _if_all("own_columns")
    additive = _if_all("additive")
    offset = _if_all("offset")
    strata = _if_all("strata")
    monotone = _if_all("monotone")
    optional_intercept = _if_all("optional_intercept")

    @property
    def parts(self) -> Sequence[Method]:
        raise NotImplementedError

    def with_parts(self, change: Callable[[Method], Method]) -> Self:
        """A copy in which each of the parts is changed."""
        raise NotImplementedError

    @property
    def tasks(self) -> tuple[OutcomeKind, ...]:  # type: ignore[override]
        by_part = [part.tasks for part in self.parts]
        named = dict.fromkeys(kind for own in by_part for kind in own)
        return tuple(k for k in named if all(set(serving(k)) & set(own) for own in by_part))

    @property
    def needs_scaling(self) -> bool:  # type: ignore[override]
        return any(part.needs_scaling for part in self.parts)

    @property
    def max_predictors(self) -> int | None:  # type: ignore[override]
        return min(filter(None, (part.max_predictors for part in self.parts)), default=None)


class Wrapper(Composite):
    """A method around one `inner` method, whose parameters it has beside some of its own.

    It does not take over that method's grid.
    """

    inner: Method

    @property
    def parts(self) -> Sequence[Method]:
        return (self.inner,)

    def with_parts(self, change: Callable[[Method], Method]) -> Self:
        changed = copy.copy(self)
        vars(changed)["inner"] = change(self.inner)
        return changed

    def own_parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.inner.label

    @property
    def shared(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inner.shared

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return (*self.inner.parameters, *self.own_parameters())

    def inner_params(self, params: Params) -> Params:
        own = {parameter.name for parameter in self.own_parameters()}
        return self.inner.complete({k: v for k, v in params.items() if k not in own})

    def complete(self, params: Params) -> Params:
        own = {each.name: params.get(each.name, each.default) for each in self.own_parameters()}
        return self.inner_params(params) | own

    def complexity(self, params: Params) -> tuple[Any, ...]:
        own = (params[parameter.name] for parameter in self.own_parameters())
        return (*own, *self.inner.complexity(self.inner_params(params)))

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        return self.inner.tasks_with(self.inner_fixed(fixed))

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        return self.inner.implied_params(design, self.inner_params(params))

    def check(self, data: Dataset, params: Params) -> None:
        self.inner.check(data, self.inner_params(params))

    def inner_fixed(self, fixed: Params) -> Params:
        """Those of the user's `fixed` values that are the inner method's."""
        return {name: value for name, value in self.inner_params(fixed).items() if name in fixed}
