"""The commands that list things: a table's columns, the methods and the bundled data sets."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import circumflex
from circumflex.cli.files import DataFile, print_json
from circumflex.cli.options import AsJson
from circumflex.core.errors import count, worded

if TYPE_CHECKING:
    import pandas as pd

_NARROWEST = 40


def inspect(file: DataFile, as_json: AsJson = False) -> None:
    """Show each column's type, missing cells and troubles."""
    from circumflex.resampling.copies import count_copies, spell_copies
    from circumflex.resampling.splitting import copies_in_table
    from circumflex.workflows.inspection import inspect_table

    table = file.open()
    frame = table.require(())
    unread = {name: worded(refusal) for name, refusal in table.troubles.items()}
    found, n_copies = inspect_table(frame, unread), count_copies(copies_in_table(frame))
    if as_json:
        columns = found.reset_index().to_dict("records")
        print_json({"rows": len(frame), "copies": n_copies, "columns": columns})
        return
    print(f"{count(len(frame), 'row')}, {count(frame.shape[1], 'column')}")
    if n_copies:
        print(f"{spell_copies(n_copies)}. Copies stay on one side of each split.")
    print(f"\n{_with_prose(found)}")


def methods() -> None:
    """List the methods, with their tasks and parameters."""
    table = circumflex.list_methods()
    table["tasks"] = table["tasks"].str.replace("two classes, many classes", "classes")
    table["about"] = [
        f"{label}. Parameters: {names}" if names else label
        for label, names in zip(table["label"], table["parameters"], strict=True)
    ]
    print(_with_prose(table[["tasks", "about"]]))


def datasets() -> None:
    """List the bundled data sets."""
    table = circumflex.list_datasets()
    table["about"] = table["description"].str.rstrip(".") + ". Credit: " + table["credit"]
    table["about"] += ". Licence: " + table["licence"]
    print(_with_prose(table[["outcome", "about"]]))
    print("\nUse one as dataset:NAME. NOTICE.md, in the package, has their origins and terms.")


def _with_prose(table: pd.DataFrame) -> str:
    """A list of words and not of figures: aligned to the left, with its last column wrapped."""
    from circumflex.core.layout import WIDTH

    rows = [[table.index.name, *table.columns], *table.astype(str).itertuples()]
    widths = [max(len(str(row[at])) for row in rows) + 2 for at in range(table.shape[1])]
    room, lines = max(WIDTH - sum(widths), _NARROWEST), []
    for *cells, last in rows:
        start = "".join(str(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
        rest = textwrap.wrap(last, room, break_on_hyphens=False)
        lines.append((start + f"\n{' ' * sum(widths)}".join(rest)).rstrip())
    return "\n".join(lines)
