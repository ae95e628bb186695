"""The elastic net of Zou and Hastie (2005), along the exact path of Efron and others (2004)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.newton import solve_positive
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.linear.least_squares import distinct_rows
from circumflex.learners.linear.model import ScoresModel
from circumflex.learners.matrices import Standardiser

_MOST_ACTIVE = 3_000
# A column of length 1 depends on the active ones when they leave less of its square than this.
_DEPENDENT = 1e-10
_ROUNDING = 1e-12
_MOST_STEPS_PER_COLUMN = 50


@storable("lars_regressor")
class LarsRegressor(ScoresModel):
    """The elastic net, at a `fraction` of the sum of the slopes' sizes at the end of its path.

    >>> model = LarsRegressor(fraction=0.5, penalty=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.coefficients.round(6).to_dict()
    {'(Intercept)': 2.0, 'x1': 1.0}
    """

    fraction: float = parameter(
        0.5, "Share of the full solution's sum of absolute slopes", low=0, high=1
    )
    penalty: float = parameter(0.01, "Penalty on the squared slopes (lambda)", low=0)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = LarsPath(data)
        self._keep_table(path.coefficients(self.penalty, [self.fraction]), path.scaling.spread)

    def describe(self) -> str:
        name = self.outcome_.name
        if self.fraction == 1:
            title = f"Ridge regression of {name}, with penalty = {self.penalty:g}"
        elif self.penalty:
            title = (
                f"Elastic net of {name}, with penalty = {self.penalty:g} "
                f"and fraction = {self.fraction:g}"
            )
        else:
            title = f"Lasso of {name}, with fraction = {self.fraction:g}"
        return f"{title}\n{self.columns_used()}.\n\n{self.printed_coefficients()}"


class LarsPath:
    """The columns, centred and of length 1, and the paths that start from them."""

    def __init__(self, data: Dataset) -> None:
        data, weights = distinct_rows(data)
        roots = np.sqrt(weights / weights.sum())
        self.scaling = Standardiser.of(data.x, weights)
        self.level = float(np.average(data.y, weights=weights))
        self.x = self.scaling.apply(data.x)
        self.x *= roots[:, None]
        self.y = (data.y - self.level) * roots
        self.moments = self.y @ self.x
        self.gram = self.x.T @ self.x if data.n_columns <= len(data) else None

    def coefficients(self, penalty: float, fractions: Sequence[float]) -> Floats:
        """A row for each fraction: the intercept, then the slopes in the columns' own units."""
        # Zou and Hastie's factor undoes the second shrinkage.
        scaled = (1 + penalty) * self._at_fractions(penalty, np.array(fractions))
        slopes = scaled / np.where(self.scaling.spread > 0, self.scaling.spread, np.inf)
        return np.column_stack([self.level - slopes @ self.scaling.centre, slopes])

    def _at_fractions(self, penalty: float, fractions: Floats) -> Floats:
        if penalty > _DEPENDENT:
            end, knots = self._ridge(penalty), self._knots(penalty)
        else:
            # Where columns depend on each other, only the path says which solution is its end.
            whole = list(self._knots(penalty))
            end, knots = _for_every_column(*whole[-1], len(self.moments)), iter(whole)
        solutions, total = np.tile(end, (len(fractions), 1)), np.abs(end).sum()
        waiting = [at for at in np.argsort(-fractions) if fractions[at] < 1 and total]
        before, size_before = next(knots), 0.0
        while waiting and (knot := next(knots, None)):
            size = np.abs(knot[1]).sum()
            while waiting and (wanted := fractions[waiting[-1]] * total) <= size > size_before:
                share = (wanted - size_before) / (size - size_before)
                low, high = _for_every_column(*before, len(end)), _for_every_column(*knot, len(end))
                solutions[waiting.pop()] = low + share * (high - low)
            before, size_before = knot, size
        return solutions

    def _ridge(self, penalty: float) -> Floats:
        if self.gram is not None:
            return solve_positive(self.gram + penalty * np.eye(len(self.gram)), self.moments)
        return solve_positive(self.x @ self.x.T + penalty * np.eye(len(self.x)), self.y) @ self.x

    def _knots(self, penalty: float) -> Iterator[tuple[list[int], Floats]]:
        """The active columns and their slopes, at each place where the path bends."""
        yield [], np.empty(0)
        correlations = self.moments.copy()
        largest = first_largest = np.abs(correlations).max(initial=0)
        if largest <= _ROUNDING * np.linalg.norm(self.y):
            return
        active, slopes = _ActiveSet(self.x, self.gram, penalty), np.empty(0)
        free, dependent = self.scaling.spread > 0, []
        entering: int | None = _first_least(-np.abs(correlations), _ROUNDING * largest)
        for _ in range(_MOST_STEPS_PER_COLUMN * (len(correlations) + 1)):
            stop_if_cancelled()
            if entering is not None:
                free[entering] = False
                if active.add(entering, np.sign(correlations[entering])):
                    slopes = np.append(slopes, 0.0)
                else:
                    dependent.append(entering)
            direction, falls = active.direction()
            # At once where a column that tied on entering is headed against its sign.
            to_zero = _time_to_close(slopes * active.signs, -direction * active.signs)
            to_tie = np.minimum(
                _time_to_close(largest - correlations, 1 - falls, _DEPENDENT),
                _time_to_close(largest + correlations, 1 + falls, _DEPENDENT),
            )
            to_tie[~free] = np.inf
            entering, leaving = _first_least(to_tie, _ROUNDING * largest), int(to_zero.argmin())
            step = min(to_tie[entering], to_zero[leaving], largest)
            slopes = slopes + step * direction
            correlations -= step * falls
            largest -= step
            if step == to_zero[leaving]:
                free[[active.remove(leaving), *dependent]] = True
                slopes, entering, dependent = np.delete(slopes, leaving), None, []
            yield active.members.copy(), slopes
            if largest <= _ROUNDING * first_largest:
                return
        raise CircumflexError("The lasso's path did not end. Give 'enet' a small penalty.")


class _ActiveSet:
    """The columns in the model, with the Cholesky factor of their penalised Gram matrix."""

    def __init__(self, x: Floats, gram: Floats | None, penalty: float) -> None:
        self.x, self.gram, self.penalty = x, gram, penalty
        self.members: list[int] = []
        self.signs = np.empty(0)
        room = min(x.shape[1] if penalty else min(x.shape), _MOST_ACTIVE) + 1
        # Packed by columns, so that a new one is appended and nothing is copied.
        self.factor = np.empty(room * (room + 1) // 2)
        #: Each member's row of the Gram matrix, or else its column of `x`.
        self.rows = np.empty((room, len(x if gram is None else gram)))

    def add(self, column: int, sign: float) -> bool:
        """False where the members explain the column, so that it has nothing to add."""
        size = len(self.members)
        if self.gram is None:
            row = self.x[:, column]
            products = self.rows[:size] @ row
        else:
            row, products = self.gram[column], self.rows[:size, column]
        above = scipy.linalg.blas.dtpsv(size, self.factor, products, trans=1) if size else products
        left = 1 + self.penalty - above @ above
        if left <= _DEPENDENT or size + 1 == len(self.rows) <= _MOST_ACTIVE:
            return False
        if size == _MOST_ACTIVE:
            raise CircumflexError(
                f"The path has more than {_MOST_ACTIVE:,} columns in the model, which is its "
                "limit. Use a smaller 'fraction', or the method 'glmnet'."
            )
        start = size * (size + 1) // 2
        self.factor[start : start + size], self.factor[start + size] = above, np.sqrt(left)
        self.rows[size], self.signs = row, np.append(self.signs, sign)
        self.members.append(column)
        return True

    def remove(self, place: int) -> int:
        size = len(self.members)
        lower, kept = np.zeros((size, size)), np.tri(size, dtype=bool)
        lower[kept] = self.factor[: size * (size + 1) // 2]
        upper = scipy.linalg.qr_delete(
            np.eye(size), lower.T, place, which="col", check_finite=False
        )[1][:-1]
        self.factor[: size * (size - 1) // 2] = upper.T[kept[:-1, :-1]]
        self.rows[place : size - 1] = self.rows[place + 1 : size]
        self.signs = np.delete(self.signs, place)
        return self.members.pop(place)

    def direction(self) -> tuple[Floats, Floats]:
        """The change in the slopes that lowers each member's correlation by 1, and all falls."""
        size = len(self.members)
        direction = scipy.linalg.blas.dtpsv(
            size, self.factor, scipy.linalg.blas.dtpsv(size, self.factor, self.signs, trans=1)
        )
        falls = direction @ self.rows[:size]
        falls = falls @ self.x if self.gram is None else falls
        falls[self.members] = self.signs
        return direction, falls


def _time_to_close(distances: Floats, speeds: Floats, least_speed: float = 0.0) -> Floats:
    times = np.full(len(distances), np.inf)
    np.divide(np.maximum(distances, 0), speeds, out=times, where=speeds > least_speed)
    return times


def _first_least(values: Floats, slack: float) -> int:
    """So that of two equal columns the first is chosen, whatever the rounding."""
    return int((values <= values.min() + slack).argmax())


def _for_every_column(members: list[int], slopes: Floats, n_columns: int) -> Floats:
    whole = np.zeros(n_columns)
    whole[members] = slopes
    return whole
