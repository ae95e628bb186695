"""`circumflex inspect`, `methods` and `datasets`."""

from __future__ import annotations

import textwrap

import pandas as pd

from circumflex.cli.data import open_data, print_json
from circumflex.cli.options import File
from circumflex.cli.wording import for_the_shell
from circumflex.core.display import plain
from circumflex.core.errors import count
from circumflex.core.layout import WIDTH
from circumflex.methods.registry import list_methods
from circumflex.resampling.copies import count_copies, spell_copies
from circumflex.resampling.splitting import copies_in_table
from circumflex.tables.datasets import list_datasets
from circumflex.workflows.inspection import inspect_table

_NARROWEST = 40


def show_columns(data: str, file: File, as_json: bool) -> None:
    table = open_data(data, file)
    frame = table.require(())
    found = inspect_table(frame, {k: for_the_shell(v) for k, v in table.troubles.items()})
    n_copies = count_copies(copies_in_table(frame))
    if as_json:
        columns = plain(found.reset_index().to_dict("records"))
        print_json({"rows": len(frame), "copies": n_copies, "columns": columns})
        return
    print(f"{count(len(frame), 'row')}, {count(frame.shape[1], 'column')}")
    if n_copies:
        print(f"{spell_copies(n_copies)}. Copies stay on one side of each split.")
    print(f"\n{_lined_up(found)}")


def show_methods() -> None:
    table = list_methods()
    tasks = table["tasks"].str.replace("two classes, many classes", "classes")
    about = [
        label + f". Parameters: {names}" * bool(names)
        for label, names in zip(table["label"], table["parameters"], strict=True)
    ]
    print(_lined_up(pd.DataFrame({"tasks": tasks, "about": about})))


def show_datasets() -> None:
    table = list_datasets()
    about = table["description"].str.rstrip(".") + ". Credit: " + table["credit"]
    about += ". Licence: " + table["licence"]
    print(_lined_up(pd.DataFrame({"outcome": table["outcome"], "about": about})))
    print("\nUse one as dataset:NAME. NOTICE.md, in the package, has their origins and terms.")


def _lined_up(table: pd.DataFrame) -> str:
    """Columns side by side, with the last one wrapped."""
    rows = [[table.index.name, *table.columns], *table.astype(str).itertuples()]
    widths = [max(len(str(row[at])) for row in rows) + 2 for at in range(table.shape[1])]
    room, lines = max(WIDTH - sum(widths), _NARROWEST), []
    for *cells, last in rows:
        start = "".join(str(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
        rest = textwrap.wrap(last, room, break_on_hyphens=False)
        lines.append((start + f"\n{' ' * sum(widths)}".join(rest)).rstrip())
    return "\n".join(lines)
