"""The forward pass: add the pair of hinges that helps most, until one helps too little."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.mars import kernels
from circumflex.learners.mars.terms import FALLING, RISING, STRAIGHT, Factor

# The chance of following a run of noise that the default spans allow (Friedman, section 3.8).
SPAN_ALPHA = 0.05
# As in Fast MARS (Friedman 1993), only the most promising terms stay open to interactions.
MOST_PARENTS = 20
# The share of a hinge's variation that must be new to the model. R's earth asks for more in its
# first steps, which keeps the early terms well apart; asking the same gives the same knots.
EARLY_STEPS, EARLY_SHARE, LATE_SHARE = 7, 1e-2, 1e-5
WORST_GENERALISED_R2 = -10


@dataclass(frozen=True)
class Settings:
    """What shapes a forward pass. A span of None follows Friedman's formula."""

    degree: int
    max_terms: int
    threshold: float
    penalty: float
    min_span: int | None
    end_span: int | None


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
        self.directions = np.empty((capacity, len(x)))
        self.recipes = np.zeros((capacity, capacity))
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
        self.gaps = np.zeros_like(descending)
        np.subtract(descending[:, 1:], descending[:, :-1], out=self.gaps[:, 1:])

    def _search(self, least_share: float) -> Parent:
        best = self.parents[0]
        for parent in self.parents:
            stop_if_cancelled()
            parent.gain, parent.column, parent.place, parent.line_is_new = kernels.best_knot(
                self.order,
                self.gaps,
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
        sizes = np.array([1, len(self.terms) + 1 + (best.line_is_new and self._is_bent(best))])
        without, with_terms = gcv_factor(sizes, self.n_rows, self.settings.penalty)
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
            values, index, self.directions, self.recipes, self.residuals, self.effects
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
            self.gaps,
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
