"""Tests of what a regression assumes: proportional hazards, proportional odds and linearity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.core.running import collect_notes, stop_if_cancelled
from circumflex.formula.bases import Basis, RestrictedCubics, Splines, harrell_knots
from circumflex.formula.design import Design
from circumflex.formula.variables import Part
from circumflex.learners.linear.accelerated import DISTRIBUTIONS, AcceleratedRegression
from circumflex.learners.linear.cox import HazardRegression, likelihood_of, within_strata
from circumflex.learners.linear.equation import Equation, JointTest, by_group
from circumflex.learners.linear.likelihood import LikelihoodModel, NewtonModel, terms_of
from circumflex.learners.linear.ordinal import OrdinalClassifier
from circumflex.outcomes.kaplan_meier import RiskSets, follow_up

HAZARDS, ODDS, LINEARITY = "proportional hazards", "proportional odds", "linearity"
#: The term of a test of all terms together, as R names it.
GLOBAL = "GLOBAL"

_N_KNOTS, _N_POINTS, _Z = 4, 60, 1.959964
#: A number with fewer values is as good as a category, and has no curve to test.
_LEAST_VALUES = 7
#: A cut with fewer rows on a side, or of a level, has slopes too unsure to compare.
_LEAST_ON_A_SIDE = 10


class Finding(NamedTuple):
    """One test. `fitted_curve` says that the term is a curve already, and not a line."""

    test: str
    term: str
    result: JointTest
    fitted_curve: bool = False


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a test looks at. The `curve` has `x`, `estimate`, `lower` and `upper`, and under the
    assumption it keeps to the `level`. The `points` are the residuals' `x` and `y`.
    """

    test: str
    term: str
    name: str
    curve: pd.DataFrame
    level: float
    points: tuple[Floats, Floats] | None = None


def proportionality(model: LikelihoodModel, tables: Sequence[Dataset]) -> list[Finding]:
    """Of a Cox or an ordered model, from its training rows or their completed tables."""
    if isinstance(model, HazardRegression):
        return _pooled([_Trends(model, table).tests() for table in tables])
    if isinstance(model, OrdinalClassifier):
        return _pooled([_Cuts(model, table).tests() for table in tables])
    return []


def linearity(model: LikelihoodModel, tables: Sequence[Dataset]) -> list[Finding]:
    """For each number that enters as a line, the model's own test of adding a spline's bends."""
    findings = []
    for at, column in _lines(tables[0]):
        spline = RestrictedCubics(harrell_knots(tables[0].x[:, at], _N_KNOTS))
        tests = (_with_bends(model, each, spline.expand(each.x[:, at])[:, 1:]) for each in tables)
        findings += _pooled([[Finding(LINEARITY, _term(column), test)] for test in tests])
    return findings


def nonlinearity(equation: Equation, design: Design) -> list[Finding]:
    """For each spline or polynomial, Wald's test that it is a line, in interactions too.

    The `equation` is in the units of the design's columns.
    """
    findings = []
    for label, basis in design.bases_.items():
        if (bends := _bends_of(basis)).size == 0:
            continue
        blocks = []
        for start, parts in design.built_:
            if label in (part.variable.label for part in parts):
                factors = [
                    bends if p.variable.label == label else np.eye(_width(p, design)) for p in parts
                ]
                # The first variable's columns change fastest.
                block = reduce(lambda fast, slow: np.kron(slow, fast).astype(float), factors)
                names = [each.name for each in design.columns_[start : start + block.shape[1]]]
                blocks.append(pd.DataFrame(block, columns=names))
        weights = pd.concat(blocks).reindex(columns=list(equation.names)).fillna(0).to_numpy()
        result = equation.combined(weights).wald_test(range(len(weights)))
        findings.append(Finding(LINEARITY, label, result, fitted_curve=True))
    return findings


def residuals(model: LikelihoodModel, data: Dataset) -> Iterator[Residuals]:
    if isinstance(model, HazardRegression):
        yield from _Trends(model, data).residuals()
    elif isinstance(model, OrdinalClassifier):
        yield from _Cuts(model, data).residuals()
    data = model.prepared(data) if isinstance(model, NewtonModel) else data
    misses = _misses(model, data)
    for at, column in _lines(data):
        x = data.x[:, at]
        curve = _smooth(x, misses, data.weights_or_ones)
        yield Residuals(LINEARITY, _term(column), _term(column), curve, 0.0, (x, misses))


class _Trends:
    """Whether log hazard ratios change with time (Grambsch and Therneau 1994), as by R's `cox.zph`.

    Time is measured by the Kaplan-Meier curve, so that late events do not dominate.
    """

    def __init__(self, model: HazardRegression, data: Dataset) -> None:
        self.model, self.data = model, model.prepared(data)
        self.likelihood, self.link = likelihood_of(self.data), model.link(self.data)
        x = within_strata(self.data.select(model.kept_), self.likelihood.weights)
        self.x = x - x.mean(axis=0)
        self.terms = terms_of([data.columns[at] for at in model.kept_])
        curve = RiskSets.of(follow_up(self.data.y).of_cause().as_y()).curve
        self.elapsed = 1 - curve.at(np.nextafter(self.likelihood.event_times, -np.inf))

    def tests(self) -> list[Finding]:
        likelihood, link, g = self.likelihood, self.link, self.elapsed - self.elapsed.mean()
        if not self.terms or not g.any():
            return []
        x = self.x / np.maximum(self.x.std(axis=0), 1e-300)
        own, crossed, drifting = likelihood.hessians(x, link, [1.0, g, g * g])
        taken = np.linalg.pinv(own, hermitian=True) @ crossed
        misses = likelihood.schoenfeld(x, link) * likelihood.weights[likelihood.events, None]
        gradient = g @ misses - misses.sum(axis=0) @ taken
        if self.model.clusters_ is None:
            variance = drifting - crossed @ taken
        else:
            pulls = likelihood.scores(x, link, g) - likelihood.scores(x, link) @ taken
            pulls = by_group(self.data, pulls)
            variance = pulls.T @ pulls
        terms = self.terms | {GLOBAL: list(range(x.shape[1]))}
        return [
            Finding(HAZARDS, term, _chi_squared("score", gradient[at], variance[np.ix_(at, at)]))
            for term, at in terms.items()
        ]

    def residuals(self) -> Iterator[Residuals]:
        """Scaled Schoenfeld residuals. A term of several columns is their fitted sum, times 1."""
        if not self.terms:
            return
        likelihood, slopes = self.likelihood, self.model.coef_[self.model.kept_]
        parts = [np.ones(1) if len(at) == 1 else slopes[at] for at in self.terms.values()]
        x = np.column_stack(
            [self.x[:, at] @ p for at, p in zip(self.terms.values(), parts, strict=True)]
        )
        weights, units = likelihood.weights[likelihood.events], np.maximum(x.std(axis=0), 1e-300)
        spread = np.linalg.pinv(likelihood.hessian(x / units, self.link) / weights.sum())
        scaled = likelihood.schoenfeld(x / units, self.link) @ spread / units
        times = likelihood.event_times
        for (term, at), misses in zip(self.terms.items(), scaled.T, strict=True):
            level = float(slopes[at[0]]) if len(at) == 1 else 1.0
            curve = _smooth(self.elapsed, level + misses, weights)
            curve["x"] = np.interp(curve["x"], np.sort(self.elapsed), np.sort(times))
            yield Residuals(HAZARDS, term, term, curve, level, (times, level + misses))


class _Cuts:
    """Whether the slopes are the same at every cut, when each has a fit of its own (Brant 1990).

    The fits' joint covariance is the sandwich, so it allows for weights and groups.
    """

    def __init__(self, model: OrdinalClassifier, data: Dataset) -> None:
        self.model, data = model, data.select(model.kept_)
        self.terms, self.names = terms_of(data.columns), data.names
        self.cuts, slopes, pulls = [], [], []
        for cut, name in enumerate(model.constants):
            above = (data.y > cut).astype(np.int64)
            is_new = (data.y == cut).any()
            if not is_new or np.bincount(above, minlength=2).min() < _LEAST_ON_A_SIDE:
                continue
            stop_if_cancelled()
            two = OrdinalClassifier(model.method)
            with collect_notes():
                optimum, mixing, scores = two.solve(replace(data, y=above))
            if not two.trouble_:
                influence = np.linalg.solve(optimum.information(), mixing[-data.n_columns :].T)
                self.cuts.append(name)
                slopes.append(two.coef_)
                pulls.append(by_group(data, scores() @ influence))
        #: (cuts, columns), and (cuts, groups, columns).
        self.slopes, self.pulls = np.array(slopes), np.array(pulls)

    def tests(self) -> list[Finding]:
        if len(self.cuts) < 2 or not self.terms:
            return []
        steps, pulls, findings = np.diff(self.slopes, axis=0), np.diff(self.pulls, axis=0), []
        for term, at in (self.terms | {GLOBAL: list(range(len(self.names)))}).items():
            root = np.hstack(list(pulls[:, :, at]))
            result = _chi_squared("Wald", steps[:, at].ravel(), root.T @ root)
            findings.append(Finding(ODDS, term, result))
        return findings

    def residuals(self) -> Iterator[Residuals]:
        if len(self.cuts) < 2:
            return
        margins = _Z * np.linalg.norm(self.pulls, axis=1)
        common = self.model.coef_[self.model.kept_]
        for term, at in ((term, at) for term, own in self.terms.items() for at in own):
            curve = _band(self.cuts, self.slopes[:, at], margins[:, at])
            yield Residuals(ODDS, term, self.names[at], curve, float(common[at]))


def _term(column: Column) -> str:
    return column.term or column.name


def _misses(model: LikelihoodModel, data: Dataset) -> Floats:
    """What was observed less what was expected: of events, the martingale residuals."""
    if isinstance(model, HazardRegression):
        return likelihood_of(data).evaluate(model.link(data))[1]
    if isinstance(model, AcceleratedRegression):
        noise = (np.log(follow_up(data.y).time) - model.link(data)) / model.scale_
        return np.asarray(follow_up(data.y).event + DISTRIBUTIONS[model.dist].log_survival(noise))
    prediction, outcome = model.predict_dataset(data), data.outcome
    if not outcome.classes:
        return np.asarray(data.y - prediction.values)
    misses = data.y - prediction.arrays["probabilities"] @ np.arange(outcome.n_classes)
    return np.asarray(-misses if outcome.n_classes == 2 and not outcome.positive else misses)


def _bends_of(basis: Basis) -> Floats:
    """The sums of its columns' coefficients that are all 0 when the curve is a line."""
    if not isinstance(basis, Splines):
        return np.eye(basis.expand(np.zeros(1)).shape[1])[1:]
    columns = basis.expand(np.linspace(basis.joins[0], basis.joins[-1], 50 * len(basis.knots)))
    return np.asarray(np.linalg.svd(np.diff(columns, 2, axis=0), full_matrices=False)[2][:-1])


def _width(part: Part, design: Design) -> int:
    if basis := design.bases_.get(part.variable.label):
        return len(_bends_of(basis)) + 1
    return part.n_levels - part.first or 1


def _lines(data: Dataset) -> list[tuple[int, Column]]:
    """The numbers that are a term by themselves, and that no other term bends."""
    by_source = pd.Series(
        [c.sources[0] for c in data.columns if len(c.sources) == 1]
    ).value_counts()
    return [
        (at, column)
        for at, column in enumerate(data.columns)
        if len(column.sources) == 1
        and by_source[column.sources[0]] == 1
        and len(np.unique(data.x[:, at])) >= _LEAST_VALUES
    ]


def _with_bends(model: LikelihoodModel, data: Dataset, bends: Floats) -> JointTest:
    """With the old columns as one term, since a fit tests each of its terms."""
    stop_if_cancelled()
    columns = [column.of_term("lines") for column in data.columns]
    columns += [Column(f"bend{at}", term="bends") for at in range(bends.shape[1])]
    wider = data.with_x(np.hstack([data.x, bends]), columns)
    with collect_notes():
        fit = model.with_values().fit_dataset(wider, FitOptions())
    return fit.joint_test(range(data.n_columns, wider.n_columns))


def _pooled(by_table: list[list[Finding]]) -> list[Finding]:
    """The D2 rule of Li, Meng, Raghunathan and Rubin (1991), where there are several tables."""
    if len(by_table) == 1:
        return by_table[0]
    findings = []
    for first in by_table[0]:
        results = [f.result for each in by_table for f in each if f.term == first.term]
        k, m = max(first.result.df, 1), len(results)
        squares = np.array([r.statistic * (1 if np.isinf(r.df_residual) else k) for r in results])
        increase = (1 + 1 / m) * np.sqrt(squares).var(ddof=min(m - 1, 1))
        statistic = (squares.mean() / k - increase * (m + 1) / max(m - 1, 1)) / (1 + increase)
        df = k ** (-3 / m) * max(m - 1, 1) * (1 + 1 / max(increase, 1e-6)) ** 2
        findings.append(first._replace(result=JointTest("F", max(statistic, 0.0), k, df)))
    return findings


def _chi_squared(kind: str, values: Floats, covariance: Floats) -> JointTest:
    errors = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    sizes, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    is_known = sizes > 1e-9
    statistic = np.square((values / errors) @ axes[:, is_known]) @ (1 / sizes[is_known])
    return JointTest(kind, float(statistic) if is_known.any() else np.nan, int(is_known.sum()))


def _smooth(x: Floats, y: Floats, weights: Floats) -> pd.DataFrame:
    """A spline through the points by least squares, with a robust band."""
    knots, (low, high) = harrell_knots(x, _N_KNOTS), np.quantile(x, [0.01, 0.99])
    grid = np.linspace(low, high, _N_POINTS)
    expand = RestrictedCubics(knots).expand if len(knots) > 2 else lambda each: each[:, None]
    columns, shown = (np.insert(expand(each) - expand(x[:1]), 0, 1, axis=1) for each in (x, grid))
    roots = np.sqrt(weights)
    solver = np.linalg.pinv(columns * roots[:, None]) * roots
    pulls = solver * (y - columns @ (solver @ y))
    variances = np.einsum("ij,jk,ik->i", shown, pulls @ pulls.T, shown)
    return _band(grid, shown @ (solver @ y), _Z * np.sqrt(np.maximum(variances, 0)))


def _band(x: Floats | list[str], estimates: Floats, margins: Floats) -> pd.DataFrame:
    ends = {"lower": estimates - margins, "upper": estimates + margins}
    return pd.DataFrame({"x": x, "estimate": estimates, **ends})
