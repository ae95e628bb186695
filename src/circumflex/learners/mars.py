"""Multivariate adaptive regression splines (Friedman 1991), and discriminants built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners import mars_kernels as kernels
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.discriminant import Discriminants
from circumflex.learners.linear.families import softmax
from circumflex.learners.linear.irls import fit_logistic
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.linear.model import LinearScores, express_scores, predict_scores

_ROWS_AT_ONCE = 50_000

ABSENT, RISING, FALLING, STRAIGHT = 0, 1, -1, 2

# The chance of following a run of noise that the default spans allow (Friedman, section 3.8).
SPAN_ALPHA = 0.05
# As in Fast MARS (Friedman 1993), only the most promising terms stay open to interactions.
MOST_PARENTS = 20
# The share of a hinge's variation that must be new to the model. R's earth asks for more in its
# first steps, which keeps the early terms well apart; asking the same gives the same knots.
EARLY_STEPS, EARLY_SHARE, LATE_SHARE = 7, 1e-2, 1e-5
WORST_GENERALISED_R2 = -10


class Mars(LinearScores, Learner):
    """Hinge terms of up to `degree` factors, pruned by GCV to at most `n_prune`.

    `table_` has a coefficient for each of `terms_`, of which the intercept is the first.
    """

    title = "MARS"

    n_prune: int | None = parameter(None, "Most terms to keep, with the intercept", int, low=1)
    degree: int = parameter(1, "Most hinges in a product", low=1, high=10)
    nk: int | None = parameter(
        None, "Most terms in the forward pass: 21 to 201", int, low=1, high=1000
    )
    thresh: float = parameter(0.001, "Least gain in R2 for another term", low=0, high=1)

    terms_: Terms
    importance_: Floats
    n_grown_: int
    stopped_because_: str
    r2_: float
    generalised_r2_: float

    def responses(self, data: Dataset) -> Floats:
        """(responses, rows): what the hinges are chosen to fit by least squares."""
        return data.y[None]

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        return path.coefficients[size - 1, :size].T

    def answer(self, table: Floats, basis: Dataset) -> Prediction:
        return predict_scores(table, basis)

    def express_answer(self, basis: Row) -> Answer:
        return express_scores(self.table_, basis)

    def search(self, data: Dataset) -> PruningPath:
        data, copies = with_weight(data).distinct()
        nk = self.nk or min(200, max(20, 2 * data.n_columns)) + 1
        settings = Settings(self.degree, nk, self.thresh, penalty=3 if self.degree > 1 else 2)
        weights = data.weights_or_ones / np.average(data.weights_or_ones, weights=copies)
        return prune(ForwardPass(data.x, self.responses(data), weights, copies, settings))

    def predict_each(self, train: Dataset, test: Dataset, most: Sequence[int | None]) -> Prediction:
        """What the best model within each of the sizes `most` predicts, from one forward pass."""
        path = self.search(train)
        sizes, basis = [path.best_size(each) for each in most], path.terms.evaluate(test.x)
        answers = {
            size: self.answer(
                self.coefficients_for(train, path, size),
                test.with_x(basis[:, path.subsets[size - 1]][:, 1:]),
            )
            for size in set(sizes)
        }
        return Prediction.stack([answers[size] for size in sizes])

    def learn(self, data: Dataset, options: FitOptions) -> None:
        path = self.search(data)
        size = path.best_size(self.n_prune)
        self.terms_ = path.terms[path.subsets[size - 1]]
        self.table_ = np.ascontiguousarray(self.coefficients_for(data, path, size))
        self.importance_ = path.importance(size, data.n_columns)
        self.n_grown_, self.stopped_because_ = len(path.terms), path.stopped_because
        with np.errstate(invalid="ignore", divide="ignore"):
            self.r2_ = float(1 - path.rss[size - 1] / path.rss[0])
            self.generalised_r2_ = float(1 - path.gcv[size - 1] / path.gcv[0])

    def predict_dataset(self, data: Dataset) -> Prediction:
        starts = range(0, max(len(data), 1), _ROWS_AT_ONCE)
        blocks = [self.terms_.evaluate(data.x[at : at + _ROWS_AT_ONCE])[:, 1:] for at in starts]
        return self.answer(self.table_, data.with_x(np.vstack(blocks)))

    def express(self, row: Row) -> Answer:
        return self.express_answer(row.with_values(self.terms_.express(row.values)[1:]))

    def importance(self) -> Floats:
        return self.importance_

    @property
    def term_names(self) -> list[str]:
        return self.terms_.labels([column.name for column in self.columns_])

    def describe(self) -> str:
        n_columns = len(self.columns_)
        used = int(self.terms_.uses(n_columns).any(axis=0).sum())
        return (
            f"{self.title} for {self.outcome_.name}\n\n{self.printed_coefficients()}\n\n"
            f"Selected {len(self.terms_)} of {count(self.n_grown_, 'term')}, and {used:,} of "
            f"{count(n_columns, 'column')}. h(x) is x where that is positive, and else 0.\n"
            f"The forward pass stopped because {self.stopped_because_}.\n"
            f"R2 {self.r2_:.4f}, and {self.generalised_r2_:.4f} by generalised cross-validation."
        )

    def check_state(self) -> None:
        shapes = {(n, len(self.terms_)) for n in (1, self.outcome_.n_classes or 1)}
        require(self.table_.shape in shapes, "the coefficients")
        require((self.terms_.columns < len(self.columns_)).all(), "the terms' columns")


@storable("mars_regressor")
class MarsRegressor(Mars):
    """MARS for a number.

    >>> x = np.arange(60.0)[:, None]
    >>> MarsRegressor().fit(x, 2 * x[:, 0]).predict([[70]]).round(6).tolist()
    [140.0]
    """


@storable("mars_classifier")
class MarsClassifier(Classifier, Mars):
    """Hinges chosen by least squares, then logistic regression for each class against the rest."""

    def responses(self, data: Dataset) -> Floats:
        n_classes = data.outcome.n_classes
        events = np.array([data.outcome.positive]) if n_classes == 2 else np.arange(n_classes)
        return np.asarray(data.y == events[:, None], dtype=np.float64)

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        data, copies = with_weight(data).distinct()
        basis = np.ascontiguousarray(path.terms[path.subsets[size - 1]].evaluate(data.x)[:, 1:])
        weights = data.weights_or_ones * copies
        fits = [fit_logistic(basis, events, weights) for events in self.responses(data)]
        return np.array([[fit.intercept, *fit.slopes] for fit in fits])

    def answer(self, table: Floats, basis: Dataset) -> Prediction:
        if len(table) == 1:
            return predict_scores(table, basis)
        log_odds = basis.x @ table[:, 1:].T + table[:, 0]
        return Prediction.from_probabilities(softmax(-np.logaddexp(0, -log_odds)))

    def express_answer(self, basis: Row) -> Answer:
        if len(self.table_) == 1:
            return express_scores(self.table_, basis)
        log_odds = [graph.linear(basis.values, line[1:], line[0]) for line in self.table_]
        return basis.answer(expressing.shares_of(list(map(expressing.expit, log_odds))))


@storable("fda_classifier")
class FlexibleDiscriminant(Classifier, Mars):
    """Hinges chosen by optimal scoring, then LDA on them (Hastie, Tibshirani and Buja 1994)."""

    title = "Flexible discriminant analysis"

    def responses(self, data: Dataset) -> Floats:
        indicators = np.asarray(data.y == np.unique(data.y)[:, None], dtype=np.float64)
        scores: Floats = indicators / np.sqrt(indicators.mean(axis=1, keepdims=True))
        return scores[:1] if len(scores) == 2 else scores

    def coefficients_for(self, data: Dataset, path: PruningPath, size: int) -> Floats:
        basis = path.terms[path.subsets[size - 1]].evaluate(data.x)[:, 1:]
        return Discriminants(basis, data.y, data.outcome.n_classes).table


class Factor(NamedTuple):
    """max(x - knot, 0) when `RISING`, max(knot - x, 0) when `FALLING`, else x - knot."""

    column: int
    shape: int
    knot: float


@storable("hinge_terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """One row per term, the intercept first, and one column per `Factor` of its product."""

    columns: Ints
    shapes: Ints
    knots: Floats

    @classmethod
    def from_factors(cls, terms: Sequence[tuple[Factor, ...]]) -> Terms:
        width, padding = max(1, *map(len, terms)), Factor(0, ABSENT, 0.0)
        table = np.array([term + (padding,) * (width - len(term)) for term in terms])
        return cls(table[..., 0].astype(np.int64), table[..., 1].astype(np.int64), table[..., 2])

    def __len__(self) -> int:
        return len(self.knots)

    def __getitem__(self, chosen: Array) -> Terms:
        return Terms(self.columns[chosen], self.shapes[chosen], self.knots[chosen])

    def evaluate(self, x: Floats) -> Floats:
        """The basis: one row for each row of `x`, and one column for each term."""
        basis = np.ones((len(x), len(self)))
        for columns, shapes, knots in zip(self.columns.T, self.shapes.T, self.knots.T, strict=True):
            factors = x.take(columns, axis=1)
            factors -= knots
            factors *= np.where(shapes == FALLING, -1.0, 1.0)
            np.maximum(factors, np.where(shapes == STRAIGHT, -np.inf, 0.0), out=factors)
            factors[:, shapes == ABSENT] = 1.0
            basis *= factors
        return basis

    def express(self, x: Sequence[Expression]) -> list[Expression]:
        basis = [graph.constant(1)] * len(self)
        for term, place in np.argwhere(self.shapes != ABSENT).tolist():
            shape, factor = self.shapes[term, place], x[self.columns[term, place]]
            factor -= self.knots[term, place]
            if shape != STRAIGHT:
                factor = expressing.clip(-factor if shape == FALLING else factor, 0)
            basis[term] = factor * basis[term]
        return basis

    def uses(self, n_columns: int) -> Bools:
        """Whether each term involves each column."""
        involved = np.zeros((len(self), n_columns), dtype=bool)
        present = self.shapes != ABSENT
        involved[np.nonzero(present)[0], self.columns[present]] = True
        return involved

    def labels(self, names: Sequence[str]) -> list[str]:
        """Each term as R's earth writes it, such as `h(age-56) * h(218-water)`."""
        return [
            " * ".join(
                _label(names[column], shape, knot)
                for column, shape, knot in zip(*term, strict=True)
                if shape != ABSENT
            )
            or "(Intercept)"
            for term in zip(self.columns, self.shapes, self.knots, strict=True)
        ]

    def check_state(self) -> None:
        require(self.knots.ndim == 2, "the knots")
        require(self.columns.shape == self.shapes.shape == self.knots.shape, "the terms' shapes")
        require(self.columns.dtype.kind == "i" and (self.columns >= 0).all(), "the terms' columns")


def _label(name: str, shape: int, knot: float) -> str:
    if shape == FALLING:
        return f"h({knot:.7g}-{name})"
    shifted = f"{name}{-knot:+.7g}" if knot else name
    if shape == RISING:
        return f"h({shifted})"
    return f"({shifted})" if knot else name


@dataclass(frozen=True)
class Settings:
    """What shapes a forward pass. A span of None follows Friedman's formula."""

    degree: int
    max_terms: int
    threshold: float
    penalty: float
    min_span: int | None = None
    end_span: int | None = None


def gcv_factor(n_terms: Array | int, n_rows: int, penalty: float) -> Floats:
    """What turns a residual sum of squares into generalised cross-validation's error."""
    spare = 1 - (n_terms + penalty * (n_terms - 1) / 2) / n_rows
    with np.errstate(divide="ignore"):
        factor: Floats = 1 / (n_rows * np.maximum(spare, 0.0) ** 2)
    return factor


@dataclass(eq=False)
class Parent:
    """A term that may take another factor, with the running sums of each candidate knot."""

    factors: tuple[Factor, ...]
    values: Floats
    taken: Ints
    starts: Ints
    places: Array
    sums: Floats
    directions_seen: int = 0
    gain: float = math.inf
    column: int = -1
    place: int = 0
    line_is_new: bool = False


class ForwardPass:
    """Grows terms for `responses` (responses by rows). A row stands for `copies` of itself.

    Sums over the terms already in the model are kept for every candidate knot, so a step costs
    a few passes over the data for each parent, however many terms there are.
    """

    def __init__(
        self, x: Floats, responses: Floats, weights: Floats, copies: Ints, settings: Settings
    ) -> None:
        self.x, self.copies, self.settings = x, copies, settings
        self.n_rows = int(copies.sum())
        self._sort_columns()
        roots = np.sqrt(weights * copies)
        capacity = min(settings.max_terms, len(x) + 1)
        self.gcv_factors = gcv_factor(np.arange(1, capacity + 3), self.n_rows, settings.penalty)
        self.directions = np.empty((capacity, len(x)))
        self.combinations = np.zeros((capacity, capacity))
        self.effects = np.zeros((capacity, len(responses)))
        self.residuals = np.ascontiguousarray(responses * roots)
        self.terms: list[tuple[Factor, ...]] = []
        self.parents: list[Parent] = []
        uncentred = self.loss
        self._add_term((), roots)
        # What is left of a constant response is rounding error.
        self.total = self.loss if self.loss > 1e-26 * uncentred else 0.0

    @property
    def loss(self) -> float:
        """The residual sum of squares."""
        return float(np.vdot(self.residuals, self.residuals))

    def run(self) -> str:
        """Add terms, and return the reason for stopping."""
        threshold = self.settings.threshold
        if not self.total:
            return "the outcome is constant"
        for step in range((self.settings.max_terms - 1) // 2):
            best = self._search(EARLY_SHARE if step < EARLY_STEPS else LATE_SHARE)
            if best.gain <= max(threshold, 1e-12) * self.total:
                return f"no further term raised R2 by {threshold:g}"
            if self._is_hopeless(best):
                return "there are too few rows for more terms"
            self._add_children(best)
            if self.loss <= threshold * self.total:
                return f"R2 reached {1 - threshold:g}"
        return f"it reached nk = {self.settings.max_terms}"

    def _sort_columns(self) -> None:
        descending = np.negative(self.x.T, order="C")
        self.order = descending.argsort(axis=1).astype(np.int32)
        descending.sort(axis=1)
        self.lowest = (descending < descending[:, -1:]).sum(axis=1, dtype=np.int64)
        self.falls = np.zeros_like(descending)
        np.subtract(descending[:, 1:], descending[:, :-1], out=self.falls[:, 1:])

    def _search(self, least_share: float) -> Parent:
        best = self.parents[0]
        for parent in self.parents:
            stop_if_cancelled()
            parent.gain, parent.column, parent.place, parent.line_is_new = kernels.best_knot(
                self.order,
                self.falls,
                parent.values,
                parent.taken,
                parent.starts,
                parent.places,
                parent.sums,
                self.directions[parent.directions_seen : len(self.terms)],
                self.residuals,
                least_share,
            )
            parent.directions_seen = len(self.terms)
            if parent.gain > best.gain * kernels.CLEAR_LEAD:
                best = parent
        while len(self.parents) > MOST_PARENTS:
            self.parents.remove(min(self.parents[1:], key=lambda parent: parent.gain))
        return best

    def _is_hopeless(self, best: Parent) -> bool:
        n_added = 2 if best.line_is_new and self._is_bent(best) else 1
        without, with_terms = self.gcv_factors[0], self.gcv_factors[len(self.terms) + n_added - 1]
        if math.isinf(with_terms):
            return True
        ratio = (self.loss - best.gain) * with_terms / (self.total * without)
        return bool(self.settings.threshold and 1 - ratio < WORST_GENERALISED_R2)

    def _is_bent(self, parent: Parent) -> bool:
        return bool(parent.place < self.lowest[parent.column])

    def _add_children(self, parent: Parent) -> None:
        column = parent.column
        knot = float(self.x[self.order[column, parent.place], column])
        above = self.x[:, column] - knot
        shape = RISING if self._is_bent(parent) else STRAIGHT
        rising = parent.values * np.maximum(above, 0)
        self._add_term((*parent.factors, Factor(column, shape, knot)), rising)
        if shape == RISING and parent.line_is_new:
            falling = parent.values * np.maximum(-above, 0)
            self._add_term((*parent.factors, Factor(column, FALLING, knot)), falling)

    def _add_term(self, factors: tuple[Factor, ...], values: Floats) -> None:
        index = len(self.terms)
        if index < len(self.directions) and kernels.add_direction(
            values, index, self.directions, self.combinations, self.residuals, self.effects
        ):
            self.terms.append(factors)
            if len(factors) < self.settings.degree:
                self.parents.append(self._parent(factors, values))

    def _parent(self, factors: tuple[Factor, ...], values: Floats) -> Parent:
        n_columns = self.x.shape[1]
        first, last, min_span = self._knot_rows(int(self.copies[values != 0].sum()), bool(factors))
        most_knots = n_columns * (max(last - first, 0) // min_span + 2)
        starts = np.empty(n_columns + 1, dtype=np.int64)
        places, sums = np.empty(most_knots, dtype=np.int32), np.empty((most_knots, 3))
        kernels.place_knots(
            self.order,
            self.falls,
            self.lowest,
            self.copies,
            values,
            self.directions[0],
            first,
            last,
            min_span,
            starts,
            places,
            sums,
        )
        taken = np.array([factor.column for factor in factors], dtype=np.int64)
        return Parent(factors, values, taken, starts, places, sums)

    def _knot_rows(self, n_rows: int, interacts: bool) -> tuple[int, int, int]:
        """How many of a parent's rows lie above its first and last knots, and between two."""
        n_columns, settings = self.x.shape[1], self.settings
        runs = -math.log(1 - SPAN_ALPHA) / (n_columns * n_rows)
        min_span = int(settings.min_span or max(1, -math.log2(runs) / 2.5))
        end_span = int(settings.end_span or 3 - math.log2(SPAN_ALPHA / n_columns))
        end_span = max(1, min(end_span * (2 if interacts else 1), self.n_rows // 2 - 1))
        last = n_rows - 1 - end_span
        slack = (last - end_span) % min_span
        return end_span + (slack + 1) // 2, last, min_span


@dataclass(frozen=True, eq=False)
class PruningPath:
    """Entry k of each array describes the model of k + 1 of the forward pass's `terms`.

    `coefficients` is sizes by the subset's own terms by responses, padded with zeros.
    """

    terms: Terms
    stopped_because: str
    subsets: Bools
    coefficients: Floats
    rss: Floats
    gcv: Floats

    def best_size(self, most: int | None) -> int:
        """The number of terms, up to `most`, with the least GCV."""
        return int(self.gcv[:most].argmin()) + 1

    def importance(self, size: int, n_columns: int) -> Floats:
        """The root of the fall in GCV, summed over the subsets up to `size` that use a column."""
        uses = self.subsets[1:size] @ self.terms.uses(n_columns)
        gains = -np.diff(self.gcv[:size]) / self.gcv[0]
        importance: Floats = np.sqrt(np.maximum(gains @ uses, 0))
        return importance


def prune(forward: ForwardPass) -> PruningPath:
    """Run the forward pass, then take its terms away one by one."""
    stopped_because = forward.run()
    n_terms = len(forward.terms)
    subsets = np.ones((n_terms, n_terms), dtype=bool)
    rss = np.full(n_terms, np.inf)
    coefficients = np.zeros((n_terms, n_terms, len(forward.residuals)))
    combinations = forward.combinations[:n_terms, :n_terms].copy()
    kernels.eliminate(combinations, forward.effects[:n_terms], subsets, rss, coefficients)
    rss += forward.loss
    factors = forward.gcv_factors[:n_terms]
    gcv = np.multiply(rss, factors, out=np.full(n_terms, np.inf), where=np.isfinite(factors))
    terms = Terms.from_factors(forward.terms)
    return PruningPath(terms, stopped_because, subsets, coefficients, rss, gcv)
