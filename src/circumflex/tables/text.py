"""What a column of text stands for: numbers, dates, labels, free text or the rows' names.

Dates and amounts are read by the rules for a file's cells. Training settles their spelling, and
the column keeps it, so that no row depends on the others.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta, timezone
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import regex
from pandas.api import types

from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, listing
from circumflex.tables.files.cells import TEXT, Cells, Spelling, matching, spells_missing
from circumflex.tables.files.dates import DateReading
from circumflex.tables.files.numbers import NumberReading, loses_digits
from circumflex.tables.moments import zone_of

_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(((0|[1-9]\d*)\.\d*|\.\d+)(e[+-]?\d+)?|\d+e[+-]\d+)", re.I | re.ASCII)
_CODE = re.compile(r"0\d+(\.\d*)?")
_DRESSED = re.compile(r"[-+$€£ ]*\d[\d,. ]*[%$€£]?")
_LETTERS = re.compile(r"[^\W\d_]+")
_GLANCE = 500
_FEWEST_TO_JUDGE = 10
_MOST_STRAYS = 0.05
_MOST_VERSIONS = 50
_NEARLY_ALL = 0.8

#: For each `Column.held_as`, whether the day comes first; and the decimal mark.
DAY_FIRST = {"text, day first": True, "text, month first": False, "text": None}
DECIMAL_MARKS = {"text, decimal point": ".", "text, decimal comma": ","}

_NAME_OF_A_CODE = re.compile(
    r"(?i:(\b|_)(id|key|no|nr|number)|code|zip|phone|account)\W*$|[a-z](Id|ID|No|Number)$"
)
_MONTHS_IN_A_YEAR = 12
_FEWEST_VARIED = 5
_LONG_CODE = 9

# Chinese, Japanese, and the scripts of South-East Asia put no spaces between their words.
_UNSPACED = r"[[\p{L}\p{Nl}]&&[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}]"
# Vowel signs, accents and joiners belong to the letter before them.
_MARK = r"[\p{M}\u200c\u200d]"

_WORD = regex.compile(rf"{_SPACED}[{_SPACED}{_MARK}]+", regex.V1)
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_RUN = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*)+", regex.V1)
_IDEOGRAPH = regex.compile(r"\p{Han}")


def are_decimals(name: str, distinct: Sequence[str]) -> bool:
    """Whether the text is numbers, some with a decimal point. A few words among many is refused."""
    if not any(_DECIMAL.fullmatch(cell.strip()) for cell in distinct[:_GLANCE]):
        return False
    cells = {cell.strip() for cell in distinct if not spells_missing(cell)}
    if any(map(_CODE.fullmatch, cells)) or any(map(loses_digits, cells)):
        return False
    words = sorted(c for c in cells if not (_DECIMAL.fullmatch(c) or _WHOLE.fullmatch(c)))
    if not words:
        # 1.1 beside 1.10 is a version or a section.
        pointed = [cell for cell in cells if "." in cell]
        return len(cells) > _MOST_VERSIONS or len(set(map(float, pointed))) == len(pointed)
    if len(words) <= _MOST_STRAYS * len(cells):
        raise mixed_cells(name, words)
    return False


def as_labels(text: Any) -> Any:
    """Text that is meant as labels, as a category where it would pass for numbers or dates."""
    known = pd.Series(text).dropna()
    distinct = known.unique().tolist()
    has_decimals = any(_DECIMAL.fullmatch(cell.strip()) for cell in distinct[:_GLANCE])
    return pd.Categorical(text) if has_decimals or is_spelled("", distinct, len(known)) else text


def look_like_numbers(levels: Sequence[object]) -> bool:
    """Whether labels are whole numbers, or amounts with separators or a unit's sign."""
    cells = [str(level).strip() for level in levels[:_GLANCE] if not spells_missing(level)]
    return len(cells) > 2 and all(map(_DRESSED.fullmatch, cells))


def is_free_text(distinct: Sequence[str], n_cells: int) -> bool:
    """Whether the cells are mostly distinct, and of several words that recur among them."""
    if len(distinct) < max(_FEWEST_TO_JUDGE, n_cells / 5):
        return False
    some = distinct[:: -(-len(distinct) // _GLANCE)]
    length = sum(map(length_in_words, some)) / len(some)
    # Sentences may repeat, as they do in a table with copies. Long labels of a category do more.
    if length < (3 if len(distinct) > n_cells / 2 else 6):
        return False
    each = (words_in(cell) if is_unspaced(cell) else cell.lower().split() for cell in some)
    words = Counter(word for found in each for word in set(found) if _LETTERS.search(word))
    return sum(n for n in words.values() if n > 1) > words.total() / 3


def is_identifier(values: pd.Series) -> bool:
    """Whether a column is a code: text that differs in nearly every row, and means nothing else."""
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if categorical and len(values.dtype.categories) < len(values) / 4:
        return False
    if types.infer_dtype(values.cat.categories if categorical else values) != "string":
        return False
    top = values.iloc[:_GLANCE].dropna()
    if top.nunique() < len(top) / 4:
        return False
    known = values.dropna()
    distinct = known.unique().tolist()
    enough = len(known) * (_NEARLY_ALL if len(known) >= _FEWEST_TO_JUDGE else 1)
    if len(known) <= max(2, len(values) / 2) or len(distinct) < enough:
        return False
    name = str(values.name)
    if not categorical and (are_decimals(name, distinct) or is_spelled(name, distinct, len(known))):
        return False
    return not is_free_text(distinct, len(known))


def is_spelled(name: str, distinct: Sequence[str], n_cells: int) -> bool:
    """Whether the `distinct` values of so many cells are dates or amounts, and not labels."""
    return _spelled_as(name, distinct, n_cells) is not None


def spelled_column(name: str, distinct: Sequence[str], n_cells: int) -> Column | None:
    """The column of dates or amounts that the text spells. None for labels and codes."""
    found = _spelled_as(name, distinct, n_cells)
    if found is None:
        return None
    if strays := found.cells.texts.filter(found.strays).to_pylist():
        raise mixed_cells(name, strays, "dates" if isinstance(found, DateReading) else "numbers")
    if isinstance(found, NumberReading):
        mark = found.marks[0]
        held_as = next(key for key, each in DECIMAL_MARKS.items() if each == mark)
        return Column(name, sources=(name,), held_as=held_as)
    try:
        dates = found.values(Spelling())
    except CircumflexError:
        if not _is_varied(distinct, n_cells):
            return None
        raise CircumflexError(
            f"The column '{name}' holds dates such as {listing(distinct[:2])}, but the order of "
            "day and month, or the time zone, is in doubt. Convert it with pandas.to_datetime."
        ) from None
    one, other = found.by_order.values()
    day_first = None if np.array_equal(one, other, equal_nan=True) else found.orders[0]
    held_as = next(key for key, each in DAY_FIRST.items() if each == day_first)
    return Column(name, "date", sources=(name,), zone=zone_of(pd.Series(dates)), held_as=held_as)


def read_spelled(values: pd.Series, column: Column) -> pd.Series:
    """Text as the dates or amounts of a `spelled_column`, missing for each cell that is none."""
    codes, distinct = pd.factorize(values)
    cells = _cells(column.name, distinct.tolist())
    if column.kind == "number":
        numbers = NumberReading.of(
            cells, Spelling(decimal=DECIMAL_MARKS[column.held_as]), insist=True
        )
        assert numbers is not None
        read = pd.Series(numbers.by_mark[DECIMAL_MARKS[column.held_as]])
    else:
        dates = DateReading.of(cells, Spelling(), insist=True)
        assert dates is not None
        day_first = DAY_FIRST[column.held_as]
        moments = dates.by_order[bool(day_first)]
        if day_first is None:
            # Training showed no order, so a date that reads two ways cannot be read.
            other = dates.by_order[True]
            moments = np.where(np.isnat(moments), other, moments)
            moments[(moments < other) | (moments > other)] = np.datetime64("NaT", "us")
        moments = np.where(moments < np.datetime64("0001"), np.datetime64("NaT", "us"), moments)
        zones = [None if np.isnan(m) else timezone(timedelta(minutes=m)) for m in dates.offsets]
        read = pd.Series(moments)
        if any(zones):
            zoned = [each.tz_localize(zone) for each, zone in zip(read, zones, strict=True)]
            read = pd.Series(zoned, dtype=object)
    return read.reindex(codes)


def words_of_name(name: str) -> str:
    """A column's name as plain words: `followUp_days` is `follow up days`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower().strip()


def words_in(text: str) -> list[str]:
    """Runs of two or more letters or digits, in lower case.

    In a script with no spaces, each character and each pair of neighbours stands for a word.

    >>> words_in("A café, बहुत खुशी, 很满意")
    ['café', 'बहुत', 'खुशी', '很', '满', '意', '很满', '满意']
    """
    text = unicodedata.normalize("NFC", text.lower())
    words: list[str] = _WORD.findall(text)
    for run in [] if text.isascii() else _RUN.findall(text):
        characters = _CHARACTER.findall(run)
        words += [*characters, *map("".join, pairwise(characters))]
    return words


def length_in_words(text: str) -> float:
    """Where no spaces part the words, one is taken to be two ideographs or four other letters."""
    if text.isascii():
        return len(text.split())
    unspaced = (len(_CHARACTER.findall(text)) + len(_IDEOGRAPH.findall(text))) / 4
    return max(len(text.split()), unspaced)


def is_unspaced(text: str) -> bool:
    """Whether it has a script that puts no spaces between words."""
    return bool(_CHARACTER.search(text))


def mixed_cells(name: str, words: Sequence[str], kind: str = "numbers") -> CircumflexError:
    """The refusal of a column of numbers or dates that has some `words` too."""
    convert = "to_datetime" if kind == "dates" else "to_numeric"
    return CircumflexError(
        f"The column '{name}' mixes {kind} with text such as {listing(words, 3)}. Convert it with "
        f"pandas.{convert}(..., errors='coerce'), or to labels with astype('category')."
    )


def _spelled_as(
    name: str, distinct: Sequence[str], n_cells: int
) -> DateReading | NumberReading | None:
    """Values that recur are labels, such as months or stores, unless they are many dates."""
    is_varied = _is_varied(distinct, n_cells)
    if not is_varied and len(distinct) <= _MONTHS_IN_A_YEAR:
        return None
    if not any(re.search("[0-9]", cell) for cell in distinct[:_MONTHS_IN_A_YEAR]):
        return None
    cells = _cells(name, distinct)
    found: DateReading | NumberReading | None = DateReading.of(cells, Spelling(), insist=False)
    if found is None and is_varied:
        found = NumberReading.of(cells, Spelling(), insist=False)
    if found is None or (isinstance(found, NumberReading) and _are_codes(found)):
        return None
    return found if found.strays.mean() <= (_MOST_STRAYS if is_varied else 0) else None


def _is_varied(distinct: Sequence[str], n_cells: int) -> bool:
    return len(distinct) >= _FEWEST_VARIED and len(distinct) > n_cells / 2


def _cells(name: str, texts: Sequence[str]) -> Cells:
    return Cells(name, pa.array([text.strip() for text in texts], TEXT), np.arange(len(texts)))


def _are_codes(found: NumberReading) -> bool:
    """More is taken for a code than in a file, since text may have been chosen on purpose."""
    texts, values = found.cells.texts, found.by_mark[found.marks[0]]
    read = ~np.isnan(values)
    has_letters = any(re.search("[0-9]", text) for text in texts.filter(found.strays).to_pylist())
    merges = len(np.unique(values[read])) < len(texts.filter(read).unique())
    lengths = found.cells.characters.lengths[read]
    are_bare = matching(texts.filter(read), "[0-9]+").all()
    if has_letters or len(set(found.units[read].tolist()) - {0}) > 1:
        return True
    if not are_bare:
        # 1.1 beside 1.10 is a version or a section.
        return merges and not found.units.any()
    is_serial = np.ptp(values[read]) < 1.5 * read.sum()
    is_long = lengths.min() == lengths.max() >= _LONG_CODE
    return bool(is_serial or is_long or _NAME_OF_A_CODE.search(found.cells.name))
