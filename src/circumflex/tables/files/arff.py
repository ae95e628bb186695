"""Weka's ARFF files.

liac-arff parts the rows into cells. It knows no dates, no tabs and no comment after a row, and it
cuts the fraction off an "integer", so it gets plain lines, and only numbers and strings.
"""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.tables.files import delimited
from circumflex.tables.files.source import Source, explained
from circumflex.tables.files.typed import Labelled

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_COMMENT = re.compile(rf"({_QUOTED})|(?<!\S)%.*")
_BETWEEN = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_NUMERIC = re.compile(r"numeric|real|integer", re.IGNORECASE)
# Java's letters for the parts of a date, the longest first, and Python's.
_DATE_PARTS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM?": "%m", "dd?": "%d"},
    **{"EEEE": "%A", "E+": "%a", "HH?": "%H", "hh?": "%I", "mm?": "%M", "ss?": "%S"},
    **{"S+": "%f", "a+": "%p", "[ZX]+": "%z", "z+": "%Z"},
}


def read_arff(source: Source, encoding: str | None, notes: list[str]) -> Labelled:
    text = delimited.whole_text(source.stream, encoding, notes)
    lines = [_COMMENT.sub(r"\1", line).strip() for line in text.split("\n")]
    start = next((at for at, line in enumerate(lines) if line.lower().startswith("@data")), 0)
    attributes = [found.groups() for found in map(_ATTRIBUTE.match, lines[:start]) if found]
    if any(line.startswith("{") for line in lines[start:]):
        raise CircumflexError("It is an ARFF file with sparse rows. Save it with whole rows.")
    if any(kind.lower() == "relational" for _, kind in attributes):
        raise CircumflexError("It has a relational attribute. Save it with one value per cell.")
    kinds = ["numeric" if _NUMERIC.match(kind) else "string" for _, kind in attributes]
    with explained("ARFF file"):
        cells = pd.DataFrame(_cells(lines[start + 1 :], kinds, start), columns=range(len(kinds)))
        frame = pd.DataFrame({at: _typed(cells[at], attributes[at][1]) for at in cells})
        return Labelled(frame.set_axis([_words(name)[0] for name, _ in attributes], axis=1))


def _cells(rows: list[str], kinds: list[str], n_lines_above: int = 0) -> list[list[Any]]:
    import arff

    header = ["@relation table", *(f"@attribute a{at} {kind}" for at, kind in enumerate(kinds))]
    # Empty lines keep the numbers of the file's own in the library's messages.
    header += [""] * (n_lines_above - len(header))
    plain = (_BETWEEN.sub(lambda found: found[1] or ",", row) for row in rows)
    cells: list[list[Any]] = arff.load([*header, "@data", *plain])["data"]
    return cells


def _words(listed: str) -> list[str]:
    """The values of a list such as `a, 'b c'`."""
    n_words = 1 + _BETWEEN.findall(listed).count("")
    return _cells([listed], ["string"] * n_words)[0]


def _typed(cells: pd.Series, kind: str) -> Any:
    if kind.startswith("{"):
        declared = _words(kind[1:].rpartition("}")[0].strip())
        return pd.Categorical(cells, pd.Series([*declared, *cells]).dropna().unique())
    if kind.lower().startswith("date"):
        pattern = kind[len("date") :].strip()
        form = _python_format(_words(pattern)[0]) if pattern else "ISO8601"
        return pd.to_datetime(cells, format=form, utc="%z" in form.lower()).dt.as_unit("us")
    return cells.astype(float) if _NUMERIC.match(kind) else cells


def _python_format(java: str) -> str:
    """Text in single quotes stands for itself."""
    parts = re.compile("|".join(["'([^']*)'", *(f"({letters})" for letters in _DATE_PARTS)]))
    codes = list(_DATE_PARTS.values())
    return parts.sub(lambda found: found[1] or codes[(found.lastindex or 0) - 2], java)
