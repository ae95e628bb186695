"""What a column of text stands for: numbers, labels, free text or the rows' names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd
from pandas.api import types

from circumflex.core.errors import CircumflexError, listing
from circumflex.tables.files.numbers import loses_digits
from circumflex.tables.files.spelling import MISSING
from circumflex.tables.spelled import is_spelled
from circumflex.tables.words import is_unspaced, length_in_words, words_in

_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(((0|[1-9]\d*)\.\d*|\.\d+)(e[+-]?\d+)?|\d+e[+-]\d+)", re.I | re.ASCII)
_CODE = re.compile(r"0\d+(\.\d*)?")
_DRESSED = re.compile(r"[-+$€£ ]*\d[\d,. ]*[%$€£]?")
_WORD = re.compile(r"[^\W\d_]+")
_GLANCE = 500
_FEWEST_TO_JUDGE = 10
_MOST_STRAYS = 0.05
_MOST_VERSIONS = 50
_NEARLY_ALL = 0.8


def spells_gap(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in MISSING


def are_decimals(name: str, distinct: Sequence[str]) -> bool:
    """Whether the text is numbers, some with a decimal point. A few words among many is refused."""
    if not any(_DECIMAL.fullmatch(cell.strip()) for cell in distinct[:_GLANCE]):
        return False
    cells = {cell.strip() for cell in distinct if not spells_gap(cell)}
    if any(map(_CODE.fullmatch, cells)) or any(map(loses_digits, cells)):
        return False
    words = sorted(c for c in cells if not (_DECIMAL.fullmatch(c) or _WHOLE.fullmatch(c)))
    if not words:
        # 1.1 beside 1.10 is a version or a section.
        pointed = [cell for cell in cells if "." in cell]
        return len(cells) > _MOST_VERSIONS or len(set(map(float, pointed))) == len(pointed)
    if len(words) <= _MOST_STRAYS * len(cells):
        raise CircumflexError(
            f"The column '{name}' mixes numbers with text such as {listing(words, 3)}. Convert it "
            "with pandas.to_numeric(..., errors='coerce'), or to labels with astype('category')."
        )
    return False


def as_labels(text: Any) -> Any:
    """Text that is meant as labels, as a category where it would pass for numbers or dates."""
    known = pd.Series(text).dropna()
    distinct = known.unique().tolist()
    has_decimals = any(_DECIMAL.fullmatch(cell.strip()) for cell in distinct[:_GLANCE])
    return pd.Categorical(text) if has_decimals or is_spelled("", distinct, len(known)) else text


def look_like_numbers(levels: Sequence[object]) -> bool:
    """Whether labels are whole numbers, or amounts with separators or a unit's sign."""
    cells = [str(level).strip() for level in levels[:_GLANCE] if not spells_gap(level)]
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
    words = Counter(word for found in each for word in set(found) if _WORD.search(word))
    return sum(n for n in words.values() if n > 1) > words.total() / 3


def is_identifier(values: pd.Series) -> bool:
    """Whether a column is a code: text that differs in nearly every row, and means nothing else."""
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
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
