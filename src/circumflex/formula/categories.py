"""The terms that make or rearrange a category: `cut` and `relevel`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_LEVELS
from circumflex.core.method import Parameter
from circumflex.core.state import require, storable
from circumflex.formula.expression import Node, constants, named_arguments
from circumflex.tables.column_types import level_key

_N_BANDS = Parameter("breaks", 2, kind=int, low=2, high=MAX_LEVELS)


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
