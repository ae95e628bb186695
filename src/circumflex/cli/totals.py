"""The warnings about a file's chunks, given once, with the totals of their rows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from circumflex.core.errors import CircumflexWarning, count

# Quoted text is passed over whole, since a label may hold anything.
_QUOTED = r"'.*?'(?=[\s,.;:]|$)"
_CLAUSE = re.compile(rf"(?:(?<!\w){_QUOTED}|[^;\n])+")
_LEAD = re.compile(r"([\d,]+) of [\d,]+ rows? ([^:']*): ")
_VARYING = re.compile(
    rf"(?<=holds )(?P<values>{_QUOTED}(?:, {_QUOTED})*)(?P<more> and [\d,]+ more)?"
    rf"|(?<!\w){_QUOTED}|(?P<rows>\d[\d,]*)(?P<of> of [\d,]+)? rows?\b"
)
_MOST_VALUES = 3


@dataclass
class _Cause:
    """One clause of a warning: its counts of rows, and the first values that it names."""

    rows: dict[int, int] = field(default_factory=dict)
    values: dict[str, None] = field(default_factory=dict)
    has_more: bool = False


class WarningTotals:
    """Joins the clauses that differ only in how many rows, and which values, they name."""

    def __init__(self) -> None:
        self._n_rows = 0
        self._fates: dict[str, int] = {}
        self._causes: dict[str, _Cause] = {}

    @contextmanager
    def gathering(self, n_rows: int) -> Iterator[None]:
        self._n_rows += n_rows
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CircumflexWarning)
            yield
        for warning in caught:
            message = str(warning.message)
            if lead := _LEAD.match(message):
                self._fates[lead[2]] = self._fates.get(lead[2], 0) + _number(lead[1])
            for clause in _CLAUSE.findall(message[lead.end() if lead else 0 :]):
                self._add(clause.strip().rstrip("."))

    def warn(self) -> None:
        rows = count(self._n_rows, "row")
        leads = "".join(f"{n:,} of {rows} {fate}: " for fate, n in self._fates.items())
        clauses = [self._worded(template, cause) for template, cause in self._causes.items()]
        if clauses:
            warnings.warn(f"{leads}{'; '.join(clauses)}.", CircumflexWarning, stacklevel=2)

    def _add(self, clause: str) -> None:
        counts, values, has_more = [], [], False

        def blanked(found: re.Match[str]) -> str:
            nonlocal has_more
            if found["rows"]:
                counts.append(_number(found["rows"]))
                return "\0share\0" if found["of"] else "\0rows\0"
            if found["values"]:
                values.extend(re.findall(_QUOTED, found["values"]))
                has_more |= bool(found["more"])
                return "\0values\0"
            return found[0]

        cause = self._causes.setdefault(_VARYING.sub(blanked, clause), _Cause())
        for at, n_rows in enumerate(counts):
            cause.rows[at] = cause.rows.get(at, 0) + n_rows
        named = list(dict.fromkeys([*cause.values, *values]))
        cause.values = dict.fromkeys(named[:_MOST_VALUES])
        cause.has_more |= has_more or len(named) > _MOST_VALUES

    def _worded(self, template: str, cause: _Cause) -> str:
        parts, counts = template.split("\0"), iter(cause.rows.values())
        for at in range(1, len(parts), 2):
            if parts[at] == "values":
                parts[at] = ", ".join(cause.values) + " and more" * cause.has_more
            elif parts[at] == "share":
                parts[at] = f"{next(counts):,} of {count(self._n_rows, 'row')}"
            else:
                parts[at] = count(next(counts), "row")
        return "".join(parts)


def _number(text: str) -> int:
    return int(text.replace(",", ""))
