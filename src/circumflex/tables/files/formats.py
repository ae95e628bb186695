"""Parquet, ARFF, Stata, SPSS and SAS files, each through its library."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataReader

from circumflex.core.errors import CircumflexError
from circumflex.core.files import require_unpacked_size
from circumflex.tables.files import delimited
from circumflex.tables.files.arff import read_arff
from circumflex.tables.files.dates import as_durations
from circumflex.tables.files.source import Source, explained
from circumflex.tables.files.typed import Labelled
from circumflex.tables.frames import names_of_kind

PARQUET = b"PAR1"

_BATCH_CELLS, _FEWEST_ROWS = 200_000, 1000

# For each program, the formats that show a number as time, the moment from which it is counted
# (none for a duration), and the seconds in its unit.
_TIMES = {
    "SPSS": [
        ("[DM]?TIME", None, 1),
        ("[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", "1582-10-14", 1),
    ],
    "SAS": [
        ("TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|NLTIME|(B|E|IS)8601(TM|TZ|LZ)", None, 1),
        ("DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|(B|E|IS)8601D[NTXZ]", "1960-01-01", 1),
        (
            "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|"
            "(WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|EURDF(DD|DE|MY)|(B|E|IS)8601DA",
            "1960-01-01",
            86_400,
        ),
    ],
}

#: Takes the file, the encoding that the user gave, and a list for its notes.
Reader = Callable[[Source, str | None, list[str]], Labelled]


def reader_for(source: Source) -> Reader | None:
    """None for a file of any other kind."""
    return next((read for magic, read in _READERS.items() if re.match(magic, source.head)), None)


def parquet_batches(source: Source, wanted: Collection[str]) -> Iterator[pd.DataFrame]:
    """The `wanted` columns, a few rows at a time. Whole numbers stay whole beside gaps."""
    with explained("Parquet file"):
        file = _parquet_file(source, buffer_size=2**16, pre_buffer=False)
        names = file.schema_arrow.names
        # With all of them, the refusal of an absent column can name the nearest one.
        names = [n for n in names if n in wanted] if {*names} >= {*wanted} and wanted else names
        n_rows = max(_BATCH_CELLS // len(names), _FEWEST_ROWS)
        batches = file.iter_batches(n_rows, None, names, False, use_pandas_metadata=True)
        for batch in batches:
            yield batch.to_pandas(integer_object_nulls=True, use_threads=False)


def _parquet_file(source: Source, **options: Any) -> Any:
    from pyarrow import parquet

    # Spark's times are read as nanoseconds otherwise, which overflow after the year 2262.
    return parquet.ParquetFile(source.rewound(), coerce_int96_timestamp_unit="us", **options)


def _parquet(source: Source, encoding: str | None, notes: list[str]) -> Labelled:
    with explained("Parquet file"):
        file = _parquet_file(source)
        facts = file.metadata
        stored = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        size = max(stored, 8 * facts.num_rows * facts.num_columns)
        require_unpacked_size(size, "It", "Use fewer rows.")
        return Labelled(file.read(use_pandas_metadata=True).to_pandas())


class _StataBytes(StataReader):
    """Gives each byte of text as one character. pandas takes no encoding, and guesses silently."""

    def _set_encoding(self) -> None:
        self._encoding = "latin-1"


def _stata(source: Source, encoding: str | None, notes: list[str]) -> Labelled:
    with explained("Stata file"), warnings.catch_warnings(action="ignore"):
        raw = io.BytesIO(source.rewound().read())
        with _StataBytes(raw, convert_categoricals=False) as reader:
            frame, sets = reader.read(), reader.value_labels()
            # pandas has no public word on which set a column uses, and its own labelling
            # refuses two codes with one label.
            used = list(zip(frame.columns, reader._lbllist, strict=True))
    texts = [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "string"]
    words = {*frame.columns, *(label for labels in sets.values() for label in labels.values())}
    words.update(*(frame[name].dropna().unique() for name in texts))
    decoded = _decoded(list(words), encoding, notes)
    for name in texts:
        frame[name] = frame[name].map(decoded)
    labels = {
        decoded[name]: {code: decoded[label] for code, label in sets[each].items()}
        for name, each in used
        if each in sets
    }
    return Labelled(_without_empty_text(frame.rename(columns=decoded)), labels)


def _decoded(words: list[str], encoding: str | None, notes: list[str]) -> dict[str, str]:
    """The text that each word's bytes spell. Old data in a new file is often not UTF-8."""
    raw = {word: word.encode("latin-1") for word in words}
    decoded = {word: each.decode(errors="replace") for word, each in raw.items()}
    others = {
        word: each for word, each in raw.items() if encoding or decoded[word].encode() != each
    }
    codec = delimited.find_encoding(io.BytesIO(b"\n".join(others.values())), encoding, notes)
    return decoded | {word: each.decode(codec, "replace") for word, each in others.items()}


def _readstat(kind: str, function: str) -> Reader:
    def read(source: Source, encoding: str | None, notes: list[str]) -> Labelled:
        try:
            import pyreadstat
        except ImportError as error:
            extra = kind.lower()
            raise CircumflexError(
                f'{kind} files need the {extra} extra. In a clone, run: pip install ".[{extra}]"'
            ) from error
        with explained(f"{kind} file"), TemporaryDirectory() as folder:
            # Its own conversion drops the days of a duration, and knows only some formats.
            frame, facts = getattr(pyreadstat, function)(
                str(source.copied_to(Path(folder))),
                encoding=encoding,
                disable_datetime_conversion=True,
            )
            labels = facts.variable_value_labels
            if kind == "SAS" and (catalogue := _sas_catalogue(source.path)):
                sets = pyreadstat.read_sas7bcat(str(catalogue), encoding=encoding)[1].value_labels
                labels = {n: sets[f] for n, f in facts.variable_to_label.items() if f in sets}
        for name, form in facts.original_variable_types.items():
            for forms, start, unit in _TIMES[kind]:
                if re.fullmatch(rf"({forms})[\d.]*", form or "", re.IGNORECASE):
                    spans = as_durations(unit * frame[name].to_numpy(float))
                    frame[name] = spans if start is None else np.datetime64(start) + spans
        return Labelled(_without_empty_text(frame), labels)

    return read


def _sas_catalogue(path: Path | None) -> Path | None:
    """SAS keeps value labels in a file beside the table."""
    beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] if path else []
    return next(filter(Path.is_file, beside), None)


def _without_empty_text(frame: pd.DataFrame) -> Any:
    """These programs store a gap in text as no characters."""
    for name in names_of_kind(frame, "O"):
        frame[name] = frame[name].mask(frame[name] == "")
    return frame


_READERS: dict[bytes, Reader] = {
    PARQUET: _parquet,
    rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s": read_arff,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": _stata,
    rb"\$FL[23]@": _readstat("SPSS", "read_sav"),
    rb"\0{12}\xc2\xea\x81\x60": _readstat("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": _readstat("SAS", "read_xport"),
}
