"""Numbers as people write them: with decimal commas, thousands marks, currencies and per cents."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Bools, Floats, Ints, blocks
from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.cells import (
    Cells,
    Characters,
    Spelling,
    as_numpy,
    best_readings,
    blanked,
    kinds_of,
    matching,
)

_SIGNS = "".join(c for c in map(chr, range(0x2100)) if unicodedata.category(c) == "Sc")
_CURRENCY = rf"(?:[A-Z]{{0,2}}[{re.escape(_SIGNS)}]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč)"
_SPACES = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_SHAPE = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>{_CURRENCY})\s?)?(?P<inner>[-(])?"
    rf"(?P<body>[0-9.,](?:[0-9.,{_SPACES}]*[0-9.,])?)(?:[eE](?P<power>[-+]?[0-9]{{1,3}}))?(?P<last>-)?"
    rf"(?:\s?(?P<after>%|{_CURRENCY}))?(?P<close>\))?"
)
_BODIES = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}})(?:[{mark}](?P<part>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
# Full-width forms, and the typeset minus.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_INFINITIES = {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
PLAIN_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_LONGEST = 400
_FIRST_FEW, _MERGE_SAMPLE = 12, 5000
#: How many cells that read two ways are held against the size that a column had in training.
SIZE_SAMPLE = 20

_MOST_ROWS, _FEWEST_COLUMNS, _CELLS_AT_ONCE = 2000, 8, 50_000
# Nothing that could be a code: no leading zero, no exponent without a sign, no digit lost.
_CLEAR = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,30})?([eE][-+][0-9]{1,2})?"


@dataclass(frozen=True, eq=False)
class NumberReading:
    """Each row's value with a decimal point, and with a decimal comma; else NaN.

    `units` is 0 for no unit, 1 for per cent, and more for each currency.
    """

    cells: Cells
    known: Bools
    by_mark: dict[str, Floats]
    units: Ints
    #: The rows that are no number, with either mark.
    words: Bools

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> NumberReading | None:
        """None where the column is not one of numbers, unless a model would `insist` that it is."""
        if (found := cls._plain(cells, spelling, insist)) is None:
            readings = (_read(text)[:2] for text in cells.glance(spelling))
            if not insist and all(all(map(math.isnan, each)) for each in readings):
                return None
            found = cls._spelled(cells, spelling)
        known = found.known
        if not insist and (not cells.are_few(found.words, known) or found._are_codes()):
            return None
        cells.note_missing(known, spelling)
        if len(marks := found.marks) == 1:
            spelling.decimals_seen |= set(marks)
        return found

    @classmethod
    def _plain(cls, cells: Cells, spelling: Spelling, insist: bool) -> NumberReading | None:
        """What `_spelled` gives, over ten times sooner, for digits with one kind of mark alone."""
        glance = cells.glance(spelling, _FIRST_FEW)
        if not all(map(PLAIN_NUMBER.fullmatch, glance)):
            return None
        known, characters = ~cells.blank_rows(spelling), cells.characters
        texts, mark, other = blanked(cells.texts, ~known), ".", ","
        if "," in "".join(glance):
            if pc.any(pc.match_substring(texts, ".")).as_py():
                return None
            texts, mark, other = pc.replace_substring(texts, ",", "."), ",", "."
        try:
            values = as_numpy(texts.cast(pa.float64()))
            # Arrow's own memory is read-only, and users write to their tables.
            values = np.require(values, requirements="W")
        except pa.ArrowInvalid:
            return None
        if (np.isnan(values) & known).any():
            return None
        otherwise = values
        shows_mark = any(math.isnan(_read(text)[:2][".,".index(other)]) for text in glance)
        if shows_mark and not insist and spelling.decimal != other:
            # The other mark is out of the question, so its readings are not worked out.
            otherwise = np.broadcast_to(np.nan, len(values))
        elif characters.count(mark):
            # Only a whole number, or one with an exponent, can lack the mark.
            has_exponents = characters.codes.max() > ord("9")
            maybe = np.flatnonzero(known if has_exponents else values == np.rint(values))
            bare = maybe[~as_numpy(pc.match_substring(texts.take(maybe), "."))]
            grouped = maybe_grouped(characters, mark, values)
            otherwise = np.full(len(values), np.nan)
            otherwise[bare], otherwise[grouped] = values[bare], np.rint(1000 * values[grouped])
        by_mark = {mark: values, other: otherwise}
        units, words = np.broadcast_to(0, len(values)), np.zeros(len(values), bool)
        return cls(cells, known, {m: by_mark[m] for m in ".,"}, units, words)

    @classmethod
    def _spelled(cls, cells: Cells, spelling: Spelling) -> NumberReading:
        known = ~cells.blank(spelling)
        point, comma, units = zip(*map(_read, cells.distinct.to_pylist()), strict=True)
        numbered = {unit: at for at, unit in enumerate(dict.fromkeys(["", "%", *units]))}
        by_mark = {".": np.where(known, point, np.nan), ",": np.where(known, comma, np.nan)}
        return cls(
            cells,
            known[cells.codes],
            {mark: values[cells.codes] for mark, values in by_mark.items()},
            np.array([numbered[unit] for unit in units])[cells.codes],
            (known & np.isnan(point) & np.isnan(comma))[cells.codes],
        )

    def _are_codes(self) -> bool:
        """Whether reading the cells as numbers would lose what tells them apart."""
        texts, characters = self.cells.texts, self.cells.characters
        zeros = np.flatnonzero((characters.at(0) == ord("0")) & self.known)
        zeros = zeros[characters.digit_at(1, zeros)]
        padded = texts.take(zeros).unique() if len(zeros) else texts[:0]
        if matching(padded, r"[0-9]+").any():
            return True
        # A fixed format pads measurements too, but gives them all as many decimals.
        if matching(padded, r"[0-9]+\.[0-9]+").any():
            endings = pc.replace_substring_regex(texts.filter(self.known), r"^[^.]*", "")
            if len(pc.binary_length(endings).unique()) > 1:
                return True
        values = self.by_mark[self.marks[0]]
        huge = np.flatnonzero((values >= 2**53) | (values <= -(2**53)))
        if len(huge) and matching(texts.take(huge), r"-?[0-9]+").any():
            return True
        if any(map(loses_digits, texts.take(huge).to_pylist())):
            return True
        if characters.codes.max() < ord("E"):
            return False
        # The wells of a plate, such as 1E2 and 10E1. Programs write an exponent with its sign.
        wells = np.unique(characters.rows_with(characters.codes >= ord("E")))
        wells = wells[matching(texts.take(wells), r"[0-9]+[Ee][0-9]+")]
        merge = len(texts.take(wells).unique()) > len(np.unique(values[wells]))
        is_plate = len(wells) == self.known.sum() and not characters.count("e")
        return bool(merge or is_plate or np.isinf(values[wells]).any())

    def note_on_merging(self, values: Floats) -> list[str]:
        """250.1 and 250.10 may be one measurement typed two ways, or two diagnoses."""
        first = slice(_MERGE_SAMPLE)
        values, characters = values[first], self.cells.characters
        ends_in_zero = (characters.at(-1, first) == ord("0")) & (values != np.rint(values))
        if ends_in_zero.any():
            twins = np.isin(values, values[ends_in_zero]) & ~ends_in_zero
            if twins.any():
                twin = self.cells.example(ends_in_zero & (values == values[twins.argmax()]))
                return [
                    f"In the column '{self.cells.name}', {twin} and {self.cells.example(twins)} "
                    "are read as one number. If they are codes, give "
                    f"{keyword('text', self.cells.name)}."
                ]
        return []

    @cached_property
    def marks(self) -> list[str]:
        """The decimal marks under which the most cells can be read."""
        return best_readings({mark: np.isnan(values) for mark, values in self.by_mark.items()})

    @property
    def strays(self) -> Bools:
        """The rows that are no number, with the mark that reads the most."""
        return self.known & np.isnan(self.by_mark[self.marks[0]])

    @property
    def kinds(self) -> Ints:
        """Equal for rows that bear alike on how the column is read."""
        point, comma = map(np.abs, self.by_mark.values())
        unread = np.isnan(point), np.isnan(comma)
        return kinds_of(self.known, *unread, point < comma, point > comma, point == 0, self.units)

    def values(self, spelling: Spelling) -> Floats:
        values = self.by_mark[self._mark(spelling)]
        if (strays := self.known & np.isnan(values)).any():
            raise self.cells.refuse_strays(strays, "numbers")
        if self.units.any():
            self._refuse_mixed_units(values)
        codes = missing_numbers(spelling)
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _refuse_mixed_units(self, values: Floats) -> None:
        counted = self.known & (values != 0)
        if 1 not in self.units[counted]:
            counted &= self.units != 0
        if (other := counted & (self.units != self.units[counted.argmax()])).any():
            raise CircumflexError(
                f"The column '{self.cells.name}' mixes units: {self.cells.example(counted)} and "
                f"{self.cells.example(other)}. Use one unit, or give "
                f"{keyword('text', self.cells.name)}."
            )

    def _mark(self, spelling: Spelling) -> str:
        if spelling.decimal is not None or len(self.marks) == 1:
            return spelling.decimal or self.marks[0]
        if self.by_mark["."] is self.by_mark[","]:
            return "."
        point, comma = map(np.abs, self.by_mark.values())
        if not (differ := (point < comma) | (point > comma)).any():
            return self.marks[0]
        if len(spelling.decimals_seen) == 1:
            return next(iter(spelling.decimals_seen))
        if usual := spelling.sizes.get(self.cells.name):
            # The two readings are a thousand times apart.
            off = [np.abs(np.log(v[differ][:SIZE_SAMPLE] / usual)).mean() for v in (point, comma)]
            return ".,"[int(np.argmin(off))]
        # The mark that is written gives the smaller value, when read as the decimal one.
        if spelling.separator == ";" and not (point < comma).any():
            return ","
        if spelling.separator == "," or (spelling.separator != ";" and not (point > comma).any()):
            return "."
        one, other = (values[differ.argmax()] for values in self.by_mark.values())
        raise CircumflexError(
            f"In the column '{self.cells.name}', {self.cells.example(differ)} could be {one:g} or "
            f"{other:g}. Name the decimal mark: {keyword('decimal', '.')} or "
            f"{keyword('decimal', ',')}."
        )


def loses_digits(text: str) -> bool:
    """Whether it is a whole number, such as 9100000000000001.0, that no float holds."""
    whole = re.fullmatch(r"[-+]?([0-9]{1,300})[.,]0*", text)
    return whole is not None and int(whole[1]) != float(whole[1])


def maybe_grouped(characters: Characters, mark: str, values: Floats) -> Ints:
    """The rows with a plain number, such as 12.345, whose `mark` could also part thousands."""
    rows = np.flatnonzero(characters.at(-4) == ord(mark))
    first = characters.at(0, rows)
    first = np.where((first == ord("-")) | (first == ord("+")), characters.at(1, rows), first)
    no_exponent = characters.digit_at(-3, rows) & characters.digit_at(-2, rows)
    return rows[(first > ord("0")) & no_exponent & (np.abs(values[rows]) < 1000)]


def missing_numbers(spelling: Spelling) -> list[float]:
    """The values of the spellings of a missing value that are numbers, however written."""
    readings = [_read(text)[:2] for text in spelling.missing]
    if spelling.decimal == "," or (spelling.decimal is None and spelling.decimals_seen == {","}):
        readings = [(comma, point) for point, comma in readings]
    values = [other if np.isnan(usual) else usual for usual, other in readings]
    return [value for value in values if not np.isnan(value)]


def both_readings(texts: pa.Array) -> Floats:
    """For each cell, its value with a decimal point and with a decimal comma."""
    return np.array([_read(text)[:2] for text in texts.to_pylist()]).reshape(-1, 2)


def clear_numbers(columns: Sequence[Cells], spelling: Spelling) -> Iterator[NumberReading]:
    """What `NumberReading.of` gives, for those of some equally long columns that are clear.

    It looks at many at a time. In a wide file, the calls for each column would cost more than its
    cells: one of 100 rows and 3,000 columns would take 1.7 times as long.
    """
    n_rows = len(columns[0].texts) if len(columns) >= _FEWEST_COLUMNS else 0
    if 0 < n_rows <= _MOST_ROWS and spelling.decimal != ",":
        for some in blocks(len(columns), n_rows, _CELLS_AT_ONCE):
            yield from _together(columns[some], spelling)


def _read(text: str) -> tuple[float, float, str]:
    """The value with a decimal point, the value with a decimal comma, and the unit."""
    plain = text if text.isascii() else text.translate(_AS_ASCII)
    shape = _SHAPE.fullmatch(plain) if len(plain) < _LONGEST else None
    opened = shape is not None and (shape["open"] or shape["inner"] == "(")
    if shape is None or bool(opened) != bool(shape["close"]):
        infinity = _INFINITIES.get(plain.lower(), np.nan)
        return infinity, infinity, ""
    sign = "-" if opened or "-" in (shape["sign"], shape["inner"], shape["last"]) else ""
    unit = shape["before"] or shape["after"] or ""
    power = int(shape["power"] or 0) - (2 if unit == "%" else 0)
    values = []
    for pattern in _BODIES.values():
        body = pattern.fullmatch(shape["body"])
        # Nobody writes a thousands mark before an exponent.
        grouped = body and shape["power"] and body["whole"] and not body["whole"].isdigit()
        if body is None or grouped or not (body["whole"] or body["part"]):
            values.append(np.nan)
        else:
            whole = "".join(filter(str.isdigit, body["whole"]))
            values.append(float(f"{sign}{whole}.{body['part'] or 0}e{power}"))
    return values[0], values[1], unit


def _together(columns: Sequence[Cells], spelling: Spelling) -> Iterator[NumberReading]:
    shape = len(columns), len(columns[0].texts)
    texts = pa.concat_arrays([each.texts for each in columns])
    cells = Cells("", texts, np.tile(columns[0].lines, len(columns)))
    missing = cells.blank_rows(spelling)
    plain = matching(texts, _CLEAR) & ~missing
    if not plain.any():
        return
    values = as_numpy(blanked(cells.texts, ~plain).cast(pa.float64()))
    pointed = np.zeros(len(texts), dtype=bool)
    pointed[cells.characters.rows_with(cells.characters.codes == ord("."))] = True
    pointed &= plain
    decimal = pointed.copy()
    decimal[maybe_grouped(cells.characters, ".", values)] = False
    traits = np.array([decimal, pointed, plain, ~(plain | missing)]).reshape(-1, *shape)
    shows_mark, has_mark, has_number, has_words = np.asarray(traits.any(axis=2))
    clear = has_number & ~has_words & (shows_mark == has_mark)
    cells.note_missing(~(missing & clear.repeat(shape[1])), spelling)
    if shows_mark[clear].any():
        spelling.decimals_seen.add(".")
    unread, units, words = (np.broadcast_to(each, shape[1]) for each in (np.nan, 0, False))
    values, plain = values.reshape(shape), plain.reshape(shape)
    for at in np.flatnonzero(clear).tolist():
        own = values[at].copy()
        by_mark = {".": own, ",": unread if shows_mark[at] else own}
        yield NumberReading(columns[at], plain[at], by_mark, units, words)
