"""Support vector machines that scale their inputs, as kernlab's do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import match_name
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import in_threads
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.matrices import Standardiser
from circumflex.learners.svm_solver import (
    KERNELS,
    Machine,
    Problem,
    Similarity,
    distinct_problem,
    estimate_sigma,
)
from circumflex.resampling.drawing import folds_within_fit

_INNER_FOLDS = 3

_SLOPES = (1e-3, 1e9)
_LEAST_PAIRWISE = 1e-7


@storable("svm_solution")
@dataclass(frozen=True, eq=False)
class Solution:
    """A machine with its scaling. `slopes` is None where no probabilities were asked for."""

    machine: Machine
    inputs: Standardiser
    outcome: Standardiser | None
    slopes: Floats | None

    def predict(self, x: Floats, n_classes: int) -> Prediction:
        scores, classes = self.inputs.apply(x), self.machine.classes
        if self.outcome is not None:
            return Prediction(self.outcome.undo(self.machine.decide(scores))[:, 0])
        winners = np.empty(len(x), dtype=np.int64)
        probabilities = np.zeros((len(x), n_classes))
        for rows, decisions in self.machine.decide_in_blocks(scores):
            winners[rows] = classes[vote(decisions, len(classes))]
            if self.slopes is not None:
                probabilities[rows, classes] = couple(decisions * self.slopes, len(classes))
        return Prediction(winners, None if self.slopes is None else probabilities)


class Svm(Learner):
    """C-classification or epsilon-regression, with a linear, radial or polynomial kernel."""

    holds_rows = "the support vectors"

    kernel: str = parameter("radial", "The similarity of two rows", choices=KERNELS)
    C: float = parameter(1.0, "Cost of a row on the wrong side of the margin", above=0)
    sigma: float | None = parameter(
        None, "Inverse width of the kernel; estimated if None", float, above=0
    )
    degree: int = parameter(1, "Degree of the polynomial", low=1, high=100)
    scale: float = parameter(1.0, "Multiplier of the inner product", above=0)
    epsilon: float = parameter(0.1, "For regression, the error that costs nothing, in SDs", low=0)
    random_state: Any = parameter(0)

    solution_: Solution

    def learn(self, data: Dataset, options: FitOptions) -> None:
        (self.solution_,) = self.solve(data, [self.C], options)

    def solve(self, data: Dataset, costs: Sequence[float], options: FitOptions) -> list[Solution]:
        """A solution for each of `costs`, all from one kernel matrix."""
        inputs = Standardiser.of(data.x, ddof=1)
        scores = inputs.apply(data.x)
        outcome, targets, epsilon = None, data.y, None
        if not data.outcome.classes:
            outcome = Standardiser.of(data.y[:, None], ddof=1)
            targets, epsilon = outcome.apply(data.y[:, None])[:, 0], self.epsilon
        problem, places = distinct_problem(
            self._similarity(data), scores, targets, epsilon, options.threads
        )
        if outcome is None and options.probabilities:
            solved = _with_slopes(problem, places, data, costs, options)
            return [Solution(machine, inputs, None, slopes) for machine, slopes in solved]
        fits = [functools.partial(problem.solve, cost) for cost in costs]
        return [Solution(fit, inputs, outcome, None) for fit in in_threads(fits, options.threads)]

    def _similarity(self, data: Dataset) -> Similarity:
        kind = match_name("kernel", self.kernel, KERNELS)
        if kind == "radial":
            return Similarity(kind, float(self.sigma or estimate_sigma(data.x)))
        if kind == "polynomial":
            return Similarity(kind, float(self.scale), int(self.degree))
        return Similarity(kind)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.solution_.predict(data.x, self.outcome_.n_classes)

    def describe(self) -> str:
        machine, slopes = self.solution_.machine, self.solution_.slopes
        kernel = machine.similarity
        settings = {
            "linear": "",
            "radial": f", sigma = {kernel.gamma:.4g}",
            "polynomial": f", degree = {kernel.degree}, scale = {kernel.gamma:.4g}, offset = 1",
        }
        labels = [self.outcome_.classes[code] for code in machine.classes]
        lines = [
            f"Support vector machine for {self.outcome_.task}, on scaled predictors",
            f"Kernel: {kernel.kind}{settings[kernel.kind]}",
            f"Cost: C = {self.C:g}" + ("" if labels else f", epsilon = {self.epsilon:g}"),
            f"Support vectors: {len(machine.vectors):,}",
        ]
        if labels:
            sizes = zip(labels, machine.sizes, strict=True)
            lines[-1] += f" ({', '.join(f'{label} {size:,}' for label, size in sizes)})"
        if slopes is not None and len(slopes) == 1:
            lines.append(f"Probabilities: a sigmoid of the decision value, slope {slopes[0]:.4g}")
        elif slopes is not None:
            lines.append(f"Probabilities: coupled from {len(slopes):,} one-against-one sigmoids")
        return "\n".join(lines)

    def check_state(self) -> None:
        solution, n_classes = self.solution_, self.outcome_.n_classes
        machine, slopes = solution.machine, solution.slopes
        solution.inputs.require_columns(len(self.columns_))
        require(machine.vectors.shape[1] == len(self.columns_), "the support vectors' width")
        require(((machine.classes >= 0) & (machine.classes < n_classes)).all(), "class codes")
        require(bool(len(machine.classes)) == bool(n_classes), "the classes")
        require((solution.outcome is None) == bool(n_classes), "the outcome's scaling")
        if solution.outcome is not None:
            solution.outcome.require_columns(1)
        require(slopes is None or slopes.shape == machine.intercepts.shape, "the slopes")


def _with_slopes(
    problem: Problem, places: Ints, data: Dataset, costs: Sequence[float], options: FitOptions
) -> list[tuple[Machine, Floats]]:
    """For each cost, the machine, and the slopes that inner held-out rows give its sigmoids."""
    folds = folds_within_fit(data.units, data.y, _INNER_FOLDS, options.seed)
    n_classes = data.outcome.n_classes
    margins = np.full((len(costs), len(data), n_classes), np.nan)

    def hold_out(fold: int) -> None:
        held = folds == fold
        if held.all() or not held.any():
            return
        # The other folds' rows, on the same kernel matrix.
        inner = replace(problem, copies=np.bincount(places[~held], minlength=len(problem.points)))
        scores, y = problem.points[places[held]], data.y[held]
        for position, cost in enumerate(costs):
            margins[position, held] = held_out_margins(inner.solve(cost), scores, y, n_classes)

    tasks: list[Callable[[], Any]] = [functools.partial(problem.solve, cost) for cost in costs]
    tasks += [functools.partial(hold_out, fold) for fold in range(_INNER_FOLDS)]
    machines = list(in_threads(tasks, options.threads))[: len(costs)]
    return [
        (machine, fit_slopes(held_out, data.y, machine.classes))
        for machine, held_out in zip(machines, margins, strict=True)
    ]


@storable("svm_classifier")
class SvmClassifier(Classifier, Svm):
    """A support vector classifier.

    >>> SvmClassifier("linear").fit([[0], [1], [8], [9]], list("aabb")).predict([[7]]).tolist()
    ['b']
    """


@storable("svm_regressor")
class SvmRegressor(Svm):
    """A support vector regression.

    >>> model = SvmRegressor("linear").fit([[0], [1], [2]], [0, 10, 20])
    >>> model.predict([[1]]).round().tolist()
    [10.0]
    """


def vote(decisions: Floats, n_classes: int) -> Ints:
    """The class that wins most pairs. A tie goes to the one that wins by most."""
    margins = _square(decisions, -decisions, n_classes)
    wins = np.sign(margins).sum(axis=2)
    leading = wins == wins.max(axis=1, keepdims=True)
    winners: Ints = np.where(leading, margins.sum(axis=2), -np.inf).argmax(axis=1)
    return winners


def couple(log_odds: Floats, n_classes: int) -> Floats:
    """The probabilities that best agree with each pair's (Wu, Lin and Weng 2004, method 2)."""
    if n_classes == 2:
        return np.column_stack([expit(log_odds), expit(-log_odds)])
    first_wins = np.clip(expit(log_odds), _LEAST_PAIRWISE, 1 - _LEAST_PAIRWISE)
    beats = _square(first_wins, 1 - first_wins, n_classes)
    # Minimising p'Qp under sum(p) = 1 gives p in proportion to (Q + 11')^-1 1.
    system = 1 - beats * beats.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] += np.square(beats).sum(axis=1)
    shares = np.linalg.solve(system, np.ones((n_classes, 1)))[:, :, 0].clip(min=0)
    probabilities: Floats = shares / shares.sum(axis=1, keepdims=True)
    return probabilities


def _square(upper: Floats, lower: Floats, n_classes: int) -> Floats:
    """(rows, classes, classes), from each row's values for the pairs of classes, both ways."""
    first, second = np.triu_indices(n_classes, 1)
    square = np.zeros((len(upper), n_classes, n_classes))
    square[:, first, second], square[:, second, first] = upper, lower
    return square


def held_out_margins(machine: Machine, scores: Floats, y: Ints, n_classes: int) -> Floats:
    """(rows, classes): the decision value of each row's own class against each other one.

    NaN stands where the machine has not seen both classes.
    """
    seen = len(machine.classes)
    own = np.searchsorted(machine.classes, y).clip(max=seen - 1)
    margins = np.full((len(y), n_classes), np.nan)
    for rows, decisions in machine.decide_in_blocks(scores):
        square = _square(decisions, -decisions, seen)
        margins[rows, machine.classes] = square[np.arange(len(square)), own[rows]]
    margins[machine.classes[own] != y] = np.nan
    return margins


def fit_slopes(margins: Floats, y: Ints, classes: Ints) -> Floats:
    """The sigmoid's slope for each pair of `classes`."""
    by_class = [margins[y == label] for label in classes]
    return np.array(
        [
            fit_slope([by_class[first][:, classes[second]], by_class[second][:, classes[first]]])
            for first, second in zip(*np.triu_indices(len(classes), 1), strict=True)
        ],
        dtype=np.float64,
    )


def fit_slope(margins_by_class: Sequence[Array]) -> float:
    """The likeliest positive slope, with Platt's (1999) targets, which keep it finite."""
    known = [margins[~np.isnan(margins)] for margins in margins_by_class]
    margins = np.concatenate(known)
    targets = np.concatenate([np.full(len(m), (len(m) + 1) / (len(m) + 2)) for m in known])

    def score(log_slope: float) -> float:
        return float(margins @ (targets - expit(np.exp(log_slope) * margins)))

    low, high = np.log(_SLOPES)
    if score(low) <= 0:
        return _SLOPES[0]
    return _SLOPES[1] if score(high) >= 0 else float(np.exp(brentq(score, low, high)))
