"""A file as people save it gives the same table, and the same scores, as a clean one."""

import contextlib
import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from tests.support import REFERENCE, cv
from tests.tables.support import read, written

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "price": RNG.uniform(200, 90_000, 60).round(2),
        "share": RNG.integers(1, 99, 60) / 100,
        "visits": np.where(np.arange(60) % 11 == 3, np.nan, RNG.integers(0, 5000, 60)),
        "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 600, 60), "D"),
        "city": RNG.choice(["Zürich", "São Paulo", "Saint-Étienne, FR"], 60),
        "zip": RNG.choice(["01234", "00501", "90210"], 60),
        "y": RNG.normal(size=60).round(4),
    }
)


def text(table=CLEAN, **options):
    return table.to_csv(index=options.pop("index", False), lineterminator="\n", **options)


def spelled(**columns):
    return CLEAN.assign(**{k: CLEAN[k].map(f, na_action="ignore") for k, f in columns.items()})


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def workbook(engine, **place):
    return written(lambda file: CLEAN.to_excel(file, engine=engine, index=False, **place))


FORMS = {
    "clean": text(),
    "tabs": text(sep="\t"),
    "semicolons": text(sep=";"),
    "decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=",", quoting=csv.QUOTE_ALL),
    "thousands": text(spelled(price="{:,.2f}".format, visits="{:,.0f}".format)),
    "thousands with points": text(
        spelled(price=european, visits=lambda n: european(n)[:-3]), sep=";", decimal=","
    ),
    "thousands with spaces": text(spelled(price=lambda n: f"{n:,.2f}".replace(",", "\xa0"))),
    "dollars": text(spelled(price="${:,.2f}".format)),
    "euros": text(spelled(price=lambda n: f"{european(n)} €"), sep=";", decimal=","),
    "per cents": text(spelled(share="{:.0%}".format)),
    **{
        f"dates as {form}": text(date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y")
    },
    "dates with times": text(date_format="%m/%d/%Y %I:%M %p"),
    **{name: text().encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "CRLF": text().replace("\n", "\r\n"),
    "CR": text().replace("\n", "\r"),
    "no last line end": text().rstrip(),
    "title": "Sales, by city\nSource: our own\n\n" + text(),
    "padded title": "Sales,2024,,,,,\n,,,,,,\n" + text(),
    "empty rows": text().replace("\n", "\n\n,,,,,,\n", 5) + "\n\n",
    "a row of totals": text() + f"{CLEAN['price'].sum():.2f},,,Total,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in text().splitlines()),
    "spaces": text(sep=";").replace(";", "  ; "),
    "row names": text(index=True),
    "row names with no heading": text(index=True).removeprefix(","),
    **{
        f"missing as {w}": text(na_rep=w)
        for w in ("NA", "N/A", "#N/A", "null", "None", "?", "-", ".")
    },
    "a stray spelling": text().replace("Zürich", "ZÜRICH", 1),
    "gzip": gzip.compress(text().encode()),
    "xlsx": workbook("openpyxl"),
    "xlsx away from the corner": workbook("openpyxl", startrow=3, startcol=2),
    "ods": workbook("odf"),
    "parquet": written(CLEAN.to_parquet),
}


def fitted(table):
    return cx.train("y ~ .", table, "lm", preprocess="medianImpute", control=cv())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table_and_its_scores(form):
    table = read(FORMS[form])
    pd.testing.assert_frame_equal(
        table, CLEAN, check_dtype=False, check_index_type=False, rtol=1e-15
    )
    assert fitted(table).performance == pytest.approx(fitted(CLEAN).performance, rel=1e-12)


@pytest.mark.parametrize("name", ["table.rds", "tables.rda"])
def test_rs_own_files(name):
    table = cx.read_table(REFERENCE / name)
    iris = cx.load_dataset("iris")
    assert table["day"].iloc[1] == pd.Timestamp("2024-01-02") and table["count"].isna().sum() == 1
    ours, theirs = (
        cx.train("Species ~ .", t[list(iris)], "lda").performance for t in (table, iris)
    )
    assert ours == theirs


def test_a_sheet_is_chosen_by_name_or_number():
    def write(file):
        with pd.ExcelWriter(file, engine="openpyxl") as book:
            pd.DataFrame({"a": [1.234, 2.345]}).to_excel(book, sheet_name="First", index=False)
            CLEAN.to_excel(book, sheet_name="Sales", index=False)

    assert (
        read(written(write), sheet="sales").shape == read(written(write), sheet=2).shape == (60, 7)
    )
    with pytest.warns(CircumflexWarning, match="For 'Sales', give sheet="):
        assert read(written(write))["a"].tolist() == [1.234, 2.345]
    assert list(cx.read_table(REFERENCE / "tables.rda", sheet="small")) == ["speed", "dist"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["None", "Mild", "Severe", "", "None"], ["None", "Mild", "Severe", None, "None"]),
        (["NA", "EU", "APAC", "EU"], ["NA", "EU", "APAC", "EU"]),
        (["NA", "red", "blue", "N/A"], [None, "red", "blue", None]),
        (["NA", *["CH", "MM"] * 9], [None, *["CH", "MM"] * 9]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["(1,200.50)", "\N{MINUS SIGN}3", "1e3", "-$4"], [-1200.5, -3, 1000, -4]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["2.5-", "\uff11\uff12", "3"], [-2.5, 12, 3]),
        (["0", "0.5", "10"], [0, 0.5, 10]),
        (["aB1", "Ab1", "xyz"], ["aB1", "Ab1", "xyz"]),
    ],
)
def test_a_column_shows_what_its_cells_mean(cells, expected):
    column = read(text(pd.DataFrame({"x": cells, "n": range(len(cells))})))["x"]
    assert column.astype(object).where(column.notna(), None).tolist() == expected


def test_a_merged_spelling_is_reported():
    with pytest.warns(CircumflexWarning, match=r"'city', 'ZÜRICH' is read as 'Zürich' \(1 row\)"):
        read(FORMS["a stray spelling"])


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("x,y\n1,a\nten,a\n3,b\n4,b\n", r"'x'.*'ten' on line 3.*missing='ten'",
         {"missing": "ten"}, 1),
        ("x,y\n1,a\n3+,a\n2,b\n", r"'x'.*line 3.*text='x'", {"text": "x"}, "1"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", r"'x'.*line 2.*day_first=", {"day_first": True},
         pd.Timestamp("2024-02-01")),
        ("x,y\n" + "AA,1\nAa,2\naa,3\n" * 4, r"'x'.*line 3.*case='keep'", {"case": "keep"}, "AA"),
        ("x;y\n1.234;1\n5.678;2\n", r"'x'.*line 2.*decimal=", {"decimal": ","}, 1234),
        ("x\ty\n1,234\t1\n5,678\t2\n", r"'x'.*line 2.*decimal=", {"decimal": ","}, 1.234),
        ("x,y\n5%,1\n7,2\n", r"'x' mixes units.*line 3", {"text": "x"}, "5%"),
    ],
)  # fmt: skip
def test_an_ambiguity_names_its_column_line_and_option(content, message, option, first):
    with pytest.raises(CircumflexError, match=message):
        read(content)
    assert read(content, **option)["x"][0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "only a header"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells"),
        ("a,b\n1,2\n4,5,6\n7,8\n", "Line 3 has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 is never closed"),
        ("a,a\n1,2\n", "duplicate column names"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "Line 1 looks like data"),
        ("a,b\n1,2,3,4\n5,6,7,8\n", "Line 2 looks like data"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not text"),
        (FORMS["xlsx"][:2000], "workbook"),
        (FORMS["gzip"][:200], "compressed"),
        (FORMS["parquet"][:200], "Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_gets_one_clear_message(content, message):
    with pytest.raises(CircumflexError, match=message):
        read(content)


def test_a_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("circumflex.core.files.MAX_UNPACKED_BYTES", 1000)
    for form in ("gzip", "xlsx", "parquet"):
        with pytest.raises(CircumflexError, match="limit"):
            read(FORMS[form])


def test_a_far_cell_is_refused_only_if_it_has_a_value():
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.0"
    assert read(written(book.save)).to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    book.active["XFD1048576"] = "stray"
    with pytest.raises(CircumflexError, match="XFD1048576"):
        read(written(book.save))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_each_row_alone_predicts_as_in_the_training_file(separator):
    forms = {"date_format": "%d/%m/%Y", "sep": separator}
    table = spelled(visits="{:,.0f}".format)
    fit = fitted(read(text(table, date_format="%d/%m/%Y")))
    alone = [fit.predict(read(text(table[at : at + 1], **forms), like=fit))[0] for at in range(60)]
    np.testing.assert_allclose(alone, fit.predict())


def test_one_column_with_decimal_commas():
    assert read("x\n1,5\n2,25\n")["x"].tolist() == [1.5, 2.25]


WORDS = "a b 1 07 1.5 1,5 1.234 NA - TRUE $ % 01/02/2024 2024-13-01 é \0"
PIECES = [*WORDS.split(), *',,,;\t\n\n\n\r" ']


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join) | st.binary(max_size=40))
def test_any_text_gives_a_table_or_a_refusal(content):
    with contextlib.suppress(CircumflexError):
        assert not read(content).empty


@settings(max_examples=150)
@given(st.sampled_from(["clean", "utf-16", "gzip", "xlsx", "ods", "parquet", "rds"]), st.data())
def test_a_damaged_file_gives_a_table_or_a_refusal(form, data):
    whole = (
        gzip.decompress((REFERENCE / "table.rds").read_bytes()) if form == "rds" else FORMS[form]
    )
    content = bytearray(whole.encode() if isinstance(whole, str) else whole)
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(CircumflexError):
        assert not read(bytes(content)).empty


@pytest.mark.parametrize("n_decomposed", [1, 10])
def test_an_accent_saved_in_two_ways_is_one_label(n_decomposed, tmp_path):
    composed, decomposed, path = "Z\u00fcrich", "Zu\u0308rich", tmp_path / "cities.csv"
    cities = [composed] * 11 + [decomposed] * n_decomposed + ["Bern"] * 9
    table = pd.DataFrame({"city": cities, "y": range(len(cities))})
    table.to_csv(path, index=False)
    found = cx.read_table(path)
    assert found["city"].value_counts().to_dict() == {composed: 11 + n_decomposed, "Bern": 9}
    fit = cx.train("y ~ city", found, "lm", control="none")
    table[table["city"] != composed].to_csv(path, index=False)
    assert set(cx.read_table(path, like=fit)["city"]) == {composed, "Bern"}
