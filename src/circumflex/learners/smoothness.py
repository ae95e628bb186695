"""Choosing the penalties of splines by Newton's method on GCV, UBRE or REML (Wood 2008, 2011)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.newton import Derivatives, newton, solve_positive
from circumflex.core.running import note, stop_if_cancelled
from circumflex.learners.linear.families import Binomial, Family

_MOST_STEPS, _MOST_HALVINGS = 100, 12
# In the logarithm of a penalty.
_LONGEST_STEP, _FURTHEST = 5.0, 25.0
# In units of deviance.
_FLAT, _SETTLED = 1e-4, 1e-9
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """The fit at one set of penalties. `ridge` is the penalty on each coefficient."""

    ridge: Floats
    coefficients: Floats
    #: The inverse of the penalised Gram matrix.
    inverse: Floats
    gram: Floats
    deviance: float
    #: How fast each row's working weight changes with its link. None where it does not.
    weight_slopes: Floats | None = None

    @property
    def freedom(self) -> Floats:
        """The effective degrees of freedom of each coefficient."""
        return 1 - self.ridge * self.inverse.diagonal()


class RidgeFitter:
    """Fits the columns of `design` under any ridge penalties."""

    def __init__(self, design: Floats, n_rows: float) -> None:
        self.design, self.n_rows = design, n_rows

    def fit(self, ridge: Floats, start: PenalisedFit | None) -> PenalisedFit:
        raise NotImplementedError


class NormalFitter(RidgeFitter):
    """Squared error, with a variance to estimate."""

    def __init__(self, design: Floats, n_rows: float, y: Floats, weights: Floats) -> None:
        super().__init__(design, n_rows)
        self.y, self.weights = y, weights
        self.gram, self.moments = _gram(design, weights), (weights * y) @ design
        # An exact fit leaves only rounding, which must not steer the search.
        self.floor = _ROUNDING * float(weights @ np.square(y)) or 1.0

    def fit(self, ridge: Floats, start: PenalisedFit | None) -> PenalisedFit:
        inverse = solve_positive(self.gram + np.diag(ridge), np.eye(len(ridge)))
        coefficients = inverse @ self.moments
        error = float(self.weights @ np.square(self.y - self.design @ coefficients))
        return PenalisedFit(ridge, coefficients, inverse, self.gram, error + self.floor)


class FamilyFitter(RidgeFitter):
    """A family whose dispersion is 1, by penalised reweighted least squares."""

    def __init__(self, design: Floats, n_rows: float, family: Family, offset: Floats) -> None:
        super().__init__(design, n_rows)
        self.family, self.offset = family, offset

    def fit(self, ridge: Floats, start: PenalisedFit | None) -> PenalisedFit:
        family, design, weights = self.family, self.design, self.family.weights
        if start is None:
            _, residuals, variances = family.evaluate(link := family.first_link())
            moments = (weights * (variances * (link - self.offset) + residuals)) @ design
            at = solve_positive(_gram(design, weights * variances) + np.diag(ridge), moments)
        else:
            at = start.coefficients
        # The last fit's matrix is as good as a new one for the first step.
        gram, is_current = (np.empty(0), False) if start is None else (start.gram, True)

        def evaluate(point: Floats) -> Derivatives:
            deviance, residuals, variances = family.evaluate(design @ point + self.offset)

            def information() -> Floats:
                nonlocal gram, is_current
                if not is_current:
                    gram = _gram(design, weights * variances)
                is_current = False
                return gram + np.diag(ridge)

            gradient = (weights * residuals) @ design - ridge * point
            return Derivatives(deviance + float(ridge @ np.square(point)), gradient, information)

        at = newton(evaluate, at, tolerance=_SETTLED).point
        deviance, residuals, variances = family.evaluate(design @ at + self.offset)
        inverse = solve_positive(gram + np.diag(ridge), np.eye(len(ridge)))
        skew = 1 - 2 * (family.y - residuals) if isinstance(family, Binomial) else 1.0
        return PenalisedFit(ridge, at, inverse, gram, deviance, weights * variances * skew)


class SmoothnessCriterion:
    """A criterion in units of deviance, as a function of the logarithms of the penalties.

    `members` is (coefficients, penalties), and holds 1 where a penalty acts on a coefficient.
    The second derivatives leave out the change in the working weights, which only slows the
    search. The criterion is bounded and not convex, so it has a Newton loop of its own.
    """

    def __init__(self, fitter: RidgeFitter, members: Floats, restricted: bool) -> None:
        self.fitter, self.members, self.restricted = fitter, members, restricted
        self.n_free = len(members) - members.sum()

    def best_fit(self, start: Floats) -> PenalisedFit:
        at = start
        fit = self.fitter.fit(self.members @ np.exp(at), None)
        score = self._score(fit)
        for _ in range(_MOST_STEPS):
            stop_if_cancelled()
            gradient, hessian = self._derivatives(fit)
            held = (np.abs(at - start) >= _FURTHEST) & (gradient * (at - start) < 0)
            moving = (np.abs(gradient) > _FLAT) & ~held
            if not moving.any():
                return fit
            step = np.zeros(len(at))
            step[moving] = _descent(gradient[moving], hessian[np.ix_(moving, moving)])
            for _ in range(_MOST_HALVINGS):
                target = np.clip(at + step, start - _FURTHEST, start + _FURTHEST)
                trial = self.fitter.fit(self.members @ np.exp(target), fit)
                if (lower := self._score(trial)) < score:
                    break
                step /= 2
            else:
                return fit
            if score - lower < _FLAT:
                return trial
            at, fit, score = target, trial, lower
        note("The search for the splines' smoothness stopped before converging.")
        return fit

    def _score(self, fit: PenalisedFit) -> float:
        n_rows, normal = self.fitter.n_rows, isinstance(self.fitter, NormalFitter)
        if self.restricted:
            loss = fit.deviance + fit.ridge @ np.square(fit.coefficients)
            volume = np.linalg.slogdet(fit.inverse)[1] + np.log(fit.ridge[fit.ridge > 0]).sum()
            return float(((n_rows - self.n_free) * np.log(loss) if normal else loss) - volume)
        freedom = float(fit.freedom.sum())
        if not normal:
            return fit.deviance + 2 * freedom
        if freedom >= n_rows:
            return np.inf
        return float(n_rows * (np.log(fit.deviance) - 2 * np.log(n_rows - freedom)))

    def _derivatives(self, fit: PenalisedFit) -> tuple[Floats, Floats]:
        n_rows, normal = self.fitter.n_rows, isinstance(self.fitter, NormalFitter)
        penalties, inverse = self.members * fit.ridge[:, None], fit.inverse
        by_penalty = penalties * fit.coefficients[:, None]
        moves = -inverse @ by_penalty
        overlap = penalties.T @ np.square(inverse) @ penalties
        shrinkage = inverse.diagonal() @ penalties
        if self.restricted:
            first = fit.coefficients @ by_penalty
            second = np.diag(first) + 2 * by_penalty.T @ moves
            if normal:
                loss = fit.deviance + first.sum()
                first, second = _of_log(n_rows - self.n_free, loss, first, second)
            volume = shrinkage - self.members.sum(axis=0) + self._reweighting(fit, inverse, moves)
            return first + volume, second + np.diag(shrinkage) - overlap
        penalty_slope = fit.ridge * fit.coefficients
        first, crossed = (
            -2 * penalty_slope @ moves,
            (penalties * (inverse @ penalty_slope)[:, None]).T @ moves,
        )
        second = 2 * (moves.T @ fit.gram @ moves + crossed + crossed.T) + np.diag(first)
        shrunk = inverse * fit.ridge @ inverse
        spent = shrunk.diagonal() @ penalties - shrinkage
        curved = np.diag(spent) + 2 * (overlap - penalties.T @ (inverse * shrunk) @ penalties)
        if not normal:
            return first + 2 * (spent + self._reweighting(fit, shrunk, moves)), second + 2 * curved
        first, second = _of_log(n_rows, fit.deviance, first, second)
        spent, curved = _of_log(-2 * n_rows, n_rows - fit.freedom.sum(), -spent, -curved)
        return first + spent, second + curved

    def _reweighting(self, fit: PenalisedFit, matrix: Floats, moves: Floats) -> Floats | float:
        """The trace of `matrix` times the Gram matrix's change with each penalty."""
        if fit.weight_slopes is None:
            return 0.0
        design = self.fitter.design
        change: Floats = (
            fit.weight_slopes * np.einsum("ij,ij->i", design @ matrix, design)
        ) @ design
        return change @ moves


def _gram(design: Floats, weights: Floats) -> Floats:
    rooted = design * np.sqrt(weights)[:, None]
    return rooted.T @ rooted


def _of_log(factor: float, value: float, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The derivatives of `factor` times the logarithm of `value`, from those of `value`."""
    return factor * first / value, factor * (second - np.outer(first, first) / value) / value


def _descent(gradient: Floats, hessian: Floats) -> Floats:
    """Newton's step, turned downhill where the criterion is not convex."""
    curvatures, axes = np.linalg.eigh(hessian)
    step: Floats = -axes @ (gradient @ axes / np.maximum(np.abs(curvatures), _SETTLED))
    return step * min(1.0, _LONGEST_STEP / float(np.abs(step).max()))
