"""Parquet, ARFF, Stata, SPSS and SAS files, each through its library."""

from __future__ import annotations

import io
import re
import shutil
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.core.files import require_unpacked_size
from circumflex.tables.files.arff import read_arff
from circumflex.tables.files.source import Source, explained
from circumflex.tables.files.typed import Labelled

PARQUET = b"PAR1"

_BATCH_CELLS, _FEWEST_ROWS = 200_000, 1000

#: Takes the file, and the encoding that the user gave.
Reader = Callable[[Source, str | None], Labelled]


def reader_for(source: Source) -> Reader | None:
    """None for a file of any other kind."""
    return next((read for magic, read in _READERS.items() if re.match(magic, source.head)), None)


def parquet_batches(source: Source, wanted: Collection[str]) -> Iterator[pd.DataFrame]:
    """The `wanted` columns, a few rows at a time. Whole numbers stay whole beside gaps."""
    from pyarrow import parquet

    with explained("Parquet file"):
        file = parquet.ParquetFile(source.rewound(), buffer_size=2**16, pre_buffer=False)
        names = file.schema_arrow.names
        # With all of them, the refusal of an absent column can name the nearest one.
        names = [n for n in names if n in wanted] if {*names} >= {*wanted} and wanted else names
        n_rows = max(_BATCH_CELLS // len(names), _FEWEST_ROWS)
        batches = file.iter_batches(n_rows, None, names, False, use_pandas_metadata=True)
        for batch in batches:
            yield batch.to_pandas(integer_object_nulls=True, use_threads=False)


def _parquet(source: Source, encoding: str | None) -> Labelled:
    from pyarrow import parquet

    with explained("Parquet file"):
        file = parquet.ParquetFile(source.rewound())
        facts = file.metadata
        stored = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        size = max(stored, 8 * facts.num_rows * facts.num_columns)
        require_unpacked_size(size, "It", "Use fewer rows.")
        return Labelled(file.read(use_pandas_metadata=True).to_pandas())


def _stata(source: Source, encoding: str | None) -> Labelled:
    with explained("Stata file"), warnings.catch_warnings(action="ignore"):
        raw = io.BytesIO(source.rewound().read())
        with pd.read_stata(raw, convert_categoricals=False, iterator=True) as reader:
            frame, sets = reader.read(), reader.value_labels()
            # pandas has no public word on which set a column uses, and its own labelling
            # refuses two codes with one label.
            used = zip(frame.columns, reader._lbllist, strict=True)
    labels = {name: sets[each] for name, each in used if each in sets}
    return Labelled(_without_empty_text(frame), labels)


def _readstat(kind: str, function: str) -> Reader:
    def read(source: Source, encoding: str | None) -> Labelled:
        try:
            import pyreadstat
        except ImportError as error:
            extra = kind.lower()
            raise CircumflexError(
                f'{kind} files need the {extra} extra. In a clone, run: pip install ".[{extra}]"'
            ) from error
        with explained(f"{kind} file"), TemporaryDirectory() as folder:
            path = Path(folder, "table")
            with path.open("wb") as copy:
                shutil.copyfileobj(source.rewound(), copy)
            frame, facts = getattr(pyreadstat, function)(str(path), encoding=encoding)
            labels = facts.variable_value_labels
            if kind == "SAS" and (catalogue := _sas_catalogue(source.path)):
                sets = pyreadstat.read_sas7bcat(str(catalogue), encoding=encoding)[1].value_labels
                labels = {n: sets[f] for n, f in facts.variable_to_label.items() if f in sets}
        for name in frame.columns[frame.dtypes == "object"]:
            if pd.api.types.infer_dtype(frame[name]) in ("date", "datetime"):
                frame[name] = frame[name].astype("M8[us]")
        return Labelled(_without_empty_text(frame), labels)

    return read


def _sas_catalogue(path: Path | None) -> Path | None:
    """SAS keeps value labels in a file beside the table."""
    beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] if path else []
    return next(filter(Path.is_file, beside), None)


def _without_empty_text(frame: pd.DataFrame) -> Any:
    """These programs store a gap in text as no characters."""
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    return frame.assign(**{name: frame[name].mask(frame[name] == "") for name in texts})


_READERS: dict[bytes, Reader] = {
    PARQUET: _parquet,
    rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s": read_arff,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": _stata,
    rb"\$FL[23]@": _readstat("SPSS", "read_sav"),
    rb"\0{12}\xc2\xea\x81\x60": _readstat("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": _readstat("SAS", "read_xport"),
}
