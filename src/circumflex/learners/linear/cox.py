"""Regression on hazards: Cox's model, for one cause or several, and Fine and Gray's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import scipy

from circumflex.core import graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import LINK, Answer, Row
from circumflex.core.layout import number, paragraphs
from circumflex.core.model import Prediction
from circumflex.core.newton import Derivatives, Optimum, newton
from circumflex.core.running import collect_notes, note
from circumflex.core.state import require, storable
from circumflex.learners.base import SurvivalLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.hazards import (
    Baseline,
    Hazards,
    StratifiedHazards,
    baseline_of,
    pooled_baseline,
)
from circumflex.learners.linear.least_squares import Whitened, offset_or_zeros, with_weight
from circumflex.learners.linear.likelihood import NewtonModel, Surface
from circumflex.outcomes.kaplan_meier import EVENT, follow_up
from circumflex.outcomes.partial_likelihood import PartialLikelihood
from circumflex.outcomes.survival import Survival

UNBOUNDED = (
    "Some coefficients have no finite estimate, as when a level has no events, or a predictor "
    "gives their order exactly. A penalty, as in 'glmnet', mends that."
)


class SurvivalRegression(SurvivalLearner, NewtonModel):
    """What Cox's regression and the parametric ones share."""

    weights_set_df = False

    n_events_: int
    null_deviance_: float

    def heading(self, size: str) -> str:
        """The first lines of the printout. `size` names the outcome, and counts rows and events."""
        raise NotImplementedError

    def summarise(self, data: Dataset) -> None:
        super().summarise(data)
        self.n_events_ = int(follow_up(data.y).event.sum())

    @property
    def log_likelihood_(self) -> float:
        return -self.deviance_ / 2

    def describe(self) -> str:
        rows, events = count(self.n_rows_, "row"), count(self.n_events_, "event")
        return paragraphs(
            self.heading(f"of {self.outcome_.name}, on {rows} with {events}"),
            self.printed_table(self.coefficient_table),
            self._printed_ratios(),
            self._printed_likelihoods()
            if self.has_likelihood and not self.is_always_robust
            else "",
            self.printed_remarks(),
            printing.remarks(self.trouble_),
        )

    def _printed_likelihoods(self) -> str:
        fit = f"Log-likelihood: {number(self.log_likelihood_)}, AIC: {number(self.aic)}"
        if self.clusters_ or self.untested_:
            return "" if self.untested_ == printing.RECALIBRATED else fit
        ratio = number(self.null_deviance_ - self.deviance_)
        return f"{fit}\nLikelihood ratio: {ratio} on {count(len(self.kept_), 'degree')} of freedom"

    def _printed_ratios(self) -> str:
        equation = self.equations()[0]
        slopes = equation.table().iloc[equation.n_constants :][["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            table = slopes.apply(np.exp).set_axis([equation.ratio, "2.5%", "97.5%"], axis=1)
        if self.untested_:
            table = table.iloc[:, :1]
        return printing.numbers_table(table) if len(table) else ""

    def _maximise(
        self, evaluate: Callable[[Floats], Derivatives], start: Floats, data: Dataset
    ) -> Optimum:
        optimum = newton(evaluate, start, float(data.weights_or_ones @ follow_up(data.y).event))
        is_unbounded = np.abs(optimum.last_step).max(initial=0) > 2e-3
        # The likelihood is concave, so it is only far out that rounding stops the steps.
        is_unbounded |= not optimum.converged
        self._keep_optimum(optimum._replace(converged=True), UNBOUNDED if is_unbounded else None)
        return optimum

    def _keep_clusters(self, data: Dataset, scores: Floats, root: Floats) -> None:
        """As in R's survival, with no correction for the number of groups."""
        super()._keep_clusters(data, scores, root)
        if found := self.clusters_:
            self.clusters_ = replace(found, mixing=found.mixing * np.sqrt(1 - 1 / found.n_groups))


class HazardRegression(SurvivalRegression):
    """A model of the partial likelihood, whose `baseline_` turns its `links` into curves."""

    baseline_: Baseline

    def prepared(self, data: Dataset) -> Dataset:
        return in_time_order(data)

    def solve(self, data: Dataset) -> tuple[Optimum, Floats, Callable[[], Floats]]:
        likelihood, offset = likelihood_of(data), offset_or_zeros(data)
        weights = likelihood.weights * likelihood.is_at_risk
        whitened = Whitened(within_strata(data, weights), weights)
        x, mixing = whitened.x, whitened.mixing[1:, 1:]
        start = np.zeros(x.shape[1])
        optimum = self._maximise(lambda point: likelihood.at(x, x @ point + offset), start, data)
        self.kept_, self.coef_ = whitened.fit.kept, mixing @ optimum.point
        self.null_deviance_ = likelihood.at(x[:, :0], offset).deviance
        link = self.link(data)
        self.baseline_ = baseline_of([likelihood.baselines(link)], data.strata)
        return optimum, mixing, lambda: likelihood.scores(x, link)

    def keep_baseline(self, data: Dataset) -> None:
        """Find the baseline that suits the present coefficients, from the training rows."""
        self.baseline_ = baseline_of(self.hazards(data), data.strata)

    def hazards(self, data: Dataset) -> list[Hazards]:
        """Those of each cause in these training rows, at the present coefficients."""
        data = self.prepared(data)
        return [likelihood_of(data).baselines(self.link(data))]

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().averaged(models, tables)
        model.baseline_ = pooled_baseline([model.hazards(table) for table in tables], tables)
        return model

    @property
    def df_complete(self) -> int:
        return self.n_events_ - self.rank

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(self.link(data), data)

    def express(self, row: Row) -> Answer:
        return row.answer(self.baseline_.express([self.express_link(row)], row))

    def surface(self, data: Dataset) -> Surface:
        data = self.prepared(data)
        likelihood, link = likelihood_of(data), self.link(data)
        x = data.x - data.x.mean(axis=0)

        def surface(change: Floats) -> tuple[float, Floats]:
            there = likelihood.at(x, link + x @ change)
            return (there.deviance - self.deviance_) / 2, -there.gradient

        return surface

    def with_log_hazard(self, time: float, intercept: float, slope: float) -> Self | None:
        if (baseline := self.baseline_.recalibrated(time, intercept, slope)) is None:
            return None
        model = self.without_tests(printing.RECALIBRATED)
        model.coef_, model.baseline_, model.clusters_ = slope * self.coef_, baseline, None
        return model

    def _in_strata(self) -> str:
        if not isinstance(self.baseline_, StratifiedHazards):
            return ""
        return f", in {count(len(self.baseline_.strata), 'stratum', 'strata')}"


@storable("cox_regression")
class CoxRegression(HazardRegression):
    """The proportional hazards model, as `coxph` in R's survival fits it.

    Under competing risks, each cause has a model of its own. Its equation is that of the event of
    interest, and `competing_` has a row of coefficients for each other cause.

    >>> model = CoxRegression().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> model.coefficients.round(2).tolist()
    [0.94]
    """

    ratio = "hazard ratio"

    competing_: Floats | None = None

    def prepared(self, data: Dataset) -> Dataset:
        return in_time_order(of_cause(data, EVENT))

    def estimate(self, data: Dataset) -> Self:
        super().estimate(data)._fit_competing(data)
        return self

    def summarise(self, data: Dataset) -> None:
        super().summarise(data)
        self._fit_competing(data)

    def deviance_with(self, fewer: Dataset) -> float:
        return super().deviance_with(of_cause(fewer, EVENT))

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = copy.copy(self)
        if others := [each.competing_ for each in models if each.competing_ is not None]:
            model.competing_ = np.mean(others, axis=0)
        return HazardRegression.averaged(model, models, tables)

    def hazards(self, data: Dataset) -> list[Hazards]:
        data, hazards = with_weight(data), []
        for status, link in enumerate(self.links(data), EVENT):
            rows = of_cause(data, status)
            has_events = follow_up(rows.y).event.any()
            hazards.append(likelihood_of(rows).baselines(link) if has_events else {})
        return hazards

    def links(self, data: Dataset) -> Floats:
        """(causes, rows)."""
        others = () if self.competing_ is None else self.competing_
        more = (data.times(each) + offset_or_zeros(data) for each in others)
        return np.array([self.link(data), *more])

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(self.links(data), data)

    def express(self, row: Row) -> Answer:
        others = () if self.competing_ is None else self.competing_
        links = (graph.linear(row.values, each) + row.offset for each in others)
        more = (graph.named(link, f"{LINK}_competing") for link in links)
        return row.answer(self.baseline_.express([self.express_link(row), *more], row))

    def heading(self, size: str) -> str:
        heading = f"Cox regression {size}{self._in_strata()}\nCoefficients are log"
        if self.competing_ is None:
            return f"{heading} hazard ratios."
        return (
            f"{heading} cause-specific hazard ratios. Risks also draw on a model of each\n"
            "competing event, with the same terms."
        )

    def check_state(self) -> None:
        super().check_state()
        others = self.competing_
        require(others is None or others.shape[1:] == self.coef_.shape, "the competing events")

    def _fit_competing(self, data: Dataset) -> None:
        if not (labels := Survival.of(data).labels_of_status[EVENT + 1 :]):
            return
        data, self.competing_ = with_weight(data), np.zeros((len(labels), data.n_columns))
        for at, label in enumerate(labels):
            rows = of_cause(data, EVENT + 1 + at)
            if follow_up(rows.y).event.any():
                other = CoxRegression()
                with collect_notes() as troubles:
                    other.solve(in_time_order(rows))
                self.competing_[at] = other.coef_
                for trouble in troubles:
                    note(f"In the model of the competing event '{label}': {trouble}")
        self.keep_baseline(data)


@storable("fine_gray_regression")
class FineGrayRegression(HazardRegression):
    """Regression on the cumulative incidence, as by `finegray` and `coxph` in R's survival.

    Its likelihood is a weighted one, so errors are always robust, and tests are Wald's. With no
    competing events its estimates are Cox's.

    >>> model = FineGrayRegression().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> model.coefficients.round(2).tolist()
    [0.94]
    """

    ratio = "subhazard ratio"
    is_always_robust = True

    #: The robust errors for weights that count rows.
    counted_clusters_: Clusters | None = None

    def as_counts(self) -> Self:
        model = super().as_counts()
        model.clusters_ = self.counted_clusters_ or self.clusters_
        return model

    def printed_remarks(self) -> str:
        if self.is_weighted and self.counted_clusters_ is None and not self.untested_:
            return printing.remarks(
                self.remark_on_pooling(), "Standard errors are robust.", self.remark_on_aliasing()
            )
        return super().printed_remarks()

    def heading(self, size: str) -> str:
        return (
            f"Fine and Gray regression {size}{self._in_strata()}\nCoefficients are log "
            "subdistribution hazard ratios: above 0, the risk is higher."
        )

    def _keep_clusters(self, data: Dataset, scores: Floats, root: Floats) -> None:
        weighted = replace(data, weights=data.weights_or_ones)
        if data.weights is not None and data.groups is None:
            super()._keep_clusters(replace(data, weights=np.sqrt(data.weights)), scores, root)
            self.counted_clusters_ = self.clusters_
        super()._keep_clusters(weighted, scores, root)


def likelihood_of(data: Dataset) -> PartialLikelihood:
    return PartialLikelihood(data.y, data.weights_or_ones, data.strata)


def of_cause(data: Dataset, status: int) -> Dataset:
    """With that status as the event, and every other as censoring."""
    return replace(data, y=follow_up(data.y).of_cause(status).as_y())


def within_strata(data: Dataset, weights: Floats) -> Floats:
    """The columns less their means in each stratum, so that one which says no more is aliased."""
    if data.strata is None:
        return data.x
    sizes = np.maximum(np.bincount(data.strata, weights), 1e-300)
    sums = scipy.sparse.csc_array((weights, data.strata, np.arange(len(data) + 1))) @ data.x
    x: Floats = data.x - (sums / sizes[:, None])[data.strata]
    before, after = (weights @ np.square(each) for each in (data.x, x))
    x[:, after <= 1e-24 * before] = 0
    return x


def in_time_order(data: Dataset) -> Dataset:
    """The rows that carry weight, by stratum and time, with events before censorings."""
    data = with_weight(data)
    require_events(data)
    keys = [-follow_up(data.y).event, follow_up(data.y).time]
    order = np.lexsort(keys if data.strata is None else [*keys, data.strata])
    return data if (np.diff(order) > 0).all() else data.take(order)


def require_events(data: Dataset) -> None:
    if not data.weights_or_ones @ follow_up(data.y).event > 0:
        raise CircumflexError("The training rows have no events. Give rows that had the event.")


class HazardFamily(PartialLikelihood, Family):
    """The partial likelihood of some rows, for a penalised path."""

    def __init__(self, data: Dataset, weights: Floats) -> None:
        super().__init__(data.y, weights, data.strata)
        self.strata = data.strata

    def baseline(self, link: Floats) -> Baseline:
        return baseline_of([self.baselines(link)], self.strata)
