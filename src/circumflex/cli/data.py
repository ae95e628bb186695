"""The DATA argument, and printing a result."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from circumflex.cli.options import File
from circumflex.core.dataset import Column
from circumflex.tables.datasets import load_dataset
from circumflex.tables.reading import ReadOptions, Table, open_table

_BUNDLED = "dataset:"


def open_data(
    data: str, file: File, known: Sequence[Column] | None = None, as_trained: Any = None
) -> Table:
    if data.startswith(_BUNDLED):
        return Table(load_dataset(data.removeprefix(_BUNDLED)))
    given = {name: value for name, value in vars(file).items() if value is not None}
    return open_table(data, ReadOptions(**given), known, as_trained)


def print_json(contents: Any) -> None:
    print(json.dumps(contents, indent=2, allow_nan=False))
