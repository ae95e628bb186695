"""The files of SPSS, SAS, Stata, Spark, R and Weka: their times, encodings and codes."""

import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.tables.reading import ReadOptions, read_chunks
from tests.tables.support import cells, read, written
from tests.tables.test_faults import FAULTS

pytestmark = pytest.mark.filterwarnings("error::circumflex.CircumflexWarning")

T = pd.Timestamp
SAV, XPT = pyreadstat.write_sav, pyreadstat.write_xport


@pytest.mark.parametrize(
    ("write", "forms", "number", "expected"),
    [
        (SAV, "TIME8 DTIME11 TIME11.2", 200_000.5, pd.Timedelta(seconds=200_000.5)),
        (XPT, "TIME8 HHMM5 MMSS5", -90_000, pd.Timedelta(hours=-25)),
        # SPSS counts seconds from 14 October 1582, and SAS days or seconds from 1960.
        (SAV, "MOYR8 QYR8 WKYR10 EDATE10 DATETIME20", 13_638_758_400, T("2014-12-24")),
        (XPT, "DATE9 MONYY7 YYQ6 DDMMYYP10 E8601DA10", 366, T("1961-01-01")),
        (XPT, "DATETIME20 DTDATE9 E8601DT19", 90_000, T("1960-01-02 01:00")),
        (XPT, "BEST12 DOLLAR8", 366, 366),
    ],
)
def test_numbers_shown_as_times(write, forms, number, expected, tmp_path):
    forms = {f"c{at}": form for at, form in enumerate(forms.split())}
    table = pd.DataFrame(dict.fromkeys(forms, (np.nan, number)))
    write(table, str(tmp_path / "t"), variable_format=forms)
    found = cx.read_table(tmp_path / "t")
    assert [cells(found[name]) for name in forms] == [[None, expected]] * len(forms)


def test_a_far_date_in_sparks_parquet():
    table = pa.table({"end": [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    content = written(lambda file: parquet.write_table(table, file, **options))
    (chunk,) = read_chunks(io.BytesIO(content), ReadOptions(), [], None)
    for found in (read(content), chunk.frame):
        assert found["end"].dt.year.tolist() == [9999, 1500]


def stata(table, **options):
    return written(lambda file: pd.DataFrame(table).to_stata(file, write_index=False, **options))


@pytest.mark.parametrize("version", [114, 117])
def test_stata_takes_an_encoding(version):
    def saved(word, encoding):
        raw = word.encode(encoding).decode("latin1")
        return stata({"self": [raw], "label": pd.Categorical([raw])}, version=version)

    assert set(read(saved("Омск", "cp1251"), encoding="cp1251").iloc[0]) == {"Омск"}
    assert set(read(saved("Омск", "utf-8")).iloc[0]) == {"Омск"}
    with pytest.warns(CircumflexWarning, match="Windows-1252"):
        assert set(read(saved("5 €", "cp1252")).iloc[0]) == {"5 €"}


def test_a_new_stata_file_is_utf8():
    table = {"größe": ["Омск", "Ulm"]}
    assert read(stata(table, version=118, convert_strl=["größe"])).to_dict("list") == table


def test_a_missing_code_in_a_float():
    table = pd.DataFrame({"x": np.float32([1.5, -99.9])})
    for content in (stata(table), table.to_parquet()):
        assert cells(read(content, missing="-99.9")["x"]) == [1.5, None]


@pytest.mark.parametrize(
    ("labelled", "advice"),
    [
        ([1, 10, -1, -5], "missing='-5'"),
        ([1, 10, 98], "missing='98'"),
        ([1, 10], "its code in missing="),
        ([1, 9], "its code in missing="),
    ],
)
def test_advice_on_missing_codes_spares_the_ends_of_the_scale(labelled, advice, tmp_path):
    answers = pd.DataFrame({"q": [3.0, 8, *labelled]})
    labels = {"q": {code: f"word {code}" for code in labelled}}
    SAV(answers, str(tmp_path / "t"), variable_value_labels=labels)
    with pytest.warns(CircumflexWarning, match=advice):
        cx.read_table(tmp_path / "t")


def test_havens_older_labels():
    table = cx.read_table(FAULTS / "old_labelled.rds")
    assert table["marital"].tolist()[:3] == ["Married", "Divorced", "Single"]


@pytest.mark.parametrize(
    ("attribute", "rows", "expected"),
    [
        ("string", "@bob\n'5% off' % a sale\n'?'\n?", ["@bob", "5% off", "?", None]),
        ("{ a , 'b c'} % kinds", "a % the first\n'b c'", ["a", "b c"]),
        ("INTEGER [0, 9]", "1.5\n?", [1.5, None]),
        ("date", "2001-04-03T12:12:12", [T("2001-04-03 12:12:12")]),
        ("date \"dd/MM/yy'T'HH:mm\"", "03/04/01T13:12", [T("2001-04-03 13:12")]),
        ("DATE 'd MMM yyyy HH:mm Z'", "'3 Apr 2001 02:00 +0200'", [T("2001-04-03", tz="UTC")]),
    ],
)
def test_arff(attribute, rows, expected):
    table = read(f"@relation r\n@attribute\tc\t{attribute}\n@DATA\n{rows}\n")
    assert cells(table["c"]) == expected


def test_arff_with_tabs_and_a_short_row():
    top = "% Plants\n@relation r\n\n@attribute a real\n@attribute b {x,y}\n@data\n"
    assert read(top + "1\tx\n2 , y\n").to_dict("list") == {"a": [1, 2], "b": ["x", "y"]}
    with pytest.raises(CircumflexError, match="line 8"):
        read(top + "1,x\n2\n")
