"""The methods that are only for a time to an event."""

from __future__ import annotations

from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import Parameter, Params, Ranges, cross
from circumflex.core.outcome import Task
from circumflex.learners.survival.accelerated import (
    DISTRIBUTIONS,
    AcceleratedRegression,
    require_positive_times,
)
from circumflex.learners.survival.cox import CoxRegression
from circumflex.methods.linear import Unpenalised
from circumflex.outcomes.survival import SURVIVAL


class Coxph(Unpenalised):
    """Cox's proportional hazards model, with Efron's rule for ties, as in R's survival.

    There is nothing to tune. Coefficients are log hazard ratios, and curves are those of R's
    `survfit`. Standard errors are robust with `groups` or weights. With `groups`, tests have one
    degree of freedom less than there are groups. Aliased columns are treated as in `lm`.
    Importance is the size of the ordinary z statistic.
    """

    name, label = "coxph", "Cox regression"
    tasks = SURVIVAL
    optional_intercept = sparse = False

    def build(self, params: Params, task: Task) -> CoxRegression:
        return CoxRegression()


class Survreg(Unpenalised):
    """Weibull or log-normal regression of a time to an event, as in R's survival.

    The default grid tries both. Coefficients add to the log of the time, so their exponentials are
    time ratios, and no time may be 0. Standard errors are robust with `groups`. Otherwise it is as
    `coxph`.
    """

    name, label = "survreg", "Parametric survival regression"
    tasks = SURVIVAL
    parameters = (
        Parameter("dist", "weibull", "The time's distribution", str, choices=tuple(DISTRIBUTIONS)),
    )
    optional_intercept = sparse = False

    def build(self, params: Params, task: Task) -> AcceleratedRegression:
        return AcceleratedRegression(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(dist=list(DISTRIBUTIONS)[:length])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"dist": list(DISTRIBUTIONS)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (list(DISTRIBUTIONS).index(params["dist"]),)

    def check(self, data: Dataset, params: Params) -> None:
        require_positive_times(data)
