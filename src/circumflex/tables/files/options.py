"""The options of `read_table`, checked."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, keyword, listing
from circumflex.core.method import Parameter
from circumflex.tables.files.columns import Typing
from circumflex.tables.files.separators import read_separator
from circumflex.tables.files.spelling import Spelling


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_table`."""

    sheet: str | int | None = None
    header: bool = True
    header_line: int | None = None
    skip_lines: int | Iterable[int] = ()
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: str | Iterable[str] = ()
    labels: str | Iterable[str] = ()
    text: str | Iterable[str] = ()
    case: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool):
            raise CircumflexError(
                f"header is True or False, not {self.header!r}. Give {keyword('header', False)} "
                f"for a file with no column names, or {keyword('header_line')} for the line that "
                "has them."
            )
        Parameter("header_line", kind=int, low=1).check(self.header_line)
        if self.header_line is not None and not self.header:
            raise CircumflexError(
                f"{keyword('header', False)} says that no line has the column names, so leave out "
                f"{keyword('header_line')}. To pass over a title, give {keyword('skip_lines')}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise CircumflexError(
                f"Unknown encoding '{self.encoding}'. Give one such as "
                f"{keyword('encoding', 'cp1250')}."
            ) from None
        if self.header_line in self.skipped:
            raise CircumflexError(
                f"{keyword('skip_lines')} holds the header's line. Give each its own lines."
            )

    @cached_property
    def skipped(self) -> frozenset[int]:
        line = Parameter("skip_lines", 1, kind=int, low=1)
        return frozenset(map(line.check, _listed(self.skip_lines)))

    def passes_over(self, line: int) -> bool:
        return line in self.skipped or line < (self.header_line or 1)

    def typing(
        self, known: Sequence[Column | str] | None, trained: Mapping[str, Any] | None
    ) -> Typing:
        """How to type the columns, for a model that has these and keeps this of its own file."""
        trained = trained or {}
        missing, labels = (frozenset(map(str, _listed(w))) for w in (self.missing, self.labels))
        if both := missing & labels:
            raise CircumflexError(
                f"{listing(both)} is in both {keyword('missing')} and {keyword('labels')}. Choose "
                "one."
            )
        spelling = Spelling(
            read_separator(self.separator),
            Parameter("decimal", choices=(".", ",")).check(self.decimal),
            Parameter("day_first", kind=bool).check(self.day_first),
            Parameter("case", choices=("keep", "merge")).check(self.case or trained.get("case")),
            missing.union(trained.get("missing", ())) - labels,
            labels.union(trained.get("labels", ())) - missing,
            trained.get("sizes", {}),
            trained.get("day_first"),
            trained.get("durations", {}),
        )
        pairs = ((c, None) if isinstance(c, str) else (c.name, c) for c in known or ())
        columns = None if known is None else dict(pairs)
        return Typing(spelling, list(map(str, _listed(self.text))), columns)


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
