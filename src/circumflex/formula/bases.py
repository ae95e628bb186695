"""The terms that take options: `poly`, `bs`, `ns`, `rcs`, `scale`, `cut` and `relevel`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, is_rounding
from circumflex.core.errors import CircumflexError
from circumflex.core.graph import Expression
from circumflex.core.limits import MAX_LEVELS
from circumflex.core.method import Parameter
from circumflex.core.state import require, storable
from circumflex.formula.expression import Node, constants, named_arguments
from circumflex.tables.column_types import level_key

_MOST_COLUMNS = 1_000
_DEGREE = Parameter("degree", 1, kind=int, low=1, high=50)
_DF = Parameter("df", None, kind=int, low=1, high=_MOST_COLUMNS)
_N_KNOTS = Parameter("knots", 5, kind=int, low=3, high=_MOST_COLUMNS)
#: For rms's knots: the share of rows at one value that counts as a tie, and what is few rows.
_TIED, _FEW_ROWS = 0.05, 100
_N_BANDS = Parameter("breaks", 2, kind=int, low=2, high=MAX_LEVELS)


#: Each function's arguments after the first, in R's order, with their defaults.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "Boundary.knots": None},
    "ns": {"df": None, "knots": None, "Boundary.knots": None},
    "rcs": {"knots": [5]},
    "scale": {"center": True, "scale": True},
}


@storable("polynomials")
@dataclass(frozen=True, eq=False)
class Polynomials:
    """Orthonormal polynomials by their three-term recurrence. `norms` are sums of squares."""

    centres: Floats
    norms: Floats

    @classmethod
    def learn(cls, x: Floats, degree: int) -> Polynomials:
        if len(np.unique(x)) <= degree:
            raise CircumflexError(
                f"poly() of degree {degree} needs more than {degree} distinct values. Lower it."
            )
        centres, norms = [], [float(len(x))]
        before, now = np.zeros(len(x)), np.ones(len(x))
        for order in range(degree):
            centres.append(x @ now**2 / norms[-1])
            ratio = norms[-1] / norms[-2] if order else 0.0
            before, now = now, (x - centres[-1]) * now - ratio * before
            norms.append(float(now @ now))
        return cls(np.array(centres), np.array(norms))

    def expand(self, x: Floats) -> Floats:
        columns = [np.zeros(len(x)), np.ones(len(x))]
        for order, centre in enumerate(self.centres):
            ratio = self.norms[order] / self.norms[order - 1] if order else 0.0
            columns.append((x - centre) * columns[-1] - ratio * columns[-2])
        expanded: Floats = np.column_stack(columns[2:]) / np.sqrt(self.norms[1:])
        return expanded

    def express(self, x: Expression) -> list[Expression]:
        columns = [graph.constant(0), graph.constant(1)]
        for order, centre in enumerate(self.centres):
            ratio = self.norms[order] / self.norms[order - 1] if order else 0.0
            columns.append((x - centre) * columns[-1] - columns[-2] * ratio)
        return [
            each / np.sqrt(norm) for each, norm in zip(columns[2:], self.norms[1:], strict=True)
        ]


@storable("powers")
@dataclass(frozen=True)
class Powers:
    """`(x - centre) / spread`, to each power up to `degree`."""

    degree: int = 1
    centre: float = 0.0
    spread: float = 1.0

    def expand(self, x: Floats) -> Floats:
        return ((x - self.centre) / self.spread)[:, None] ** np.arange(1, self.degree + 1)

    def express(self, x: Expression) -> list[Expression]:
        scaled = (x - self.centre) / self.spread
        return list(itertools.accumulate([scaled] * self.degree, Expression.__mul__))

    def check_state(self) -> None:
        _DEGREE.check(self.degree)


@storable("splines")
@dataclass(frozen=True, eq=False)
class Splines:
    """Columns that are sums of B-splines. Natural ones go on as lines past the outer knots."""

    knots: Floats
    degree: int
    mixture: Floats
    natural: bool

    @classmethod
    def learn(cls, x: Floats, options: dict[str, Any], natural: bool) -> Splines:
        from scipy.interpolate import BSpline

        degree = options.get("degree", 3)
        low, high = options["Boundary.knots"] or (x.min(), x.max())
        if not low < high:
            raise CircumflexError("A spline needs a column that has more than one value.")
        inner = np.sort(options["knots"] or [])
        if options["knots"] is None and options["df"]:
            n_inner = max(options["df"] - (1 if natural else degree), 0)
            inside = x[(x >= low) & (x <= high)]
            inner = np.quantile(inside, np.linspace(0, 1, n_inner + 2)[1:-1])
        # A knot on the boundary adds nothing, and would leave the end's slope undefined.
        margin = (high - low) * 1e-6
        inner = inner.clip(low + margin, high - margin)
        knots = np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])
        mixture = np.eye(len(knots) - degree - 1)[:, 1:]
        if natural:
            curvature = BSpline(knots, mixture, degree)([low, high], nu=2)
            mixture = mixture @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
        return cls(knots, degree, mixture, natural)

    def expand(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline

        spline = BSpline(self.knots, self.mixture, self.degree)
        if not self.natural:
            return np.asarray(spline(x))
        inside = x.clip(self.knots[0], self.knots[-1])
        return np.asarray(spline(inside) + (x - inside)[:, None] * spline(inside, nu=1))

    @property
    def joins(self) -> Floats:
        return self.knots[self.degree : len(self.knots) - self.degree]

    def express(self, x: Expression) -> list[Expression]:
        beyond = 1 if self.natural else None
        return expressing.polynomial_pieces(x, self.expand, self.knots, self.degree, beyond)

    def check_state(self) -> None:
        require(len(self.knots) == len(self.mixture) + self.degree + 1, "a spline's knots")
        require((np.diff(self.knots) >= 0).all(), "the order of a spline's knots")


@storable("restricted_cubics")
@dataclass(frozen=True, eq=False)
class RestrictedCubics:
    """The column itself, and for all `joins` but two a sum of cubes that is straight beyond them.
    They are scaled as in Harrell's Regression Modeling Strategies (2015, section 2.4.5).
    """

    joins: Floats

    @classmethod
    def learn(cls, x: Floats, knots: list[float]) -> RestrictedCubics:
        joins = np.unique(knots) if len(knots) > 1 else harrell_knots(x, int(knots[0]))
        if len(joins) < 3:
            raise CircumflexError(
                "rcs() needs three distinct knots, and so a column with at least five distinct "
                "values. Name the column alone, or write factor() around it."
            )
        return cls(joins)

    def expand(self, x: Floats) -> Floats:
        # Cubes of a value far past the last knot would cancel, and leave only rounding.
        inside, mixture = np.minimum(x, self.joins[-1]), self._mixture
        slopes = 3 * (self.joins[-1] - self.joins) ** 2 @ mixture
        bends = np.maximum(inside[:, None] - self.joins, 0) ** 3 @ mixture
        return np.column_stack([x, bends + (x - inside)[:, None] * slopes])

    def express(self, x: Expression) -> list[Expression]:
        cubes = [graph.call("power", expressing.clip(x - join, 0), 3) for join in self.joins]
        return [x, *(graph.linear(cubes, weights) for weights in self._mixture.T)]

    @property
    def _mixture(self) -> Floats:
        """(joins, columns): how much of the cube from each join is in each column but the first."""
        *early, near, last = self.joins
        share = (last - np.array(early)) / (last - near)
        return np.asarray(
            np.vstack([np.eye(len(early)), -share, share - 1]) / np.ptp(self.joins) ** 2
        )

    def check_state(self) -> None:
        require(len(self.joins) > 2 and (np.diff(self.joins) > 0).all(), "a spline's knots")


def harrell_knots(x: Floats, n_knots: int) -> Floats:
    """Evenly spaced quantiles, where R's rms puts them. Ties may leave fewer.

    Where only the least or the greatest value is tied, a knot goes to the next value, and the
    other knots are spread over the rest. With few rows, an outer knot is the fifth from its end.
    """
    values, counts = np.unique(x, return_counts=True)
    if len(values) <= n_knots + 2:
        return values[1:-1]
    is_tied = counts >= _TIED * len(x)
    low, high = is_tied[[0, -1]] & ~is_tied[1:-1].any()
    pinned = values[[1, -2]][[low, high]]
    rest = np.sort(x[(x >= values[2 if low else 0]) & (x <= values[-3 if high else -1])])
    outer, n_free = 0.1 if n_knots == 3 else 0.05 if n_knots < 7 else 0.025, n_knots - len(pinned)
    knots = np.quantile(rest, np.linspace(outer if n_free > 2 else 0.5, 1 - outer, n_free))
    if 5 <= len(rest) < _FEW_ROWS:
        knots[0], knots[-1] = knots[0] if low else rest[4], knots[-1] if high else rest[-5]
    knots = np.unique(np.append(knots, pinned))
    return knots if len(knots) > 2 else np.quantile(values, [0.1, 0.5, 0.9])


Basis = Polynomials | Powers | Splines | RestrictedCubics


def read_options(node: Node) -> dict[str, Any]:
    """The checked arguments of a call, after its first."""
    options = dict(_ARGUMENTS[node.kind])
    for name, argument in named_arguments(node, list(options)).items():
        numbers = constants(argument, "number")
        if not numbers or not np.isfinite(numbers).all():
            raise CircumflexError(
                f"{node.kind}() takes one column, and then plain numbers, as in poly(age, 3) or "
                "ns(age, knots = c(30, 50))."
            )
        if "knots" not in name and len(numbers) > 1:
            raise CircumflexError(f"'{name}' in {node.kind}() must be one number.")
        options[name] = numbers if "knots" in name else numbers[0]
    for parameter in (_DEGREE, _DF):
        if parameter.name in options:
            options[parameter.name] = parameter.check(options[parameter.name])
    if node.kind == "rcs" and len(options["knots"]) == 1:
        _N_KNOTS.check(options["knots"][0])
    if options.get("Boundary.knots") and len(options["Boundary.knots"]) != 2:
        raise CircumflexError("Boundary.knots must be two numbers: c(low, high).")
    return options


def learn_basis(node: Node, x: Floats) -> Basis:
    options, known = read_options(node), x[np.isfinite(x)]
    if len(known) and is_rounding(np.ptp(known), known[0]):
        known = np.full(len(known), known[0])
    if options.get("raw"):
        return Powers(options["degree"])
    if not len(known):
        raise CircumflexError(f"{node.kind}() has no value to learn from in the training rows.")
    if node.kind == "poly":
        return Polynomials.learn(known, options["degree"])
    if node.kind == "rcs":
        return RestrictedCubics.learn(known, options["knots"])
    if node.kind == "scale":
        centre = float(known.mean()) if options["center"] else 0.0
        spread = float(np.sqrt(np.square(known - centre).sum() / max(len(known) - 1, 1)))
        return Powers(1, centre, spread if options["scale"] and np.ptp(known) else 1.0)
    return Splines.learn(known, options, natural=node.kind == "ns")


@storable("formula_bands")
@dataclass(frozen=True, eq=False)
class Bands:
    """The intervals of `cut()`. They are closed on the `right`, or else on the left."""

    breaks: Floats
    names: tuple[str, ...]
    right: bool = True
    include_lowest: bool = False

    def codes(self, x: Floats) -> Floats:
        """Each number's band, or NaN outside them all."""
        codes = self.breaks.searchsorted(x, "left" if self.right else "right") - 1.0
        if self.include_lowest:
            codes[x == self.breaks[0]], codes[x == self.breaks[-1]] = 0, len(self.names) - 1
        return np.where((codes >= 0) & (codes < len(self.names)), codes, np.nan)

    def check_state(self) -> None:
        require(self.breaks.shape == (len(self.names) + 1,), "the breaks of cut()")


def cut_options(node: Node) -> dict[str, Any]:
    """The checked arguments of `cut()`. One number in `breaks` is a count of bands."""
    given = named_arguments(node, ("breaks", "labels", "include.lowest", "right"))
    breaks = sorted(constants(given["breaks"], "number")) if "breaks" in given else []
    if not breaks or len(set(breaks)) < len(breaks):
        raise CircumflexError(
            "cut() needs distinct breaks, as in cut(age, c(0, 40, 65, Inf)), or a number of bands, "
            "as in cut(age, 3)."
        )
    n_bands = len(breaks) - 1 or _N_BANDS.check(breaks[0])
    names = tuple(constants(given["labels"], "text")) if "labels" in given else ()
    if "labels" in given and not len(names) == len(set(names)) == n_bands:
        raise CircumflexError(
            f"cut() makes {n_bands} bands here, so it needs as many distinct labels, in quotes."
        )

    def switch(name: str, default: bool) -> bool:
        if name in given and given[name].kind != "number":
            raise CircumflexError(f"'{name}' in cut() must be TRUE or FALSE.")
        return bool(given[name].value) if name in given else default

    right, lowest = switch("right", True), switch("include.lowest", False)
    return {"breaks": breaks, "names": names, "right": right, "include_lowest": lowest}


def learn_bands(node: Node, x: Floats) -> Bands:
    options = cut_options(node)
    breaks = np.array(options.pop("breaks"))
    if len(breaks) > 1:
        edges = [level_key(edge).replace("inf", "Inf") for edge in breaks.tolist()]
    else:
        known = x[np.isfinite(x)]
        if not len(known) or not np.ptp(known):
            raise CircumflexError("cut() into equal bands needs a column with more than one value.")
        breaks = np.linspace(known.min(), known.max(), int(breaks[0]) + 1)
        # Named as in R, whose outer bands reach a thousandth past the data. Ours have no end.
        breaks[[0, -1]] += np.ptp(known) * np.array([-0.001, 0.001])
        edges = _distinct_spellings(breaks)
        breaks[[0, -1]] = -np.inf, np.inf
    opening, closing = "(]" if options["right"] else "[)"
    names = [f"{opening}{low},{high}{closing}" for low, high in itertools.pairwise(edges)]
    if options["include_lowest"]:
        names[0], names[-1] = f"[{names[0][1:]}", f"{names[-1][:-1]}]"
    return Bands(breaks, options.pop("names") or tuple(names), **options)


def reference_level(node: Node) -> str:
    """The level that `relevel()` puts first."""
    ref = named_arguments(node, ("ref",)).get("ref")
    found = [*constants(ref, "text"), *constants(ref, "number")] if ref else []
    if len(found) != 1:
        raise CircumflexError("relevel() needs one level, as in relevel(colour, ref = 'red').")
    return level_key(found[0])


def _distinct_spellings(numbers: Floats) -> list[str]:
    for digits in range(3, 18):
        spelled = [
            np.format_float_positional(number, digits, fractional=False, trim="-")
            for number in numbers
        ]
        if len(set(spelled)) == len(spelled):
            break
    return spelled
