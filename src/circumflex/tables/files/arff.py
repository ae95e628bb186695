"""Weka's ARFF files.

SciPy reads them, but only plain ones: in ASCII, without strings, and with quotes only if the first
row has some. So each label and string passes through it as a number.
"""

from __future__ import annotations

import io
import re

import numpy as np
import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.tables.files import delimited
from circumflex.tables.files.source import Source, explained
from circumflex.tables.files.typed import Labelled

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_CELL = re.compile(rf"{_QUOTED}|[^,\s](?:[^,\t]*[^,\s])?")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)


def read_arff(source: Source, encoding: str | None) -> Labelled:
    from scipy.io import arff

    encoding = delimited.find_encoding(source.stream, encoding)
    text = b"".join(delimited.stretches(source.stream, encoding)).decode()
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    lines = [(at, line) for at, line in numbered if line and not line.startswith("%")]
    attributes = [found.groups() for _, line in lines if (found := _ATTRIBUTE.match(line))]
    header, codes = ["@relation table"], {}
    for at, (_, kind) in enumerate(attributes):
        if kind.startswith("{") or kind.lower() == "string":
            levels = _CELL.findall(kind[1:].rpartition("}")[0])
            codes[at] = {
                level: code for code, level in enumerate(dict.fromkeys(map(_bare, levels)))
            }
        header.append(f"@attribute a{at} {'numeric' if at in codes else kind}")
    n_declared = {at: len(known) for at, known in codes.items()}
    rows = [_plain(*line, len(attributes), codes) for line in lines if not line[1].startswith("@")]
    with explained("ARFF file"):
        records = arff.loadarff(io.StringIO("\n".join([*header, "@data", *rows])))[0]
    columns = []
    for at in range(len(attributes)):
        values = records[f"a{at}"]
        if at in codes:
            positions = np.nan_to_num(values, nan=-1).astype(np.intp)
            values = pd.Series(pd.Categorical.from_codes(positions, list(codes[at])))
            values = values if n_declared[at] else values.astype(object).infer_objects()
        columns.append(values.astype("M8[us]") if values.dtype.kind == "M" else values)
    frame = pd.DataFrame(dict(enumerate(columns)))
    return Labelled(frame.set_axis([_bare(name) for name, _ in attributes], axis=1))


def _plain(line: int, row: str, width: int, codes: dict[int, dict[str, int]]) -> str:
    if row.startswith("{"):
        raise CircumflexError("It is an ARFF file with sparse rows. Save it with whole rows.")
    cells = _CELL.findall(row)
    if len(cells) != width:
        raise CircumflexError(
            f"Line {line:,} does not have one cell for each of the {width:,} attributes. Correct "
            "that line."
        )
    for at, cell in enumerate(cells):
        if cell != "?":
            word = _bare(cell)
            cells[at] = str(codes[at].setdefault(word, len(codes[at]))) if at in codes else word
    return ",".join(cells)


def _bare(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\""
    return re.sub(r"""\\(['"\\%])""", r"\1", cell[1:-1]) if is_quoted else cell
