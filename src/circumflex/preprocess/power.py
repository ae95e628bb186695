"""Steps that make a skewed column more nearly normal, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from circumflex.core import expressing
from circumflex.core.arrays import Bools, Floats, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Row
from circumflex.core.graph import MISSING, Expression, where
from circumflex.core.method import parameter
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import storable
from circumflex.preprocess.base import (
    ColumnStep,
    account,
    all_finite,
    deviations,
    exactly_constant,
    means,
    some_columns,
)
from circumflex.preprocess.guards import flag_cells

_GOLDEN = (np.sqrt(5) - 1) / 2
_SHOWN = 5
# Less spread than this, beside the values' size, leaves too few digits to tell rows apart.
_LEAST_SPREAD = 1e-11
# Past this, the square of exp(x) overflows.
_LARGEST_EXPONENT = 354
# Bounds the half a dozen arrays that a transformation makes along the way.
_CELLS_AT_ONCE = 500_000


class PowerStep(ColumnStep):
    """Transforms each column by its own lambda. A subclass writes `estimate` and `apply`."""

    keeps_order = True

    num_unique: int = parameter(3, "Fewest distinct values to transform", low=2)

    skipped_: dict[str, list[str]]
    lambdas_: Floats

    def unsuitable(self, x: Floats) -> dict[str, Bools]:
        """The columns for which no lambda can be estimated, by reason."""
        return {}

    def estimate(self, x: Floats) -> Floats:
        raise NotImplementedError

    def needless(self, lambdas: Floats) -> dict[str, Bools]:
        """The estimates that are not to be used, by reason."""
        return {}

    def apply(self, x: Floats, lambdas: Floats) -> Floats:
        raise NotImplementedError

    def express_column(self, x: Expression, power: float) -> Expression:
        """`apply` for one column. It is missing where that is not finite."""
        raise NotImplementedError

    def failure_cause(self, name: str) -> str:
        return f"'{name}' is too far from its training values for {self.name}"

    def learn(self, data: Dataset, seed: int) -> None:
        x = exactly_constant(self.choose(data))
        self.skipped_ = {}
        self.lambdas_ = np.zeros(x.shape[1])
        distinct = 1 + (np.diff(np.sort(x, axis=0), axis=0) > 0).sum(axis=0)
        few = {f"fewer than {self.num_unique} distinct values": distinct < self.num_unique}
        x = self._skip(x, few | self.unsuitable(x))
        with np.errstate(all="ignore"):
            for columns in blocks(x.shape[1], len(x), _CELLS_AT_ONCE):
                self.lambdas_[columns] = self.estimate(x[:, columns])
            x = self._skip(x, self.needless(self.lambdas_))
            transformed = self._applied(x)
            sound = deviations(transformed) > _LEAST_SPREAD * np.abs(means(transformed))
        self._skip(x, {"it would lose its digits": ~sound | np.isinf(transformed).any(axis=0)})

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        x = self.values(data)
        with np.errstate(all="ignore"):
            transformed = self._applied(x)
        if not all_finite(transformed):
            failed = ~np.isfinite(transformed) & ~np.isnan(x)
            transformed[failed] = np.nan
            data = flag_cells(data, failed, [self.failure_cause(name) for name in self.names_])
        return self.rewrite(data, transformed)

    def express(self, row: Row) -> Row:
        changed = self.express_each(row, self.express_column, self.lambdas_)
        pairs = zip(row.at(self.positions_), changed.at(self.positions_), strict=True)
        return changed.flag([new.is_missing() & ~old.is_missing() for old, new in pairs])

    def describe(self) -> str:
        lambdas = ", ".join(f"{value:.3g}" for value in self.lambdas_[:_SHOWN])
        more = ", ..." if len(self.lambdas_) > _SHOWN else ""
        done = f"transformed {some_columns(self.names_)}"
        if lambdas:
            done += f" with lambda {lambdas}{more}"
        return account(done, self.skipped_)

    def _applied(self, x: Floats) -> Floats:
        transformed = np.empty(x.shape)
        for rows in blocks(len(x), x.shape[1], _CELLS_AT_ONCE):
            transformed[rows] = self.apply(x[rows], self.lambdas_)
        return transformed

    def _skip(self, x: Floats, reasons: dict[str, Bools]) -> Floats:
        """Give up the columns that have a reason, and return the others' values."""
        kept = np.ones(x.shape[1], dtype=bool)
        for reason, columns in reasons.items():
            self.skipped_[reason] = self.names_where(columns & kept)
            kept &= ~columns
        self.names_ = self.names_where(kept)
        self.positions_, self.lambdas_ = self.positions_[kept], self.lambdas_[kept]
        return x if kept.all() else x[:, kept]


@storable("box_cox")
class BoxCox(PowerStep):
    """Box and Cox (1964), with lambda in tenths from -2 to 2, as in caret."""

    name = "BoxCox"

    fudge: float = parameter(
        0.2, "How near lambda must be to 0 or 1 to count as it", low=0, high=0.5
    )

    def unsuitable(self, x: Floats) -> dict[str, Bools]:
        return {"not positive": np.asarray((x <= 0).any(axis=0))}

    def estimate(self, x: Floats) -> Floats:
        cost = _log_variance_after(np.log(x))
        bound = np.full(x.shape[1], 2.0)
        tenths = np.floor(10 * _minimise(cost, -bound, bound, steps=9)).clip(-20, 19)
        lambdas: Floats = (tenths + (cost((tenths + 1) / 10) < cost(tenths / 10))) / 10
        lambdas[self._near(lambdas, 0)] = 0.0
        return lambdas

    def needless(self, lambdas: Floats) -> dict[str, Bools]:
        return {"lambda is near 1": self._near(lambdas, 1) | (lambdas == 1)}

    def apply(self, x: Floats, lambdas: Floats) -> Floats:
        return _exponential(np.log(np.where(x > 0, x, np.nan)), lambdas)

    def express_column(self, x: Expression, power: float) -> Expression:
        return _express_exponential(expressing.log(x), power)

    def failure_cause(self, name: str) -> str:
        return f"'{name}' is outside what BoxCox can take (positive numbers)"

    def _near(self, lambdas: Floats, value: float) -> Bools:
        # Closed below and open above, which is how caret's answers fall.
        distance = np.round(lambdas - value, 9)
        return (-self.fudge <= distance) & (distance < self.fudge)


@storable("yeo_johnson")
class YeoJohnson(PowerStep):
    """Yeo and Johnson (2000), which takes zero and negative values too."""

    name = "YeoJohnson"
    limit: ClassVar[float] = 3.0

    def estimate(self, x: Floats) -> Floats:
        positive, negative = (x > 0).any(axis=0), (x < 0).any(axis=0)
        signs = np.where((x < 0) | ~positive, -1.0, 1.0)
        logs = np.log1p(np.abs(x))
        # In a column of one sign, a shift changes no estimate and keeps the digits.
        logs -= np.where(positive & negative, 0.0, means(logs))
        stretch = means(signs * logs)

        def cost(lambdas: Floats) -> Floats:
            transformed = signs * _exponential(logs, 1 + signs * (lambdas - 1))
            return _log_variances(transformed) - 2 * (lambdas - 1) * stretch

        bound = np.full(x.shape[1], self.limit)
        return _minimise(cost, -bound, bound, steps=18)

    def needless(self, lambdas: Floats) -> dict[str, Bools]:
        return {f"lambda lies beyond ±{self.limit:g}": np.abs(lambdas) > self.limit - 1e-3}

    def apply(self, x: Floats, lambdas: Floats) -> Floats:
        signs = np.where(x < 0, -1.0, 1.0)
        return signs * _exponential(np.log1p(np.abs(x)), np.where(x < 0, 2 - lambdas, lambdas))

    def express_column(self, x: Expression, power: float) -> Expression:
        logs = expressing.log1p(abs(x))
        return where(
            x < 0, -_express_exponential(logs, 2 - power), _express_exponential(logs, power)
        )


@storable("expo_trans")
class ExpoTrans(PowerStep):
    """Manly's (1976) exponential transformation, with lambda from -4 to 4."""

    name = "expoTrans"

    def unsuitable(self, x: Floats) -> dict[str, Bools]:
        return {"too large for exp()": np.asarray((np.abs(x) > _LARGEST_EXPONENT).any(axis=0))}

    def estimate(self, x: Floats) -> Floats:
        reach = np.fmax.reduce(np.abs(x - means(x)), axis=0)
        bound = np.minimum(4.0, _LARGEST_EXPONENT / reach)
        return _minimise(_log_variance_after(x), -bound, bound, steps=26)

    def apply(self, x: Floats, lambdas: Floats) -> Floats:
        return _exponential(x, lambdas)

    def express_column(self, x: Expression, power: float) -> Expression:
        return _express_exponential(x, power)


def _exponential(x: Floats, lambdas: Floats) -> Floats:
    """(exp(lambda x) - 1) / lambda, which is x where lambda is 0."""
    transformed = x * lambdas
    np.expm1(transformed, out=transformed)
    transformed /= lambdas
    np.copyto(transformed, x, where=lambdas == 0)
    return transformed


def _express_exponential(x: Expression, power: float) -> Expression:
    if power == 0:
        return x
    exponent = where(x * power < expressing.LARGEST_EXPONENT, x * power, MISSING)
    return expressing.expm1(exponent) / power


def _log_variances(x: Floats) -> Floats:
    x -= means(x)
    x *= x
    return np.log(means(x))


def _log_variance_after(x: Floats) -> Callable[[Floats], Floats]:
    """What falls as the likelihood of `_exponential` rises. Centring takes out the Jacobian."""
    centred = x - means(x)
    return lambda lambdas: _log_variances(_exponential(centred, lambdas))


def _minimise(cost: Callable[[Floats], Floats], low: Floats, high: Floats, steps: int) -> Floats:
    """Every column's minimum at once: golden sections, then the vertex of a parabola."""
    best = high - _GOLDEN * (high - low)
    least = cost(best)
    for _ in range(steps):
        stop_if_cancelled()
        probe = low + high - best
        found = cost(probe)
        better = found < least
        best, worse = np.where(better, probe, best), np.where(better, best, probe)
        least = np.fmin(found, least)
        low, high = np.where(worse < best, worse, low), np.where(worse > best, worse, high)
    step = high - low
    below, above = cost(best - step), cost(best + step)
    move: Any = step * (below - above) / (2 * (below + above - 2 * least))
    vertex: Floats = np.clip(best + np.nan_to_num(move), low, high)
    return vertex
