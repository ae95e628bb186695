"""How a file spells its cells: what the user says of it, and what its columns show."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Ints
from circumflex.core.errors import CircumflexError

#: In lower case. Each is a missing value among numbers or dates.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing", "<na>", "(null)", "\\n"}
    | {".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)


@dataclass
class Spelling:
    """`sizes` gives the usual size of each numeric column of a model's training table."""

    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    case: str | None = None
    missing: frozenset[str] = frozenset()
    sizes: dict[str, float] = field(default_factory=dict)
    # What the file's unambiguous columns showed.
    decimals_seen: set[str] = field(default_factory=set)
    day_orders_seen: set[bool] = field(default_factory=set)
    missing_seen: set[str] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Cells:
    """One column's text, as its `distinct` values and each row's position among them."""

    name: str
    distinct: pd.Series
    codes: Ints
    lines: Ints

    @classmethod
    def of(cls, name: str, texts: Array, lines: Ints) -> Cells:
        codes, distinct = pd.factorize(texts.astype(object))
        return cls(name, pd.Series(distinct, dtype=object), codes, lines)

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def blank(self, spelling: Spelling) -> Bools:
        """The distinct values that would be missing in a column of numbers."""
        usual = self.distinct.str.lower().isin(MISSING)
        return np.asarray(usual | self.distinct.isin(spelling.missing))

    def example(self, chosen: Bools) -> str:
        """`'abc' on line 7`, for the first row with one of the `chosen` distinct values."""
        row = int(np.asarray(chosen)[self.codes].argmax())
        return f"'{self.distinct[self.codes[row]][:40]}' on line {self.lines[row]:,}"

    def refuse_strays(self, strays: Bools, kind: str) -> CircumflexError:
        word = self.distinct[strays].iloc[0][:40]
        return CircumflexError(
            f"The column '{self.name}' holds {kind}, but also {self.example(strays)}. Correct the "
            f"file; or give missing='{word}' if that means no value; or give text='{self.name}' "
            "to read the column as labels."
        )

    def are_few(self, strays: Bools, known: Bools) -> bool:
        """Whether the `strays` among the `known` values look like slips, and not like labels."""
        counts = self.counts
        share = counts[strays].sum() / counts[known].sum()
        return bool(share <= 0.1 or (share < 0.5 and strays.sum() <= 5))
