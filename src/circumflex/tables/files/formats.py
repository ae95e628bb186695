"""Files that have their own types: Parquet, ARFF, Stata, SPSS and SAS, each through its library."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataReader

from circumflex.core.errors import CircumflexError, import_extra, keyword, listing
from circumflex.core.files import require_unpacked_size
from circumflex.tables.column_types import in_order_of_codes, level_key
from circumflex.tables.files import delimited
from circumflex.tables.files.cells import Spelling
from circumflex.tables.files.columns import Typing
from circumflex.tables.files.dates import as_durations
from circumflex.tables.files.numbers import missing_numbers
from circumflex.tables.files.source import Source, explained
from circumflex.tables.frames import as_frame, names_of_kind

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

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_COMMENT = re.compile(rf"({_QUOTED})|(?<!\S)%.*")
_BETWEEN = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_NUMERIC = re.compile(r"numeric|real|integer", re.IGNORECASE)
# Java's letters for the parts of a date, the longest first, and Python's.
_DATE_PARTS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM?": "%m", "dd?": "%d"},
    **{"EEEE": "%A", "E+": "%a", "HH?": "%H", "hh?": "%I", "mm?": "%M", "ss?": "%S"},
    **{"S+": "%f", "a+": "%p", "[ZX]+": "%z", "z+": "%Z"},
}


@dataclass(frozen=True)
class TypedTable:
    """A table, and for some of its columns the label of each code."""

    frame: pd.DataFrame
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    def settled(self, typing: Typing, notes: list[str]) -> pd.DataFrame:
        frame = as_frame(self.frame, "It").copy(deep=False)
        typing.require_text_columns(frame.columns)
        for name, dtype in frame.dtypes.items():
            is_plain = types.is_numeric_dtype(dtype) and name not in self.value_labels
            if not is_plain or typing.spelling.missing or name in typing.text:
                frame[name] = self._column(frame[name], typing, notes)
        return frame

    def _column(self, values: pd.Series, typing: Typing, notes: list[str]) -> pd.Series:
        name = str(values.name)
        if types.infer_dtype(values, skipna=True) == "time":
            values = pd.to_timedelta(values.map(lambda time: time.isoformat(), "ignore"))
        values = _without_codes(values, typing.spelling)
        labels, codes = self.value_labels.get(name, {}), set()
        if labels:
            codes = set(values.dropna().unique().tolist())
        column = (typing.known or {}).get(name)
        is_category = codes <= set(labels) if column is None else not column.is_numeric
        if codes and (is_category or name in typing.text):
            words = {code: labels.get(code) or level_key(code) for code in sorted(codes)}
            levels = in_order_of_codes(list(dict.fromkeys(words.values())))
            return _without_codes(values.map(words).astype(levels), typing.spelling)
        if used := sorted(codes & set(labels)):
            notes.append(
                f"The column '{name}' is read as numbers, since only some have labels: "
                f"{listing((f'{level_key(code)} = {labels[code]}' for code in used), 3)}. If one "
                f"means no value, give {_as_missing(used, codes)}; for labels, "
                f"{keyword('text', name)}."
            )
        return values.map(level_key, "ignore") if name in typing.text else values


Reader = Callable[[Source], TypedTable]


def reader_for(source: Source) -> Reader | None:
    """None for a file of any other kind."""
    return next((read for magic, read in _READERS.items() if re.match(magic, source.head)), None)


def parquet_batches(source: Source, wanted: Collection[str]) -> Iterator[pd.DataFrame]:
    """The `wanted` columns, a few rows at a time. Whole numbers stay whole beside missing ones."""
    with explained("Parquet file"):
        file = _parquet_file(source, buffer_size=2**16, pre_buffer=False)
        names = file.schema_arrow.names
        # With all of them, the refusal of an absent column can name the nearest one.
        names = [n for n in names if n in wanted] if {*names} >= {*wanted} and wanted else names
        n_rows = max(_BATCH_CELLS // len(names), _FEWEST_ROWS)
        batches = file.iter_batches(n_rows, None, names, False, use_pandas_metadata=True)
        for batch in batches:
            yield batch.to_pandas(integer_object_nulls=True, use_threads=False)


def _as_missing(labelled: list[Any], codes: set[Any]) -> str:
    """The option for a code that is off the scale, as -1 or 99 is. The ends have labels too."""
    scale = codes.difference(labelled)
    for code in (code for code in labelled if scale and not isinstance(code, str)):
        is_nines = re.fullmatch("9+[6-9]?", level_key(code))
        if code < 0 <= min(scale) or (is_nines and code > max(scale) + 2):
            return keyword("missing", level_key(code))
    return f"its code in {keyword('missing')}"


def _without_codes(values: pd.Series, spelling: Spelling) -> pd.Series:
    if not spelling.missing or types.is_bool_dtype(values) or values.dtype.kind in "mM":
        return values
    codes = [*spelling.missing_codes, *missing_numbers(spelling)]
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories([c for c in values.cat.categories if c in codes])
    if values.dtype == np.float32:
        # Its -99.9 is not the -99.9 of a double.
        return values.mask(values.isin(np.array(missing_numbers(spelling), np.float32)))
    return values.mask(values.astype(object).isin(codes))


def _parquet_file(source: Source, **options: Any) -> Any:
    from pyarrow import parquet

    # Spark's times are read as nanoseconds otherwise, which overflow after the year 2262.
    return parquet.ParquetFile(source.rewound(), coerce_int96_timestamp_unit="us", **options)


def _parquet(source: Source) -> TypedTable:
    with explained("Parquet file"):
        file = _parquet_file(source)
        facts = file.metadata
        stored = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        size = max(stored, 8 * facts.num_rows * facts.num_columns)
        require_unpacked_size(size, "It", "Use fewer rows.")
        return TypedTable(file.read(use_pandas_metadata=True).to_pandas())


class _StataBytes(StataReader):
    """Gives each byte of text as one character. pandas takes no encoding, and guesses silently."""

    def _set_encoding(self) -> None:
        self._encoding = "latin-1"


def _stata(source: Source) -> TypedTable:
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
    decoded = _decoded(list(words), source)
    for name in texts:
        frame[name] = frame[name].map(decoded)
    labels = {
        decoded[name]: {code: decoded[label] for code, label in sets[each].items()}
        for name, each in used
        if each in sets
    }
    return TypedTable(_without_empty_text(frame.rename(columns=decoded)), labels)


def _decoded(words: list[str], source: Source) -> dict[str, str]:
    """The text that each word's bytes spell. Old data in a new file is often not UTF-8."""
    encoding, notes = source.encoding, source.notes
    raw = {word: word.encode("latin-1") for word in words}
    decoded = {word: each.decode(errors="replace") for word, each in raw.items()}
    others = {
        word: each for word, each in raw.items() if encoding or decoded[word].encode() != each
    }
    codec = delimited.find_encoding(io.BytesIO(b"\n".join(others.values())), encoding, notes)
    return decoded | {word: each.decode(codec, "replace") for word, each in others.items()}


def _readstat(kind: str, function: str) -> Reader:
    def read(source: Source) -> TypedTable:
        pyreadstat = import_extra("pyreadstat", kind.lower(), f"{kind} files need")
        with explained(f"{kind} file"), TemporaryDirectory() as folder:
            # Its own conversion drops the days of a duration, and knows only some formats.
            frame, facts = getattr(pyreadstat, function)(
                str(source.copied_to(Path(folder))),
                encoding=source.encoding,
                disable_datetime_conversion=True,
            )
            labels = facts.variable_value_labels
            if kind == "SAS" and (catalogue := _sas_catalogue(source.path)):
                _, formats = pyreadstat.read_sas7bcat(str(catalogue), encoding=source.encoding)
                sets = formats.value_labels
                labels = {n: sets[f] for n, f in facts.variable_to_label.items() if f in sets}
        for name, form in facts.original_variable_types.items():
            for forms, start, unit in _TIMES[kind]:
                if re.fullmatch(rf"({forms})[\d.]*", form or "", re.IGNORECASE):
                    spans = as_durations(unit * frame[name].to_numpy(float))
                    frame[name] = spans if start is None else np.datetime64(start) + spans
        return TypedTable(_without_empty_text(frame), labels)

    return read


def _sas_catalogue(path: Path | None) -> Path | None:
    """SAS keeps value labels in a file beside the table."""
    beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] if path else []
    return next(filter(Path.is_file, beside), None)


def _without_empty_text(frame: pd.DataFrame) -> Any:
    """These programs store a missing text as no characters."""
    for name in names_of_kind(frame, "O"):
        frame[name] = frame[name].mask(frame[name] == "")
    return frame


def _arff(source: Source) -> TypedTable:
    text = delimited.whole_text(source)
    lines = [_COMMENT.sub(r"\1", line).strip() for line in text.split("\n")]
    start = next((at for at, line in enumerate(lines) if line.lower().startswith("@data")), 0)
    attributes = [found.groups() for found in map(_ATTRIBUTE.match, lines[:start]) if found]
    if any(line.startswith("{") for line in lines[start:]):
        raise CircumflexError("It is an ARFF file with sparse rows. Save it with whole rows.")
    if any(kind.lower() == "relational" for _, kind in attributes):
        raise CircumflexError("It has a relational attribute. Save it with one value per cell.")
    kinds = ["numeric" if _NUMERIC.match(kind) else "string" for _, kind in attributes]
    with explained("ARFF file"):
        cells = pd.DataFrame(
            _arff_cells(lines[start + 1 :], kinds, start), columns=range(len(kinds))
        )
        frame = pd.DataFrame({at: _arff_column(cells[at], attributes[at][1]) for at in cells})
        return TypedTable(frame.set_axis([_arff_words(name)[0] for name, _ in attributes], axis=1))


def _arff_cells(rows: list[str], kinds: list[str], n_lines_above: int = 0) -> list[list[Any]]:
    """liac-arff parts the rows into cells. It knows no dates, no tabs and no comment after a row,
    and it cuts the fraction off an "integer". So it gets plain lines, and only numbers and strings.
    """
    import arff

    header = ["@relation table", *(f"@attribute a{at} {kind}" for at, kind in enumerate(kinds))]
    # Empty lines keep the numbers of the file's own in the library's messages.
    header += [""] * (n_lines_above - len(header))
    plain = (_BETWEEN.sub(lambda found: found[1] or ",", row) for row in rows)
    cells: list[list[Any]] = arff.load([*header, "@data", *plain])["data"]
    return cells


def _arff_words(listed: str) -> list[str]:
    """The values of a list such as `a, 'b c'`."""
    n_words = 1 + _BETWEEN.findall(listed).count("")
    return _arff_cells([listed], ["string"] * n_words)[0]


def _arff_column(cells: pd.Series, kind: str) -> Any:
    if kind.startswith("{"):
        declared = _arff_words(kind[1:].rpartition("}")[0].strip())
        return pd.Categorical(cells, pd.Series([*declared, *cells]).dropna().unique())
    if kind.lower().startswith("date"):
        pattern = kind[len("date") :].strip()
        form = _python_format(_arff_words(pattern)[0]) if pattern else "ISO8601"
        return pd.to_datetime(cells, format=form, utc="%z" in form.lower()).dt.as_unit("us")
    return cells.astype(float) if _NUMERIC.match(kind) else cells


def _python_format(java: str) -> str:
    """Text in single quotes stands for itself."""
    parts = re.compile("|".join(["'([^']*)'", *(f"({letters})" for letters in _DATE_PARTS)]))
    codes = list(_DATE_PARTS.values())
    return parts.sub(lambda found: found[1] or codes[(found.lastindex or 0) - 2], java)


_READERS: dict[bytes, Reader] = {
    PARQUET: _parquet,
    rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s": _arff,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": _stata,
    rb"\$FL[23]@": _readstat("SPSS", "read_sav"),
    rb"\0{12}\xc2\xea\x81\x60": _readstat("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": _readstat("SAS", "read_xport"),
}
