"""The library's keywords as the page's controls, so that a message names what can be clicked."""

from __future__ import annotations

import ast
from dataclasses import asdict, dataclass
from typing import Any

from circumflex.core.errors import named_in, worded


@dataclass(frozen=True)
class Setting:
    """A keyword of `read_table`, as a `question`. The answer is one of any `choices`, or typed."""

    label: str
    question: str
    choices: tuple[tuple[Any, str], ...] = ()
    is_number: bool = False
    is_list: bool = False


READING = {
    "sheet": Setting("Sheet", "Which sheet has the table?"),
    "header_line": Setting("Names on line", "Which line has the columns' names?", is_number=True),
    "header": Setting("Names", "Do the columns have no names?", ((False, "No names"),)),
    "skip_lines": Setting("Skip line", "Is a line no row of the table?", (), True, True),
    "separator": Setting(
        "Separator",
        "What stands between the cells?",
        ((",", "Commas"), (";", "Semicolons"), ("tab", "Tabs"), ("space", "Spaces"), ("|", "Bars")),
    ),
    "decimal": Setting(
        "Decimal mark",
        "How is one and a half written?",
        ((".", "1.5, with a point"), (",", "1,5, with a comma")),
    ),
    "day_first": Setting(
        "Dates",
        "Which comes first in a date such as 01/02/2024?",
        ((True, "Day first"), (False, "Month first")),
    ),
    "case": Setting(
        "Letter case",
        "Are labels that differ only in letter case the same?",
        (("merge", "Merge them"), ("keep", "Keep them apart")),
    ),
    "missing": Setting("Means no value", "Does some word or code mean no value?", is_list=True),
    "labels": Setting("A real label", "Is a word such as NA a real label?", is_list=True),
    "text": Setting("Read as labels", "Should a column be read as labels?", is_list=True),
    "encoding": Setting(
        "Encoding",
        "If letters look wrong, in which script was the file saved?",
        (
            *(("cp1252", "Western"), ("cp1250", "Central European"), ("cp1251", "Cyrillic")),
            *(("cp1253", "Greek"), ("cp1254", "Turkish"), ("cp1255", "Hebrew")),
            *(("cp1256", "Arabic"), ("cp932", "Japanese"), ("cp949", "Korean")),
            *(("gb18030", "Simplified Chinese"), ("big5", "Traditional Chinese")),
            ("utf-16-le", "UTF-16"),
        ),
    ),
}

#: The labels of the page's other controls, by the keywords that they set.
CONTROLS = {
    "task": "Kind of outcome",
    "positive": "The event",
    "levels": "Order of the classes",
    "eval_times": "Give the risk by",
    "groups": "Keep together the rows of one",
    "time": "Order in time",
    "series": "One series for each",
    "horizon": "Periods ahead",
    "time_limit": "Time to train",
    "n_candidates": "Number of models",
    "with_threshold()": "Try it",
    "top": "Rows on the list",
    "value": "Weigh by",
    "label": "Rank by the class",
    "future": "New rows",
    "history": "New rows",
}
_UNSET = object()


def on_the_page(python: str, shell: str) -> str:
    """What the page has no control for is worded for the command that it hands out."""
    name, value = _parted(python)
    if name in READING:
        return f"“{_answer(name, value)}”"
    if name in CONTROLS and not isinstance(value, bool):
        return f"“{CONTROLS[name]}”" if value is _UNSET else f"“{CONTROLS[name]}: {value}”"
    return f"the command line's {shell}" if shell.startswith("--") else shell


def remark(message: str) -> dict[str, Any]:
    """A message, with the questions on reading that it `asks`, and the answers that it offers."""
    asks: dict[str, list[Any]] = {}
    for name, value in map(_parted, named_in(message)):
        if name in READING:
            offered = asks.setdefault(name, [])
            offered += [] if value is _UNSET else [[value, _answer(name, value)]]
    return {"text": worded(message), "asks": asks}


def vocabulary() -> dict[str, Any]:
    return {"reading": {name: asdict(each) for name, each in READING.items()}, "labels": CONTROLS}


def _answer(name: str, value: Any) -> str:
    setting = READING[name]
    if value is _UNSET:
        return setting.label
    spelled = ", ".join(map(str, value)) if isinstance(value, list) else value
    return next((text for v, text in setting.choices if v == value), f"{setting.label}: {spelled}")


def _parted(python: str) -> tuple[str, Any]:
    name, _, value = python.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, _UNSET
