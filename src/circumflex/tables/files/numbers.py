"""Numbers as people write them: with decimal commas, thousands marks, currencies and per cents."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.errors import CircumflexError
from circumflex.tables.files.spelling import Cells, Spelling

_SIGNS = "".join(c for c in map(chr, range(0x2100)) if unicodedata.category(c) == "Sc")
_CURRENCY = rf"(?:[A-Z]{{0,2}}[{re.escape(_SIGNS)}]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč)"
_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SHAPE = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>{_CURRENCY})\s?)?(?P<inner>[-(])?"
    rf"(?P<body>[0-9.,](?:[0-9.,{_GAPS}]*[0-9.])?)(?:[eE](?P<power>[-+]?[0-9]{{1,3}}))?(?P<last>-)?"
    rf"(?:\s?(?P<after>%|{_CURRENCY}))?(?P<close>\))?"
)
_BODIES = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}})(?:[{mark}](?P<part>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
# Full-width forms, and the typeset minus.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_INFINITIES = {"inf": np.inf, "+inf": np.inf, "-inf": -np.inf}
# A leading zero, or more digits than a float holds, marks a code.
_CODE = re.compile(r"0[0-9]+|[0-9]{17,}")
_LONGEST = 400
_GLANCE = 200


@dataclass(frozen=True, eq=False)
class Numbers:
    """Each distinct cell's value with a decimal point, and with a decimal comma; else NaN."""

    cells: Cells
    known: Bools
    by_mark: dict[str, Floats]
    units: list[str]

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> Numbers | None:
        """None where the column is not one of numbers, unless a model would `insist` that it is."""
        known, texts = ~cells.blank(spelling), cells.distinct.tolist()
        glance = cells.distinct[known][:_GLANCE]
        if not insist and all(np.isnan(_read(text)[:2]).all() for text in glance):
            return None
        point, comma, units = zip(*map(_read, texts), strict=True)
        by_mark = {".": np.where(known, point, np.nan), ",": np.where(known, comma, np.nan)}
        found = cls(cells, known, by_mark, list(units))
        words = known & np.isnan(by_mark["."]) & np.isnan(by_mark[","])
        are_codes = any(map(_CODE.fullmatch, texts))
        if not insist and (are_codes or not cells.are_few(words, known)):
            return None
        spelling.missing_seen |= set(cells.distinct[~known])
        if len(found.marks) == 1:
            spelling.decimals_seen |= set(found.marks)
        return found

    @property
    def marks(self) -> list[str]:
        """The decimal marks under which the most cells can be read."""
        unread = {mark: self.cells.counts[np.isnan(v)].sum() for mark, v in self.by_mark.items()}
        return [mark for mark, n in unread.items() if n == min(unread.values())]

    def values(self, spelling: Spelling) -> Floats:
        values = self.by_mark[self._mark(spelling)]
        if (strays := self.known & np.isnan(values)).any():
            raise self.cells.refuse_strays(strays, "numbers")
        units = np.array(self.units)
        counted = self.known & (values != 0)
        if "%" not in units[counted]:
            counted &= units != ""
        if (other := counted & (units != units[counted.argmax()])).any():
            raise CircumflexError(
                f"The column '{self.cells.name}' mixes units: {self.cells.example(counted)} and "
                f"{self.cells.example(other)}. Use one unit, or give text='{self.cells.name}'."
            )
        return values[self.cells.codes]

    def _mark(self, spelling: Spelling) -> str:
        point, comma = self.by_mark["."], self.by_mark[","]
        differ = np.abs(point - comma) > 0
        if spelling.decimal is not None:
            return spelling.decimal
        if len(self.marks) == 1 or not differ.any():
            return self.marks[0]
        if len(spelling.decimals_seen) == 1:
            return next(iter(spelling.decimals_seen))
        if usual := spelling.sizes.get(self.cells.name):
            # The two readings are a thousand times apart.
            return min(
                ".,", key=lambda m: np.abs(np.log(np.abs(self.by_mark[m][differ]) / usual)).mean()
            )
        written = {mark for mark in ".," if mark in "".join(self.cells.distinct[differ])}
        if written == {"," if spelling.separator == ";" else "."} or spelling.separator == ",":
            return "," if spelling.separator == ";" else "."
        first = int(differ.argmax())
        raise CircumflexError(
            f"In the column '{self.cells.name}', {self.cells.example(differ)} could be "
            f"{point[first]:g} or {comma[first]:g}. Name the decimal mark: "
            "decimal='.' or decimal=','."
        )


def _read(text: str) -> tuple[float, float, str]:
    """The value with a decimal point, the value with a decimal comma, and the unit."""
    plain = text if text.isascii() else text.translate(_AS_ASCII)
    shape = _SHAPE.fullmatch(plain) if len(plain) < _LONGEST else None
    opened = shape and (shape["open"] or shape["inner"] == "(")
    if shape is None or bool(opened) != bool(shape["close"]):
        infinity = _INFINITIES.get(plain.lower(), np.nan)
        return infinity, infinity, ""
    sign = "-" if opened or "-" in (shape["sign"], shape["inner"], shape["last"]) else ""
    unit = shape["before"] or shape["after"] or ""
    power = int(shape["power"] or 0) - 2 * (unit == "%")
    values = []
    for pattern in _BODIES.values():
        body = pattern.fullmatch(shape["body"])
        if body is None or not (body["whole"] or body["part"]):
            values.append(np.nan)
        else:
            whole = "".join(filter(str.isdigit, body["whole"]))
            values.append(float(f"{sign}{whole}.{body['part'] or 0}e{power}"))
    return values[0], values[1], unit


def ends_in_its_sum(texts: Array) -> bool:
    """Whether the last cell of a column is the sum of the others, with either decimal mark."""
    values = np.array([_read(text)[:2] for text in texts.tolist()])
    return bool(
        (np.isclose(np.nansum(values[:-1], axis=0), values[-1], 1e-3) & (values[-1] != 0)).any()
    )


def plain_numbers(texts: Array, spelling: Spelling) -> Floats | None:
    """The quick way, for a column that holds nothing but numbers with a sure decimal point."""
    gaps = (texts == "") | (texts == "NA")
    if spelling.decimal == "," or gaps.all() or np.isin(texts, list(spelling.missing)).any():
        return None
    try:
        values = (np.where(gaps, "nan", texts) if gaps.any() else texts).astype(np.float64)
    except ValueError:
        return None
    lengths, points = np.strings.str_len(texts), np.strings.find(texts, ".")
    whole = (points < 0) & np.strings.isdigit(texts)
    codes = whole & ((np.strings.startswith(texts, "0") & (lengths > 1)) | (lengths >= 17))
    sure = (points >= 0) & ((lengths - points != 4) | (np.abs(values) < 1))
    if codes.any() or (np.strings.find(texts, "_") >= 0).any() or np.isnan(values).all():
        return None
    if (points >= 0).any() and not sure.any():
        return None
    spelling.decimals_seen |= {"."} if sure.any() else set()
    spelling.missing_seen |= set(texts[np.isnan(values)].tolist())
    return values
