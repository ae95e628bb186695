"""Generalised additive models: a thin plate regression spline for each column (Wood 2003)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circumflex.core import expressing
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import family_of
from circumflex.learners.linear.irls import SEPARATED
from circumflex.learners.linear.least_squares import (
    least_squares,
    less_offset,
    offset_or_zeros,
    with_weight,
)
from circumflex.learners.linear.model import FAMILY, express_scores, predict_scores
from circumflex.learners.smoothness import (
    FamilyFitter,
    NormalFitter,
    PenalisedFit,
    RidgeFitter,
    SmoothnessCriterion,
)

#: A column with no more distinct values than this gets a straight line.
MOST_VALUES_FOR_A_LINE = 10
_LEAST_DIMENSION = 3
_FIRST_SHARE_OF_FREEDOM = 0.4
# The kernel's eigenvalues fall with the fourth power of their rank, so few sweeps find the first.
_SPARE_VECTORS, _SWEEPS = 12, 3
_ROUNDING = 1e-12


class AdditiveModel(Learner):
    """The link is a linear predictor, `line_`, plus `bends_`: each spline less its line."""

    select: bool = parameter(False, "Whether a spline may be penalised away altogether")
    method: str = parameter("GCV.Cp", "What chooses the smoothness", choices=("GCV.Cp", "REML"))
    k: int = parameter(10, "Dimension of each spline's basis", low=3, high=100)
    family: str | None = FAMILY
    max_knots: int = parameter(2000, "Most values of a column that a spline keeps as knots", low=3)

    line_: Floats
    bends_: dict[int, ThinPlateSplines]
    #: Each column's effective degrees of freedom.
    freedom_: Floats
    importance_: Floats
    explained_: float
    n_rows_: int

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.n_rows_ = len(data)
        data, copies = with_weight(data).with_effective_weights().distinct()
        # Copies of a row are no new evidence. Counted as such, they would pay for wiggles.
        counts = copies * copies.sum() / np.square(copies).sum()
        weights, n_rows = data.weights_or_ones * counts, float(counts.sum())
        terms = _AdditiveDesign(data, weights, n_rows, self.k, max(self.max_knots, self.k))
        fitter: RidgeFitter
        if (family := family_of(data, self.family, weights)) is None:
            level = float(np.average(less_offset(data), weights=weights))
            fitter = NormalFitter(terms.design, n_rows, less_offset(data) - level, weights)
        else:
            level = 0.0
            fitter = FamilyFitter(terms.design, n_rows, family, offset_or_zeros(data))
        members = terms.penalties(self.select)
        start = _first_penalties(fitter, members, weights, family.y if family else None)
        fit = SmoothnessCriterion(fitter, members, self.method == "REML").best_fit(start)
        self.line_, self.bends_ = terms.in_own_units(fit.coefficients)
        self.line_[0] += level
        self._summarise(terms.owners, fitter, fit, weights)
        if data.outcome.classes and self.explained_ > 1 - 1e-3:
            note(SEPARATED)

    def _summarise(
        self, owners: Ints, fitter: RidgeFitter, fit: PenalisedFit, weights: Floats
    ) -> None:
        self.freedom_ = np.bincount(owners[1:], fit.freedom[1:], len(self.columns_)).astype(float)
        # An overwhelming penalty leaves the intercept alone.
        null = fitter.fit(np.where(owners < 0, 0.0, 1e12 * fit.gram.diagonal().max()), None)
        self.explained_ = 1 - fit.deviance / null.deviance if null.deviance else 0.0
        self.importance_ = np.zeros(len(self.columns_))
        for column in np.unique(owners[1:]):
            curve = fitter.design[:, owners == column] @ fit.coefficients[owners == column]
            self.importance_[column] = np.sqrt(np.average(np.square(curve), weights=weights))

    def predict_dataset(self, data: Dataset) -> Prediction:
        bent = offset_or_zeros(data).copy()
        for column, spline in self.bends_.items():
            bent += spline.at(data.x[:, column])[:, 0]
        return predict_scores(
            self.line_[None], replace(data, offset=bent), self.family == "poisson"
        )

    def express(self, row: Row) -> Answer:
        bends = [spline.express(row.values[column]) for column, spline in self.bends_.items()]
        bent = replace(row, offset=expressing.total([row.offset, *bends]))
        return express_scores(self.line_[None], bent, self.family == "poisson")

    def importance(self) -> Floats:
        return self.importance_

    @property
    def degrees_of_freedom(self) -> pd.Series:
        """Each spline's effective degrees of freedom: 1 is a straight line, and 0 no effect."""
        names = [self.columns_[column].name for column in self.bends_]
        return pd.Series(self.freedom_[list(self.bends_)], names, name="edf")

    @property
    def coefficients(self) -> pd.Series:
        """The slopes of the columns that have no spline, by name."""
        names = [column.name for column in self.columns_]
        slopes = pd.Series(self.line_[1:], names, name="Estimate")
        return slopes.iloc[np.delete(np.arange(len(names)), list(self.bends_))]

    def describe(self) -> str:
        criterion = "UBRE" if self.outcome_.classes or self.family == "poisson" else "GCV"
        lines = [
            f"Additive model of {self.outcome_.name}, on {count(self.n_rows_, 'row')}",
            f"Smoothness by {'REML' if self.method == 'REML' else criterion}. It spends "
            f"{1 + self.freedom_.sum():.1f} degrees of freedom, and explains "
            f"{self.explained_:.1%} of the deviance.",
        ]
        if self.outcome_.classes:
            lines.append(printing.log_odds_line(self.outcome_))
        elif self.family == "poisson":
            lines.append(printing.LOG_COUNTS)
        if self.bends_:
            edf = self.degrees_of_freedom
            cells = [f"{max(value, 0):.2f}" for value in edf]
            lines += [
                "\nSplines, with effective degrees of freedom (1 is a straight line, 0 no effect):",
                printing.aligned([f"s({name})" for name in edf.index], [("edf", cells)]),
            ]
        if len(self.coefficients):
            lines += ["\nStraight lines:", printing.numbers_table(self.coefficients.to_frame())]
        return "\n".join(lines)

    def check_state(self) -> None:
        n_columns = len(self.columns_)
        require(self.line_.shape == (n_columns + 1,), "the coefficients")
        require(self.freedom_.shape == self.importance_.shape == (n_columns,), "the summary")
        require(all(column in range(n_columns) for column in self.bends_), "the splines' columns")


@storable("additive_classifier")
class AdditiveClassifier(Classifier, AdditiveModel):
    """An additive model of the log-odds.

    >>> x = np.c_[:40]
    >>> AdditiveClassifier().fit(x, abs(x[:, 0] - 20) < 9).predict([[2], [20], [38]]).tolist()
    [False, True, False]
    """

    takes_many_classes = False


@storable("additive_regressor")
class AdditiveRegressor(AdditiveModel):
    """An additive model of a number, or of the logarithm of an expected count.

    >>> x = np.linspace(0, 3, 40)
    >>> AdditiveRegressor().fit(np.c_[x], np.sin(x)).predict([[np.pi / 2]]).round(2).tolist()
    [1.0]
    """


class _AdditiveDesign:
    """The `design`: ones, a line for each column that is not aliased, and then the bends.

    `owners` gives the column behind each of its own, and -1 for the ones.
    """

    def __init__(
        self, data: Dataset, weights: Floats, n_rows: float, dimension: int, max_knots: int
    ) -> None:
        self.n_columns = data.n_columns
        self.lines = least_squares(data.x, np.zeros(len(data)), weights).kept
        values = {column: np.unique(data.x[:, column]) for column in self.lines.tolist()}
        curved = [column for column in values if len(values[column]) > MOST_VALUES_FOR_A_LINE]
        if len(values) + len(curved) * (dimension - 2) >= n_rows:
            # With a coefficient for every row, the criterion would favour passing through them.
            dimension = 2 + int(n_rows / 2 - len(values)) // max(len(curved), 1)
        self.bases = {
            column: wiggly_basis(values[column], min(dimension, len(values[column])), max_knots)
            for column in curved
            if dimension >= _LEAST_DIMENSION
        }
        bends = [basis.at(data.x[:, column]) for column, basis in self.bases.items()]
        self.design = np.column_stack([np.ones(len(data)), data.x[:, self.lines], *bends])
        widths = [each.shape[1] for each in bends]
        self.owners = np.r_[-1, self.lines, np.repeat(list(self.bases), widths)].astype(np.int64)
        self.centre = np.append(0, np.average(self.design[:, 1:], axis=0, weights=weights))
        self.design -= self.centre
        self.is_line = np.arange(len(self.owners)) <= len(self.lines)
        self.spread = np.where(self.is_line, np.abs(self.design).max(axis=0), 1.0)
        self.design /= self.spread

    def penalties(self, select: bool) -> Floats:
        """One on each spline's bends, and with `select` one on its line (Marra and Wood 2011)."""
        own = self.owners[:, None] == np.array(list(self.bases))
        members = own & ~self.is_line[:, None]
        if select:
            members = np.hstack([members, own & self.is_line[:, None]])
        return np.asarray(members[:, members.any(axis=0)], dtype=np.float64)

    def in_own_units(self, coefficients: Floats) -> tuple[Floats, dict[int, ThinPlateSplines]]:
        coefficients, line = coefficients / self.spread, np.zeros(self.n_columns + 1)
        line[self.owners[self.is_line] + 1] = coefficients[self.is_line]
        line[0] -= self.centre @ coefficients
        return line, {
            column: basis.combined(coefficients[(self.owners == column) & ~self.is_line])
            for column, basis in self.bases.items()
        }


def _first_penalties(
    fitter: RidgeFitter, members: Floats, weights: Floats, y: Floats | None
) -> Floats:
    """Logarithms of penalties that leave each term a middling share of its freedom."""
    mean = 1.0 if y is None else max(float(np.average(y, weights=weights)), 1e-3)
    sizes = np.log(mean * weights @ np.square(fitter.design))
    typical: Floats = sizes @ members / members.sum(axis=0)
    return typical + float(np.log(1 / _FIRST_SHARE_OF_FREEDOM - 1))


@storable("cubic_splines")
@dataclass(frozen=True, eq=False)
class ThinPlateSplines:
    """Natural cubic splines: for each column of `heights`, the sum of height * |x - knot|**3.

    `knots` are sorted, and measured from `centre` in units of `reach`.
    """

    centre: float
    reach: float
    knots: Floats
    heights: Floats

    def at(self, x: Floats) -> Floats:
        """(rows, splines). Beyond the knots each is a straight line."""
        places = (x - self.centre) / self.reach
        inside = np.clip(places, self.knots[0], self.knots[-1])
        end_slopes = 3 * np.square(self.knots) @ self.heights
        beyond = np.abs(places - inside)[:, None] * end_slopes
        return np.asarray(_cubic_sums(inside, self.knots, self.heights) + beyond)

    def express(self, x: Expression) -> Expression:
        """The first spline."""
        return expressing.polynomial_pieces(x, self.at, self.places, 3, outer_degree=1)[0]

    @property
    def places(self) -> Floats:
        """The knots in the column's own units."""
        return self.knots * self.reach + self.centre

    def combined(self, coefficients: Floats) -> ThinPlateSplines:
        return replace(self, heights=self.heights @ coefficients[:, None])

    def check_state(self) -> None:
        require(self.knots.ndim == 1 and len(self.knots), "a spline's knots")
        require(self.heights.shape == (len(self.knots), 1), "a spline's heights")


def wiggly_basis(values: Floats, dimension: int, max_knots: int) -> ThinPlateSplines:
    """The bends of a spline on sorted, distinct `values`, without its constant and its line.

    The roughness of a combination is the sum of its squared coefficients.
    """
    if len(values) > max_knots:
        values = values[np.linspace(0, len(values) - 1, max_knots).round().astype(int)]
    centre, reach = float(np.median(values)), float(np.ptp(values))
    knots = (values - centre) / reach
    sizes, vectors = _leading_eigenvectors(knots, dimension)
    # Heights that sum to zero against a constant and a line make the spline a natural one.
    lines = vectors.T @ np.column_stack([np.ones(len(knots)), knots])
    allowed = np.linalg.qr(lines, mode="complete")[0][:, 2:]
    roughness, shapes = np.linalg.eigh(allowed.T * sizes @ allowed)
    real = roughness > _ROUNDING * np.abs(sizes).max()
    heights = vectors @ allowed @ shapes[:, real] / np.sqrt(roughness[real])
    return ThinPlateSplines(centre, reach, knots, heights)


def _leading_eigenvectors(knots: Floats, number: int) -> tuple[Floats, Floats]:
    """Of the matrix of cubed distances, by subspace iteration, without forming it."""
    width = min(number + _SPARE_VECTORS, len(knots))
    images = np.random.default_rng(0).standard_normal((len(knots), width))
    for _ in range(_SWEEPS + 1):
        basis = np.linalg.qr(images)[0]
        images = _cubic_sums(knots, knots, basis)
    sizes, vectors = np.linalg.eigh(basis.T @ images)
    largest = np.argsort(-np.abs(sizes))[:number]
    return sizes[largest], basis @ vectors[:, largest]


def _cubic_sums(places: Floats, knots: Floats, heights: Floats) -> Floats:
    """Between two knots the sum is a cubic, whose coefficients are running totals."""
    below, sums = knots.searchsorted(places), np.zeros((len(places), heights.shape[1]))
    totals, terms = np.zeros((len(knots) + 1, heights.shape[1])), heights
    for factor in (1, -3, 3, -1):
        np.cumsum(terms, axis=0, out=totals[1:])
        sums *= places[:, None]
        sums += (factor * (2 * totals - totals[-1]))[below]
        terms = terms * knots[:, None]
    return sums
