"""The warnings about a file's chunks, given once, with the totals of their rows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from circumflex.core.errors import CircumflexWarning, count

# Quoted text is passed over whole, since a label may hold anything.
_QUOTED = r"'(?s:.*?)'(?=[\s,.;:)]|$)"
_SENTENCE = re.compile(rf"(?:(?<!\w){_QUOTED}|[^.\n]|\.(?=\S))+")
_CLAUSE = re.compile(rf"(?:(?<!\w){_QUOTED}|[^;])+")
_LEAD = re.compile(r"([\d,]+) of [\d,]+ rows? ([^:']*): ")
_VARYING = re.compile(
    rf"(?:(?<=holds )|(?<=\())(?P<values>{_QUOTED}(?:, {_QUOTED})*)(?P<more> and [\d,]+ more)?"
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
        self._causes: dict[str, dict[str, _Cause]] = {}

    @contextmanager
    def gathering(self, n_rows: int) -> Iterator[None]:
        self._n_rows += n_rows
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CircumflexWarning)
            yield
        for sentence in (
            s.strip() for each in caught for s in _SENTENCE.findall(str(each.message))
        ):
            fate = ""
            if lead := _LEAD.match(sentence):
                fate, sentence = lead[2], sentence[lead.end() :]
                self._fates[fate] = self._fates.get(fate, 0) + _number(lead[1])
            for clause in _CLAUSE.findall(sentence):
                self._add(clause.strip(), self._causes.setdefault(fate, {}))

    def warn(self) -> None:
        sentences = []
        for fate, causes in sorted(self._causes.items(), reverse=True):
            lead = fate and f"{self._fates[fate]:,} of {count(self._n_rows, 'row')} {fate}: "
            sentences.append(lead + "; ".join(self._worded(*each) for each in causes.items()) + ".")
        if sentences:
            warnings.warn(" ".join(sentences), CircumflexWarning, stacklevel=2)

    def _add(self, clause: str, causes: dict[str, _Cause]) -> None:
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

        cause = causes.setdefault(_VARYING.sub(blanked, clause), _Cause())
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
