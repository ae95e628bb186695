"""Models fitted by maximum likelihood, and the tests of their terms, as by R's `drop1`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.model import FitOptions
from circumflex.core.newton import Optimum
from circumflex.core.running import collect_notes, note, stop_if_cancelled
from circumflex.learners.linear.equation import Clusters, Equation, JointTest
from circumflex.learners.linear.irls import NOT_CONVERGED
from circumflex.learners.linear.least_squares import weighted_triangle, with_weight
from circumflex.learners.linear.model import ModelWithErrors
from circumflex.learners.matrices import centre_and_spread, columns_at, dense, near_centre

#: From a change in the coefficients to the change in half the deviance, and its gradient.
Surface = Callable[[Floats], tuple[float, Floats]]

#: Each likelihood ratio is a fit of its own. A model with more terms gets Wald tests.
_MOST_TERMS = 200
_MOST_SUSPECTS = 5
_MOST_STEPS = 40
_MOST_HALVINGS = 8
_TOLERANCE = 1e-6
# In standard deviations: a smaller part in an aliased column is rounding.
_NO_PART = 1e-6


class LikelihoodModel(ModelWithErrors):
    """A model whose terms are tested while its rows are at hand."""

    #: The kind of test where rows are independent.
    exact_test: ClassVar[str] = "likelihood ratio"

    deviance_: float
    term_tests_: dict[str, JointTest] | None
    #: The `term_tests_` of `as_counts`.
    counted_tests_: dict[str, JointTest] | None = None

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        raise NotImplementedError

    def surface(self, data: Dataset) -> Surface:
        """The likelihood of the training rows, around the estimates."""
        raise NotImplementedError

    def deviance_with(self, fewer: Dataset) -> float:
        """The deviance of a fit to the training rows, with `fewer` of their columns."""
        return type(self)(**self.get_params()).estimate(fewer).deviance_

    def learn(self, data: Dataset, options: FitOptions) -> None:
        super().learn(data, options)
        if self.trouble_ not in (None, NOT_CONVERGED) and data.n_columns:
            note(cause := self._cause_of_separation(with_weight(data)))
            self.trouble_ = f"{self.trouble_} {cause}"

    def _cause_of_separation(self, data: Dataset) -> str:
        """The terms that move the link most are the suspects, and fits to them alone the proof."""
        terms, ranges = terms_of(data.columns), dense(data.x.max(axis=0) - data.x.min(axis=0))
        moves = np.abs(self.coef_) * ranges.ravel()
        suspects = sorted(terms, key=lambda term: -moves[terms[term]].max())[:_MOST_SUSPECTS]

        def separate(names: list[str]) -> bool:
            with collect_notes() as said:
                fewer = data.select([at for name in names for at in terms[name]])
                self.with_values().estimate(fewer)
            return self.trouble_ in said

        if alone := [name for name in suspects if separate([name])]:
            return (
                f"The separation comes from {listing(alone)}. Pool rare levels, or leave that out."
            )
        for some in (suspects[:2], suspects[:3]):
            if separate(some):
                return f"The separation comes from {listing(some)} together."
        return f"The separation comes from many columns together, led by {listing(suspects[:3])}."

    @property
    def deviance(self) -> float:
        return self.deviance_

    def as_counts(self) -> Self:
        model = super().as_counts()
        if self.is_weighted:
            model.term_tests_, model.counted_tests_ = self.counted_tests_, None
        return model

    def without_tests(self, reason: str) -> Self:
        model = super().without_tests(reason)
        model.term_tests_ = model.counted_tests_ = None
        return model

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        """No rows have the pooled estimates as their likeliest, so tests are Wald's."""
        model = super().pooled(models, tables)
        model.deviance_, model.term_tests_, model.counted_tests_ = np.nan, None, None
        return model

    def term_p_values(self) -> dict[str, float]:
        return dict(self.term_tests["p"])

    def joint_test(self, columns: Sequence[int], data: Dataset | None = None) -> JointTest:
        """The test that the design's `columns` add nothing to the others.

        It is an F test for least squares, a Wald test where errors are robust, and otherwise a
        likelihood ratio. For columns other than a term's, that needs the training rows as `data`;
        without them, the Wald test stands in.
        """
        chosen = sorted(set(columns))
        for term, positions in terms_of(self.columns_).items():
            if positions == chosen and self.term_tests_:
                return self.term_tests_[term]
        if data is not None and self.n_tables_ == 1:
            return _Dropping(self, with_weight(data)).test(chosen)
        wald = self.equations()[0].wald_test(chosen)
        return replace(wald, kind="F") if self.exact_test == "F" and not self.clusters_ else wald

    @property
    def term_tests(self) -> pd.DataFrame:
        """For each term of the formula, the test of dropping it alone."""
        terms = terms_of(self.columns_)
        tests = [
            self.term_tests_[term] if self.term_tests_ else self.joint_test(at)
            for term, at in terms.items()
        ]
        cells = [(test.kind, test.df, test.statistic, test.p) for test in tests]
        return pd.DataFrame(cells, list(terms), ["test", "df", "statistic", "p"])

    def keep_term_tests(self, data: Dataset) -> None:
        self.term_tests_ = self._tests_of_terms(data)
        self.counted_tests_ = self.as_counts()._tests_of_terms(data) if self.is_weighted else None

    def _tests_of_terms(self, data: Dataset) -> dict[str, JointTest] | None:
        terms = terms_of(data.columns)
        # No test holds on a bootstrap sample, and a fit to one is never the last.
        if 0 < len(terms) <= _MOST_TERMS and len(data.distinct()[0]) == len(data):
            dropping = _Dropping(self, data)
            if dropping.needs_rows:
                return {term: dropping.test(at) for term, at in terms.items()}
        return None


class NewtonModel(LikelihoodModel):
    """A model that Newton's method fits on whitened columns."""

    #: Whether even independent rows of equal weight need the sandwich.
    is_always_robust: ClassVar[bool] = False

    def solve(self, data: Dataset) -> tuple[Optimum, Floats, Callable[[], Floats]]:
        """Set the coefficients, from rows that are `prepared`.

        With the optimum come the coefficients' derivatives along it, and what gives the gradient
        of each row's log-likelihood.
        """
        raise NotImplementedError

    def prepared(self, data: Dataset) -> Dataset:
        return with_weight(data)

    def estimate(self, data: Dataset) -> Self:
        self.solve(self.prepared(data))
        return self

    def summarise(self, data: Dataset) -> None:
        data = self.prepared(data)
        optimum, derivatives, scores = self.solve(data)
        # The root stays finite where the information vanishes along some direction.
        sizes, axes = np.linalg.eigh(optimum.information())
        root = axes / np.sqrt(np.maximum(sizes, sizes.max(initial=1e-200) * 1e-15))
        self.root_, self.clusters_ = derivatives @ root, None
        if self.is_always_robust or data.groups is not None or data.weights is not None:
            self._keep_clusters(data, scores(), root)
        self.keep_term_tests(data)

    @property
    def aic(self) -> float:
        return self.deviance_ + 2 * int(self.root_.shape[1])

    def _keep_clusters(self, data: Dataset, scores: Floats, root: Floats) -> None:
        weights, unbounded = data.weights_or_ones, bool(self.trouble_)
        self.clusters_ = Clusters.in_data(data, scores, weights, root, unbounded)

    def _keep_optimum(self, optimum: Optimum, unbounded: str | None) -> None:
        """`unbounded` says so, if some coefficient was on its way to infinity."""
        self.deviance_ = optimum.deviance
        self.trouble_ = unbounded if optimum.converged else NOT_CONVERGED
        if self.trouble_:
            note(self.trouble_)


def terms_of(columns: Sequence[Column]) -> dict[str, list[int]]:
    """The positions of each term's columns. A column that no term made stands alone."""
    terms: dict[str, list[int]] = {}
    for position, column in enumerate(columns):
        terms.setdefault(column.term or column.name, []).append(position)
    return terms


class _Dropping:
    """Tests of dropping some columns from a model that was fitted to `data`."""

    def __init__(self, model: LikelihoodModel, data: Dataset) -> None:
        self.model, self.data, self.equation = model, data, model.equations()[0]
        self.is_kept = ~np.isnan(self.equation.values[self.equation.n_constants :])

    @property
    def needs_rows(self) -> bool:
        """Whether a test takes more than the estimates and their covariance."""
        is_wald = self.model.clusters_ or self.model.exact_test == "F"
        return not (is_wald and self.is_kept.all())

    def test(self, columns: Sequence[int]) -> JointTest:
        model, equation = self.model, self.equation
        if equation.root is None:
            return equation.wald_test(columns)
        values, root = self._constraints(np.asarray(columns, dtype=np.int64), equation.root)
        df = len(values)
        if model.clusters_ or model.exact_test == "F":
            wald = Equation((), values, 0, root, equation.df).wald_test(range(df))
            return wald if model.clusters_ else replace(wald, kind="F")
        if not (df and model.dispersion > 0 and np.isfinite(root).all()):
            return JointTest(model.exact_test, np.nan, df)
        statistic = self._by_descent(values, root, equation.root)
        if statistic is None:
            with collect_notes():
                others = np.delete(np.arange(self.data.n_columns), columns)
                rise = model.deviance_with(self.data.select(others)) - model.deviance_
            statistic = rise / model.dispersion
        return JointTest(model.exact_test, max(statistic, 0.0), df)

    def _constraints(self, columns: Ints, root: Floats) -> tuple[Floats, Floats]:
        """The combinations of coefficients that dropping `columns` sets to zero, and their root.

        Where an aliased column stays, it takes over what the dropped ones gave to it.
        """
        kept = columns[self.is_kept[columns]]
        rows = kept + self.equation.n_constants
        values, root = self.equation.values[rows], root[rows]
        if not self.is_kept.all() and len(kept):
            aliased, spread, parts = self._parts
            parts = parts[np.ix_(kept, ~np.isin(aliased, columns))]
            largest = np.abs(parts).max(initial=0)
            if largest > _NO_PART:
                free = scipy.linalg.null_space(parts.T, _NO_PART / largest).T * spread[kept]
                return free @ values, free @ root
        return values, root

    @cached_property
    def _parts(self) -> tuple[Ints, Floats, Floats]:
        """The aliased columns, all columns' sizes, and each column's part in each aliased one."""
        x, ones = self.data.x, np.ones(len(self.data))
        centre, spread = centre_and_spread(x, ones)
        if not self.equation.n_constants:
            centre, spread = 0 * centre, np.hypot(centre, spread)
        kept, aliased = np.flatnonzero(self.is_kept), np.flatnonzero(~self.is_kept & (spread > 0))
        parts = np.zeros((len(spread), len(aliased)))
        if len(aliased):
            has_constant = self.equation.n_constants > 0
            _, triangle = weighted_triangle(columns_at(x, kept), ones, has_constant)
            shifted, shift = near_centre(x, centre)
            crossed = dense(columns_at(shifted, kept).T @ columns_at(shifted, aliased))
            crossed -= len(ones) * np.outer((centre - shift)[kept], (centre - shift)[aliased])
            slopes = scipy.linalg.cho_solve((triangle, False), crossed, check_finite=False)
            parts[kept] = slopes * spread[kept, None] / spread[aliased]
        return aliased, spread, parts

    @cached_property
    def _surface(self) -> Surface:
        return self.model.surface(self.data)

    def _by_descent(self, values: Floats, constraints: Floats, root: Floats) -> float | None:
        """The rise in the scaled deviance, from the point that the Wald test would choose.

        In the coordinates of `root` the Hessian is nearly the identity, so a few gradients take
        the place of a new fit. None where they do not converge.
        """
        forbidden, triangle = np.linalg.qr(constraints.T)
        if not triangle.diagonal().all():
            return None
        start = forbidden @ scipy.linalg.solve_triangular(
            triangle, -values, trans="T", check_finite=False
        )

        def objective(point: Floats) -> tuple[float, Floats]:
            value, gradient = self._surface(root @ point)
            gradient = gradient @ root / self.model.dispersion
            return value / self.model.dispersion, gradient - forbidden @ (gradient @ forbidden)

        with np.errstate(over="ignore", invalid="ignore"):
            least = _minimum_by_bfgs(objective, start)
        return None if least is None else 2 * least


def _minimum_by_bfgs(objective: Surface, point: Floats) -> float | None:
    """The minimum, by BFGS that trusts the identity as its first Hessian, as scipy's does not."""
    value, gradient = objective(point)
    history: list[tuple[Floats, Floats, float]] = []
    for _ in range(_MOST_STEPS):
        stop_if_cancelled()
        step, shares = -gradient, []
        for move, change, curvature in reversed(history):
            shares.append(move @ step / curvature)
            step = step - shares[-1] * change
        for move, change, curvature in history:
            step = step + (shares.pop() - change @ step / curvature) * move
        promised = -float(gradient @ step) / 2
        if 0 <= promised <= _TOLERANCE * (abs(value) + 0.01):
            return value - promised
        for _ in range(_MOST_HALVINGS):
            lower, next_gradient = objective(point + step)
            if lower < value:
                break
            step = step / 4
        else:
            return None
        if (curvature := float(step @ (next_gradient - gradient))) > 0:
            history.append((step, next_gradient - gradient, curvature))
        point, value, gradient = point + step, lower, next_gradient
    return None
