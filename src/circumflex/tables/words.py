"""The words of a text, in any script."""

from __future__ import annotations

import unicodedata
from itertools import pairwise

import regex

# Chinese, Japanese, and the scripts of South-East Asia put no spaces between their words.
_UNSPACED = r"[[\p{L}\p{Nl}]&&[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}]"
# Vowel signs, accents and joiners belong to the letter before them.
_MARK = r"[\p{M}\u200c\u200d]"

_WORD = regex.compile(rf"{_SPACED}[{_SPACED}{_MARK}]+", regex.V1)
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_RUN = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*)+", regex.V1)
_IDEOGRAPH = regex.compile(r"\p{Han}")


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
