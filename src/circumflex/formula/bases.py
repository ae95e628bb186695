"""The terms that learn from the training rows: `poly`, `bs`, `ns` and `scale`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, is_rounding
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.state import require, storable
from circumflex.formula.expression import Node, constants, named_arguments

_MOST_COLUMNS = 1_000
_DEGREE = Parameter("degree", 1, kind=int, low=1, high=50)
_DF = Parameter("df", None, kind=int, low=1, high=_MOST_COLUMNS)

#: Each function's arguments after the first, in R's order, with their defaults.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "Boundary.knots": None},
    "ns": {"df": None, "knots": None, "Boundary.knots": None},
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


@storable("powers")
@dataclass(frozen=True)
class Powers:
    """`(x - centre) / spread`, to each power up to `degree`."""

    degree: int = 1
    centre: float = 0.0
    spread: float = 1.0

    def expand(self, x: Floats) -> Floats:
        return ((x - self.centre) / self.spread)[:, None] ** np.arange(1, self.degree + 1)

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
        gap = (high - low) * 1e-6
        inner = inner.clip(low + gap, high - gap)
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

    def check_state(self) -> None:
        require(len(self.knots) == len(self.mixture) + self.degree + 1, "a spline's knots")
        require((np.diff(self.knots) >= 0).all(), "the order of a spline's knots")


Basis = Polynomials | Powers | Splines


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
    if len(options.get("Boundary.knots") or "ab") != 2:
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
    if node.kind == "scale":
        centre = float(known.mean()) if options["center"] else 0.0
        spread = float(np.sqrt(np.square(known - centre).sum() / max(len(known) - 1, 1)))
        return Powers(1, centre, spread if options["scale"] and np.ptp(known) else 1.0)
    return Splines.learn(known, options, natural=node.kind == "ns")
