"""What the survival learners share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.outcome import OutcomeRequest
from circumflex.core.running import note, stop_if_cancelled
from circumflex.learners.base import Learner
from circumflex.learners.linear import printing
from circumflex.learners.linear.clusters import Clusters
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.irls import NOT_CONVERGED, solve_positive
from circumflex.learners.linear.joint_tests import JointTests
from circumflex.learners.linear.least_squares import invert_triangle, least_squares
from circumflex.learners.linear.matrices import columns_at, row_products
from circumflex.outcomes.survival import Survival

UNBOUNDED = (
    "Some coefficients have no finite estimate, as when a level has no events, or a predictor "
    "gives their order exactly. A penalty, as in 'glmnet', mends that."
)
_MOST_STEPS = 100
_MOST_HALVINGS = 40
_TOLERANCE = 1e-11


class SurvivalLearner(Learner):
    """Its `fit` takes `y` as two columns, the time and the event. `predict` gives a mean time."""

    def fit(self, X: Any, y: Any) -> Self:
        x = validate_data(self, X, **self._array_rules())
        outcome, y = Survival.read(OutcomeRequest(pd.DataFrame(y), "y", ()))
        names = getattr(self, "feature_names_in_", [f"x{i + 1}" for i in range(x.shape[1])])
        seed = check_random_state(getattr(self, "random_state", 0)).randint(2**31 - 1)
        data = Dataset(x, tuple(map(Column, names)), y, outcome)
        return self.fit_dataset(data.with_x(x), FitOptions(int(seed)))


class Peak(NamedTuple):
    point: Floats
    deviance: float
    trouble: str | None


def maximise(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    information: Callable[[Floats], Floats],
    point: Floats,
    total_weight: float,
) -> Peak:
    """Newton's method on a concave likelihood. `evaluate` gives its deviance and its gradient.

    The coefficients are those of columns with unit variance.
    """
    deviance, uphill = evaluate(point)
    for _ in range(_MOST_STEPS):
        stop_if_cancelled()
        step = solve_positive(information(point), uphill)
        converged = step @ uphill <= _TOLERANCE * total_weight
        for halvings in range(_MOST_HALVINGS):
            tried = evaluate(point + step / 2**halvings)
            if tried[0] <= deviance + 1e-13 * abs(deviance):
                point, (deviance, uphill) = point + step / 2**halvings, tried
                break
        if converged:
            # Towards an infinite estimate, the steps stay long though they gain nothing.
            return Peak(point, deviance, UNBOUNDED if np.abs(step).max(initial=0) > 2e-3 else None)
    return Peak(point, deviance, NOT_CONVERGED)


class Whitened(NamedTuple):
    """The `kept` columns, less their `centre` and times `whitening`, which makes them white."""

    x: Floats
    kept: Ints
    centre: Floats
    whitening: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats) -> Whitened:
        frame = least_squares(x, np.zeros(len(x)), weights)
        whitening = invert_triangle(frame.triangle) * np.sqrt(weights.sum())
        centred = columns_at(x, frame.kept) - frame.centre
        return cls(centred @ whitening, frame.kept, frame.centre, whitening)


class SurvivalRegression(JointTests, SurvivalLearner):
    """A linear predictor, fitted by maximum likelihood.

    `coef_` is 0 for the aliased columns, which `kept_` leaves out. `root_` is a root of the inverse
    information, with a row for any intercept and then for every column.
    """

    coef_: Floats
    kept_: Ints
    root_: Floats
    n_rows_: int
    n_events_: int
    log_likelihood_: float
    null_log_likelihood_: float
    trouble_: str | None

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        raise NotImplementedError

    def summarise(self, data: Dataset) -> None:
        """Find the coefficients, and their `root_` and `clusters_`."""
        raise NotImplementedError

    def heading(self) -> str:
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.summarise(data)
        self.n_rows_, self.n_events_ = len(data), int(data.y[:, 1].sum())
        self.null_log_likelihood_ = self._refitted(data.select([])).log_likelihood_
        self.keep_term_tests(data)
        if self.aliased:
            note(printing.aliasing(self.aliased))

    def deviance_rise(self, fewer: Dataset) -> float:
        return 2 * (self.log_likelihood_ - self._refitted(fewer).log_likelihood_)

    def link(self, data: Dataset) -> Floats:
        """The linear predictor of each row, without any intercept."""
        link = row_products(data.x, self.coef_)
        return link if data.offset is None else link + data.offset

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, and that so have no coefficient."""
        return [self.columns_[at].name for at in np.delete(np.arange(len(self.coef_)), self.kept_)]

    @property
    def aic(self) -> float:
        return 2 * (int(self.root_.shape[1]) - self.log_likelihood_)

    @property
    def coefficients(self) -> pd.Series:
        """The estimates by name, NaN where aliased."""
        return self.coefficient_table["Estimate"]

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors, test statistics and p-values, NaN where aliased."""
        return self.equations()[0].summary()

    def importance(self) -> Floats:
        """The size of each column's ordinary z statistic, and 0 where it is aliased."""
        errors = np.linalg.norm(self.root_[len(self.root_) - len(self.coef_) :], axis=1)
        return np.asarray(np.abs(self.coef_) / np.where(errors > 0, errors, np.inf))

    def describe(self) -> str:
        remarks = [
            self.remark_on_errors(),
            printing.aliasing(self.aliased) if self.aliased else None,
            self.trouble_,
        ]
        parts = [
            self.heading(),
            self.printed_table(self.coefficient_table),
            *self._ratios(),
        ]
        if not self.is_weighted:
            parts.append(self._likelihoods())
        return "\n\n".join(parts + [printing.paragraph(each) for each in remarks if each])

    def _likelihoods(self) -> str:
        number = printing.number
        fit = f"Log-likelihood: {number(self.log_likelihood_)}, AIC: {number(self.aic)}"
        if self.clusters_ or self.untested_:
            return fit
        ratio = number(2 * (self.log_likelihood_ - self.null_log_likelihood_))
        return f"{fit}\nLikelihood ratio: {ratio} on {count(len(self.kept_), 'degree')} of freedom"

    def _ratios(self) -> list[str]:
        equation = self.equations()[0]
        slopes = equation.table().iloc[equation.n_constants :][["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            table = slopes.apply(np.exp).set_axis([equation.ratio, "2.5%", "97.5%"], axis=1)
        if self.untested_:
            table = table.iloc[:, :1]
        return [printing.numbers_table(table)] if len(table) else []

    def _size(self) -> str:
        rows, events = count(self.n_rows_, "row"), count(self.n_events_, "event")
        return f"of {self.outcome_.name}, on {rows} with {events}"

    def _equation(self, constants: dict[str, float], ratio: str) -> Equation:
        slopes = np.full(len(self.coef_), np.nan)
        slopes[self.kept_] = self.coef_[self.kept_]
        names = (*constants, *(column.name for column in self.columns_))
        root = self.root_ @ self.clusters_.mixing if self.clusters_ else self.root_
        df = self.clusters_.df if self.clusters_ and not self.is_weighted else np.inf
        values = np.append(list(constants.values()), slopes)
        return Equation(names, values, len(constants), None if self.untested_ else root, df, ratio)

    def _keep_peak(self, peak: Peak, frame: Whitened, slopes: Floats, n_columns: int) -> None:
        self.kept_, self.coef_, self.trouble_ = frame.kept, np.zeros(n_columns), peak.trouble
        self.coef_[frame.kept] = frame.whitening @ slopes
        if peak.trouble:
            note(peak.trouble)

    def _keep_clusters(self, scores: Floats, data: Dataset, root: Floats) -> None:
        """As in R's survival, with no correction for the number of groups."""
        found = Clusters.in_data(data, scores, data.weights_or_ones, root, bool(self.trouble_))
        if found is not None:
            found = replace(found, mixing=found.mixing * np.sqrt(1 - 1 / found.n_groups))
        self.clusters_ = found

    def _refitted(self, data: Dataset) -> Self:
        return type(self)(**self.get_params()).estimate(data)


def inverse_root(information: Floats) -> Floats:
    """It stays finite where the information vanishes along some direction."""
    sizes, axes = np.linalg.eigh(information)
    return np.asarray(axes / np.sqrt(np.maximum(sizes, sizes.max(initial=1e-200) * 1e-15)))
