"""Tests of several columns at once, such as a category's indicators, as by R's `drop1`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve, null_space, solve_triangular

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.running import collect_notes, stop_if_cancelled
from circumflex.learners.linear.equation import Clusters, Equation, JointTest, Tested
from circumflex.learners.linear.least_squares import weighted_triangle, with_weight
from circumflex.learners.matrices import centre_and_spread, columns_at, dense, near_centre

#: From a change in the coefficients to the change in half the deviance, and its gradient.
Surface = Callable[[Floats], tuple[float, Floats]]

#: Each likelihood ratio is a fit of its own. A model with more terms gets Wald tests.
MOST_TERMS = 200
_MOST_STEPS = 40
_MOST_HALVINGS = 8
_TOLERANCE = 1e-6
# In standard deviations: a smaller part in an aliased column is rounding.
_NO_PART = 1e-6


class JointTests(Tested):
    """A fitted model with one equation, whose terms are tested while its rows are at hand."""

    columns_: tuple[Column, ...]
    clusters_: Clusters | None
    term_tests_: dict[str, JointTest] | None
    #: The `term_tests_` of `as_counts`.
    counted_tests_: dict[str, JointTest] | None = None

    @property
    def is_weighted(self) -> bool:
        """Whether its errors are robust because of the weights alone."""
        return self.clusters_ is not None and self.clusters_.of_rows

    def as_counts(self) -> Self:
        if not self.is_weighted:
            return self
        model = copy.copy(self)
        model.clusters_, model.term_tests_, model.counted_tests_ = None, self.counted_tests_, None
        return model

    def without_tests(self, reason: str) -> Self:
        model = super().without_tests(reason)
        model.term_tests_ = model.counted_tests_ = None
        return model

    def remark_on_errors(self) -> str | None:
        """Why the standard errors are not the usual ones."""
        return self.untested_ or (self.clusters_.describe() if self.clusters_ else None)

    def equations(self) -> list[Equation]:
        raise NotImplementedError

    @property
    def exact_test(self) -> str:
        """The kind of test where rows are independent."""
        return "likelihood ratio"

    @property
    def dispersion(self) -> float:
        return 1.0

    def surface(self, data: Dataset) -> Surface:
        """The likelihood of the training rows, around the estimates."""
        raise NotImplementedError

    def deviance_rise(self, fewer: Dataset) -> float:
        """How much worse a fit to the training rows is, with `fewer` of their columns."""
        raise NotImplementedError

    def joint_test(self, columns: Sequence[int], data: Dataset | None = None) -> JointTest:
        """The test that the design's `columns` add nothing to the others.

        It is an F test for least squares, a Wald test where errors are robust, and otherwise a
        likelihood ratio. For columns other than a term's, that needs the training rows as `data`;
        without them, the Wald test stands in.
        """
        chosen = sorted(set(columns))
        for term, positions in terms_of(self.columns_).items():
            if positions == chosen and term in (self.term_tests_ or {}):
                return (self.term_tests_ or {})[term]
        if data is not None:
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
        if 0 < len(terms) <= MOST_TERMS and len(data.distinct()[0]) == len(data):
            dropping = _Dropping(self, data)
            if dropping.needs_rows:
                return {term: dropping.test(at) for term, at in terms.items()}
        return None


def terms_of(columns: Sequence[Column]) -> dict[str, list[int]]:
    """The positions of each term's columns. A column that no term made stands alone."""
    terms: dict[str, list[int]] = {}
    for position, column in enumerate(columns):
        terms.setdefault(column.term or column.name, []).append(position)
    return terms


class _Dropping:
    def __init__(self, model: JointTests, data: Dataset) -> None:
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
                statistic = model.deviance_rise(self.data.select(others)) / model.dispersion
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
                free = null_space(parts.T, _NO_PART / largest).T * spread[kept]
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
            triangle = weighted_triangle(columns_at(x, kept), ones, self.equation.n_constants > 0)[
                1
            ]
            shifted, shift = near_centre(x, centre)
            crossed = dense(columns_at(shifted, kept).T @ columns_at(shifted, aliased))
            crossed -= len(ones) * np.outer((centre - shift)[kept], (centre - shift)[aliased])
            recipes = cho_solve((triangle, False), crossed, check_finite=False)
            parts[kept] = recipes * spread[kept, None] / spread[aliased]
        return aliased, spread, parts

    @cached_property
    def _surface(self) -> Surface:
        return self.model.surface(self.data)

    def _by_descent(self, values: Floats, constraints: Floats, root: Floats) -> float | None:
        """The rise in the scaled deviance, from the point that the Wald test would choose.

        In the coordinates of `root` the likelihood is nearly a round bowl, so a few gradients
        take the place of a new fit. None where it is not.
        """
        forbidden, triangle = np.linalg.qr(constraints.T)
        if not triangle.diagonal().all():
            return None
        start = forbidden @ solve_triangular(triangle, -values, trans="T", check_finite=False)

        def objective(point: Floats) -> tuple[float, Floats]:
            height, gradient = self._surface(root @ point)
            gradient = gradient @ root / self.model.dispersion
            return height / self.model.dispersion, gradient - forbidden @ (gradient @ forbidden)

        with np.errstate(over="ignore", invalid="ignore"):
            least = _least_of_bowl(objective, start)
        return None if least is None else 2 * least


def _least_of_bowl(objective: Surface, point: Floats) -> float | None:
    """BFGS that trusts the identity as its first Hessian, which scipy's does not."""
    height, gradient = objective(point)
    history: list[tuple[Floats, Floats, float]] = []
    for _ in range(_MOST_STEPS):
        stop_if_cancelled()
        step, shares = -gradient, []
        for move, change, bend in reversed(history):
            shares.append(move @ step / bend)
            step = step - shares[-1] * change
        for move, change, bend in history:
            step = step + (shares.pop() - change @ step / bend) * move
        promised = -float(gradient @ step) / 2
        if 0 <= promised <= _TOLERANCE * (abs(height) + 0.01):
            return height - promised
        for _ in range(_MOST_HALVINGS):
            lower, next_gradient = objective(point + step)
            if lower < height:
                break
            step = step / 4
        else:
            return None
        if (bend := float(step @ (next_gradient - gradient))) > 0:
            history.append((step, next_gradient - gradient, bend))
        point, height, gradient = point + step, lower, next_gradient
    return None
