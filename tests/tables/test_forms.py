"""Other files of each kind that is easily misread, and seeded fuzzing of what we parse."""

import bz2
import contextlib
import csv
import datetime
import gzip
import io
import lzma
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.tables.files import delimited
from circumflex.tables.files.cells import TEXT, Cells, Spelling
from circumflex.tables.files.numbers import NumberReading
from tests.support import cv
from tests.tables.support import cells, read, written
from tests.tables.test_faults import FAULTS

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

SMALL = "x,y\n1,a\n2,b\n3,a\n"
T, D = pd.Timestamp, pd.Timedelta


def column(texts, **options):
    rows = "".join(f'{at};"{text}"\n' for at, text in enumerate(texts))
    return read(f"n;x\n{rows}", **options)["x"]


def zipped(**members):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


def workbook(merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for each in merged:
        sheet.merge_cells(each)
    return written(book.save)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2020/1", "2020/12"], [T("2020-01-01"), T("2020-12-01")]),
        (["03/2020", "Jan 2021", "2021M02"], [T("2020-03-01"), T("2021-01-01"), T("2021-02-01")]),
        (["2009-10", "2010-11", "2011-12"], ["2009-10", "2010-11", "2011-12"]),
        (["2024-01-01 10:00 -0530", ""], [T("2024-01-01 15:30Z"), None]),
        (["2024-01-01 10:00:00+01", "13.01.2024 10:00 UTC"],
         [T("2024-01-01 09:00Z"), T("2024-01-13 10:00Z")]),
        (["1066-10-14", "9999-12-31"], [T("1066-10-14"), T("9999-12-31")]),
        (["09:30", "17:05:10", "NA"], [D("09:30:00"), D("17:05:10"), None]),
        (["12:15 AM", "1:30 pm"], [D("00:15:00"), D("13:30:00")]),
        (["59:30", "1:02:10"], [D("00:59:30"), D("01:02:10")]),
        (["1:30.5", "2:00"], [D("90.5s"), D("120s")]),
        (["2 days 03:00:00", "PT1H30M", "-0:10:00"], [D("51h"), D("90min"), D("-10min")]),
        (["1:10", "1:20", "1:40", "1:80"], ["1:10", "1:20", "1:40", "1:80"]),
        (["1E2", "10E1", "7"], ["1E2", "10E1", "7"]),
        (["1e2", "10e1"], ["1e2", "10e1"]),
        (["1E-2", "1.5E3", "2E3"], [0.01, 1500, 2000]),
        (["01.50", "12.25"], [1.5, 12.25]),
        (["9007199254740993", "1"], ["9007199254740993", "1"]),
    ],
)  # fmt: skip
def test_a_column_shows_what_its_cells_mean(texts, expected):
    assert cells(column(texts)) == expected


def test_spellings_that_may_be_codes_are_reported():
    with pytest.warns(CircumflexWarning, match="'250.10' on line 2 and '250.1' on line 4.*text="):
        assert cells(column(["250.10", "401.9", "250.1"])) == [250.1, 401.9, 250.1]


def test_one_offset_keeps_the_clock_time():
    assert column(["2024-01-01T23:00+09:00", "2024-01-02T08:00+09:00"]).dt.hour.tolist() == [23, 8]


def test_a_missing_code_is_found_however_a_number_is_written():
    texts = ["1,5", "-99", "-99,0000", "-9,9E+01", "99"]
    assert cells(column(texts, missing="-99")) == [1.5, None, None, None, 99]
    stored = written(pd.DataFrame({"x": [1.5, -99], "y": ["-99", "a"]}).to_parquet)
    assert read(stored, missing="-99").isna().values.tolist() == [[False, True], [True, False]]


def test_labels_leave_the_gaps_of_numbers_alone():
    table = read("alley,lot\nNA,1\nPaved,NA\n?,3\n", labels=["NA", "?"])
    assert cells(table["alley"]) == ["NA", "Paved", "?"] and cells(table["lot"]) == [1, None, 3]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b,c\n1,",2\n3,x,4\n5,",6\n7,y,8\n', {}, "opens on line 2 runs on to line 4"),
        ('a,b\n1,"x\ny"\n2,"z\n', {}, "line 4 is never closed"),
        ('a,b\n1,"x\ny"\n2,z,3\n4,w\n', {}, "Line 4 has 3 cells"),
        ("a,b\n1,2,\n3,4,see\n5,6,also\n", {}, "Line 3 has 3 cells"),
        ("1.5,7.2,ann\n1.9,6.5,bob\n1.2,8.1,cy\n", {}, "header=False"),
        ("2024-01-01,ann\n2024-01-02,bob\n2024-01-05,cy\n", {}, "header=False"),
        ("a,b\nx,y\nz,w\na,b\nq,r\n", {}, "header=False"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", {}, r"Line 4 repeats the header. Give skip_lines=\[4\]"),
        ("id,Q\n,Answer\n" + "1,yes\n2,no\n" * 3, {}, r"skip_lines=\[2\]"),
        ("Q1,Q2\nCycle?,Walk?\n" + "yes,no\nno,yes\n" * 2, {}, r"skip_lines=\[2\]"),
        ("id,Q\nWho,Do you cycle?\nA,no\nB,no\nC,yes\nD,yes\n", {}, r"skip_lines=\[2\]"),
        ("ann,l,m,x,yes\nbob,n,o,y,no\ncy,p,q,z,yes\n", {}, "header=False"),
        ('id, note\n1, "big\n2, x\n3, 12"\n', {}, "opens on line 2 runs on to line 4"),
        ("name,size\n,(mm)\nann,1\nbob,2\ncy,3\n", {}, r"skip_lines=\[2\]"),
        ("x,y\n" + "".join(f"{n},{'<' * (n % 3 > 0)}{n}\n" for n in range(40)), {}, "'<1' on"),
        ("n,x\n1,2024-01-01 10:00Z\n2,2024-01-01 11:00\n", {}, "offset from UTC and without"),
        ("n,x\n1,9:30\n2,1:02:10\n", {}, "hours or with minutes"),
        ("full name\nAnn Lee\nBob Ray\n", {}, "separator='space'"),
        (zipped(**{"train.csv": SMALL, "test.csv": SMALL}), {}, "sheet='train.csv'"),
        ("@relation r\n@attribute a real\n@data\n{0 1}\n", {}, "sparse rows"),
        (SMALL, {"header": 0}, "True or False"),
        (SMALL, {"header": False, "header_line": 2}, "leave out header_line"),
        (SMALL, {"skip_lines": [0]}, "skip_lines"),
        (SMALL, {"missing": "NA", "labels": "NA"}, "both"),
        (SMALL, {"encoding": "klingon"}, "Unknown encoding"),
        ("x\né\n".encode("cp1252"), {"encoding": "utf-8"}, "not text in utf-8"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubt_is_named(content, options, message):
    with pytest.raises(CircumflexError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("country,2019,2020\nChad,5.5,6.1\nPeru,7.2,7.0\nFiji,3,4\n", ["country", "2019", "2020"]),
        ("# made by hand\n# in May, 2024\nx y z\n1 2 3\n4 5 6\n7 8 9\n1 2 3\n", ["x", "y", "z"]),
        ("# x y\n1.5 2\n4.5 5\n7.5 8\n", ["x", "y"]),
        ("#,name\n1,ann\n2,bob\n", ["#", "name"]),
        ("0,1,2\n0.5,1.5,2.5\n0.1,1.1,1.9\n", ["0", "1", "2"]),
        ("bike,car\nbike,\n,car\n", ["bike", "car"]),
        ('id,address,n\n1,"2 High St, Flat 1\nLeeds, UK",5\n2,x,6\n', ["id", "address", "n"]),
        ('id,size\n1,5" pipe\n2,6" pipe\n', ["id", "size"]),
        ("height cm\tweight kg\n1 170\t65\n2 180\t80\n", ["height cm", "weight kg"]),
        ("when\n2024-01-01 10:00\n2024-01-02 11:00\n", ["when"]),
        ("sale date\n13 March 2024\n14 March 2024\n", ["sale date"]),
        ('"a b" "c"\n"1" 0,5 "x, y"\n"2" 1,5 "z"\n', ["a b", "c"]),
        ("Trial of May\n\nx y z w\n1 2 3 4\n5 6 7 8\n9 1 2 3\n", ["x", "y", "z", "w"]),
        ('mpg cyl name\n18.0   8\t"ford torino"\n15.0   6\t"amc rebel"\n', ["mpg", "cyl", "name"]),
    ],
)
def test_a_table_that_only_resembles_a_doubt_is_read(content, names):
    table = read(content)
    assert list(table) == names and len(table) >= 2


@pytest.mark.parametrize(
    "pack",
    [
        lambda raw: bz2.compress(raw, 1),
        lambda raw: lzma.compress(raw, preset=0),
        lambda raw: zipped(**{"d/t.csv": raw, "README.txt": "Hi", "__MACOSX/d/._t.csv": "?"}),
        lambda raw: zipped(**{"t.csv.gz": gzip.compress(raw)}),
    ],
)
def test_packed_files(pack):
    assert read(pack(SMALL.encode())).equals(read(SMALL))


def test_arff_with_accents_gaps_and_dates():
    table = read(
        "% 100% made up\n@RELATION r\n@attribute 'die Größe' real\n@attribute c {süß,'a b'}\n"
        "@attribute d date \"yyyy-MM-dd\"\n@data\n1.5,süß,2024-03-01\n?,'a b',?\n2,?,2024-03-02\n"
    )
    assert cells(table["die Größe"]) == [1.5, None, 2] and cells(table["c"]) == ["süß", "a b", None]
    assert cells(table["d"]) == [T("2024-03-01"), None, T("2024-03-02")]


def test_arff_with_strings():
    table = read(
        "@relation r\n@attribute s string\n@attribute t date 'yyyy-MM-dd HH:mm:ss'\n@data\n"
        "plain, ?\n'it\\'s, quoted', '2024-03-01 10:30:00'\n"
    )
    assert cells(table["s"]) == ["plain", "it's, quoted"]
    assert cells(table["t"]) == [None, T("2024-03-01 10:30")]


def test_a_sheet_of_notes_is_passed_over():
    notes = [["About"], ["Source", "our own"], ["Year", 2024]]
    with pytest.warns(CircumflexWarning, match="Read the sheet 'Data'. For 'Notes'"):
        table = read(workbook(Notes=notes, Data=[["x", "y"], [1, 2], [3, 4], [5, 6]]))
    assert list(table) == ["x", "y"]


def test_a_merged_title_stays_a_title():
    rows = [["Sales"], ["a", "b", "n"], ["p", None, 1], ["q", "r", 2], ["s", None, 3]]
    table = read(workbook(["A1:C1", "A3:B3", "B4:B5"], Data=rows))
    assert table.values.tolist() == [["p", "p", 1], ["q", "r", 2], ["s", "r", 3]]


def test_merged_cells_in_ods():
    table = pd.DataFrame({"g": list("aabb"), "n": range(4), "x": 1.5}).set_index(["g", "n"])
    assert cells(read(written(lambda f: table.to_excel(f, engine="odf")))["g"]) == list("aabb")


def test_times_and_durations_in_a_workbook_train_and_predict():
    rows = [[datetime.time(h, 30), datetime.timedelta(hours=h * h), 2 * h] for h in range(20)]
    table = read(workbook(Data=[["start", "span", "y"], *rows]))
    assert table["start"][9] == D("09:30:00") and table["span"][9] == D("81h")
    fit = cx.train("y ~ .", table, "lm", control=cv())
    new = read("start,span\n3:30 PM,1:00\n", like=fit)
    assert fit.predict(new)[0] == pytest.approx(30)
    with pytest.raises(CircumflexError, match="holds times, but also '15'"):
        read("start,span\n15,1:00\n", like=fit)


def test_a_table_can_be_written_to():
    table = read("a,b,c\n1.5,2024-01-01,x\n2.5,2024-01-02,y\n")
    table.iloc[0] = table.iloc[1]
    assert table["a"].tolist() == [2.5, 2.5]


def test_an_encoding_is_settled_by_the_whole_file(monkeypatch):
    monkeypatch.setattr(delimited, "_STRETCH_BYTES", 16)
    content = "x,y\n" + "1,a\n" * 9 + "2,éè€\n" * 9
    for encoding in ("utf-8", "cp1252", "utf-16"):
        assert read(content.encode(encoding))["y"].iloc[-1] == "éè€"


CELL = st.text('ab ,;"\né§', max_size=5).map(str.strip)


@settings(max_examples=200)
@given(
    st.lists(st.lists(CELL, min_size=1, max_size=4).filter(any), min_size=1, max_size=8),
    st.sampled_from(",; §"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([4, 1000]),
)
def test_rows_and_lines_are_those_that_pythons_csv_wrote(rows, separator, ending, stretch):
    text, expected = io.StringIO(), []
    quoting = csv.QUOTE_ALL if separator == " " else csv.QUOTE_MINIMAL
    for row in rows:
        expected.append((text.getvalue().count("\n") + 1, row))
        csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(row)
    raw = io.BytesIO(text.getvalue().replace("\n", ending).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_STRETCH_BYTES", stretch)
        patch.setattr(delimited, "_STRETCH_LINES", 1)
        try:
            parts = [part for each in delimited.text_rows(raw, "utf-8", separator) for part in each]
        except CircumflexError as error:
            # Only a cell whose lines look like rows is in doubt.
            assert "swallow" in str(error)
            assert any("\n" in cell and separator in cell for row in rows for cell in row)
        else:
            assert sorted(row for part in parts for row in part.listed(99)) == expected


PARTS = ["", "-"], ["0", "7", "07", "123", "1234"], ["", ".5", ".250", ".1234"], ["", "e3", "e-1"]
NUMBER = st.tuples(*map(st.sampled_from, PARTS)).map("".join)


@settings(max_examples=150)
@given(st.lists(NUMBER | st.sampled_from(["", "NA", "n/A"]), min_size=1, max_size=5), st.booleans())
def test_plain_numbers_read_as_spelled_ones_do(texts, with_commas):
    texts = [text.replace(".", ",") if with_commas else text for text in texts]
    found, spelling = Cells("x", pa.array(texts, TEXT), np.arange(len(texts))), Spelling()
    plain = NumberReading._plain(found, spelling, insist=True)
    np.testing.assert_equal(plain.by_mark, NumberReading._spelled(found, spelling).by_mark)


ZONES = st.integers(-48, 56).map(lambda n: datetime.timezone(datetime.timedelta(minutes=15 * n)))
MOMENTS = st.datetimes(
    datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1), timezones=ZONES
)
SPANS = st.timedeltas(datetime.timedelta(days=-999), datetime.timedelta(days=999))


@settings(max_examples=60)
@given(st.lists(MOMENTS, min_size=1, max_size=4) | st.lists(SPANS, min_size=1, max_size=4))
def test_times_come_back_as_python_wrote_them(values):
    assert cells(column(values)) == values


PIECES = ["1", "02", "2024", "-", ":", "30", ".", " ", "T", "Z", "+", "P", "H", "pm", "Jan", "E"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)


@settings(max_examples=100)
@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_any_cells_give_a_column_or_a_refusal(texts):
    with contextlib.suppress(CircumflexError):
        assert len(column(["1:00:00"][: len(texts) % 2] + texts + ["NA"])) > len(texts)


@settings(max_examples=120)
@given(st.sampled_from(["classes.rda", "ascii.rds", "tiny.arff", "spaces.txt", "zip"]), st.data())
def test_a_damaged_file_gives_a_table_or_a_refusal(name, data):
    whole = zipped(**{"t.csv": SMALL}) if name == "zip" else (FAULTS / name).read_bytes()
    content = bytearray(bz2.decompress(whole) if name == "classes.rda" else whole)
    content[-data.draw(st.integers(1, min(len(content), 2000)))] = data.draw(st.integers(0, 127))
    with contextlib.suppress(CircumflexError):
        assert not read(bytes(content), header=data.draw(st.booleans()) or name != "zip").empty


@pytest.mark.parametrize(
    "text", ["Částka;Zpráva\n1,5;nájem\n2,5;účet\n", '[{"Částka": 1.5}, {"Částka": 2.5}]']
)
def test_text_that_is_not_utf8_gets_one_warning_that_names_the_code_page(text):
    with pytest.warns(CircumflexWarning, match="Windows-1252.*encoding=") as said:
        read(text.encode("cp1250"))
    assert len(said) == 1 and str(said[0].message).count("Windows-1252") == 1
    with warnings.catch_warnings(action="error"):
        assert read(text.encode("cp1250"), encoding="cp1250")["Částka"].tolist() == [1.5, 2.5]
        assert read(text.encode("utf-16"))["Částka"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("top", "row", "names"),
    [
        ("#Who\tAge\n#STRING\tNUMBER\n#1\t1\nID\tAGE\n", "P{0}\t4{0}\n", ["ID", "AGE"]),
        ("#Who\tSex\n#1\t1\nID\tSEX\n", "P{0}\tf\n", ["ID", "SEX"]),
        ("#made,today\nid,age\n", "P{0},4{0}\n", ["id", "age"]),
        ("##format,4\n##by,us\n#chrom,position\n", "c{0},4{0}\n", ["#chrom", "position"]),
        ("#id,name\n", "P{0},ann\n", ["#id", "name"]),
        ("#hex,name\n", "#ff000{0},red\n", ["#hex", "name"]),
    ],
)
def test_comments_without_a_space(top, row, names):
    table = read(top + "".join(map(row.format, range(9))))
    assert list(table) == names and len(table) == 9


def test_a_repeated_name_is_numbered_when_the_advice_is_followed():
    text = "Well,Task,Task_2,Task\n" + "".join(f"A{i},STD,{i},UNKNOWN\n" for i in range(6))
    with pytest.raises(CircumflexError, match="header_line=1 to have them numbered"):
        read(text)
    with pytest.warns(CircumflexWarning, match="'Task_3'"):
        assert list(read(text, header_line=1)) == ["Well", "Task", "Task_2", "Task_3"]


@pytest.mark.parametrize("ending", [".0", ",00"])
def test_long_identifiers_written_with_decimals_stay_apart(ending):
    assert column([f"910000000000000{i}{ending}" for i in range(4)]).nunique() == 4
    assert column(["9100000000000002.0", "1.5", "1e+20"]).dtype == float


@pytest.mark.parametrize("second", ["x", "1"])
@pytest.mark.parametrize(
    ("below", "n_rows"),
    [
        ("\nSource: made up,\n", 9),
        (",\nMade up in 2024\n* by us\n\n", 9),
        ("Note: made up,\n", 9),
        ("New York,\n", 10),
        ("\nk1,\n", 10),
    ],
)
def test_notes_below_a_table(second, below, n_rows):
    text = "a,b\n" + "".join(f"k{i % 3},{second}\n" for i in range(9)) + below
    with warnings.catch_warnings(record=True, action="always") as said:
        assert len(read(text)) == n_rows
    assert sum(str(each.message).count("notes below") for each in said) == (n_rows == 9)


def test_a_last_row_with_gaps_is_no_note_where_every_other_line_is_empty():
    assert len(read("a,b\n\nUlm,1\n\nRom,2\n\nNew York,\n\n")) == 3
