import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import circumflex as cx
from circumflex.tables.column_types import describe_columns
from circumflex.tables.encoding import decode, encode
from circumflex.tables.frames import as_frame, as_series, by_position
from circumflex.tables.text import is_identifier

WORDS = ["the", "room", "was", "clean", "noisy", "staff", "kind", "late", "very", "not", "bed"]


def sentences(n, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, 7)) for _ in range(n)]


def every_type(n=12):
    return pd.DataFrame(
        {
            "amount": np.linspace(0, 1, n),
            "count": np.arange(n),
            "flag": np.arange(n) % 2 == 0,
            "word": ["b", "a", None] * (n // 3),
            "grade": pd.Categorical(["low", "high"] * (n // 2), ["low", "high"], ordered=True),
            "day": pd.date_range("2024-01-01", periods=n, unit="ms"),
            "at": pd.date_range("2024-03-31", periods=n, freq="h", tz="Europe/Paris", unit="ms"),
            "wait": pd.to_timedelta(np.arange(n), unit="h").as_unit("ms"),
            "review": sentences(n),
        }
    )


def test_decoding_gives_each_column_its_own_type_back():
    table = every_type()
    pd.testing.assert_frame_equal(decode(encode(table)), table)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pl.LazyFrame])
def test_other_libraries_tables_encode_as_pandas_does(convert):
    table = every_type()
    ours = encode(table)
    theirs = encode(as_frame(convert(table)), ours.columns)
    assert theirs.columns == ours.columns
    np.testing.assert_array_equal(theirs.x, ours.x)


def test_one_row_and_a_dict_encode_as_they_do_within_a_table():
    table = every_type()
    columns = describe_columns(table)
    table.loc[4, "word"] = "unseen"
    whole = decode(encode(table, columns))
    for row, record in enumerate(table.to_dict("records")):
        for given_row in (record, table.iloc[[row]]):
            one = decode(encode(given_row, columns), [row])
            assert one.astype(object).fillna("").equals(whole.iloc[[row]].astype(object).fillna(""))


def test_an_unknown_label_gets_a_code_after_the_levels():
    columns = describe_columns(pd.DataFrame({"c": ["a", "b"], "ok": [True, False]}))
    new = encode(pd.DataFrame({"c": ["z", "b", None, "y", "z"], "ok": ["maybe"] * 5}), columns)
    np.testing.assert_array_equal(new.x[:, 0], [2, 1, np.nan, 3, 2])
    assert new.columns[0].labels == ("a", "b", "z", "y")
    assert np.isnan(new.x[:, 1]).all()


@given(st.lists(st.none() | st.text(max_size=3), min_size=1, max_size=8))
def test_any_new_labels_come_back_untouched(labels):
    columns = describe_columns(pd.DataFrame({"c": ["a", "b"]}))
    labels = [label and label.replace("\0", "") for label in labels]
    back = decode(encode(pd.DataFrame({"c": pd.Series(labels, dtype=object)}), columns))["c"]
    assert [None if pd.isna(cell) else cell for cell in back] == labels


def test_one_instant_is_one_number_however_it_is_held():
    at = pd.Series(pd.date_range("2024-01-01 20:00", periods=3, freq="h", tz="Asia/Tokyo"))
    columns = describe_columns(at.to_frame("at"))
    clock = 19723 + np.array([20, 21, 22]) / 24
    text = ["2024-01-01T11:00:00Z", "2024-01-01 07:00-05:00", "2024-01-01 22:00"]
    forms = [
        at,
        at.dt.tz_convert("UTC"),
        at.astype(object),
        pl.from_pandas(at),
        pa.chunked_array([at]),
    ]
    for form in [*forms, text]:
        new = encode(as_series(form).to_frame("at"), columns)
        np.testing.assert_allclose(new.x[:, 0], clock, rtol=0, atol=1e-9)


@pytest.mark.parametrize("zone", ["dateutil/Asia/Kolkata", "+05:30", "Asia/Kolkata"])
def test_every_kind_of_zone_is_remembered(zone):
    if zone.startswith("dateutil"):
        pytest.importorskip("pandas", "3", reason="pandas 2 cannot use the zones of dateutil 4.")
    at = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=2, tz=zone)})
    new = encode(at.assign(at=at["at"].dt.tz_convert("UTC")), describe_columns(at))
    assert new.x[:, 0].tolist() == [19723, 19724]


def test_far_off_dates_are_read():
    days = [dt.date(1, 1, 1), None, dt.date(9999, 12, 31)]
    data = encode(pd.DataFrame({"day": days}))
    np.testing.assert_array_equal(data.x[:, 0], [-719162, np.nan, 2932896])
    assert decode(data)["day"].dt.year.tolist()[::2] == [1, 9999]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.5", " ", "2", "-3e-2", "NA"], "number"),
        ([1.5, "?", 2], "number"),
        (["1", "2", "10"], "category"),
        (["1.1", "1.10", "1.2"], "category"),
        (["042.1", "250.3"], "category"),
        (["1.5", "large"], "category"),
        (["1E5", "2E3"], "category"),
        (pd.Categorical(["1.5", "2.5"]), "category"),
        (sentences(40), "text"),
        (sentences(40) * 3, "text"),
        (sentences(12) * 30, "category"),
    ],
)
def test_what_text_stands_for(cells, kind):
    assert encode(pd.DataFrame({"c": cells})).columns[0].kind == kind


def test_a_word_among_many_decimals_is_refused():
    with pytest.raises(cx.CircumflexError, match=r"mixes numbers with text such as '<0\.1'"):
        encode(pd.DataFrame({"c": [*(f"{n}.5" for n in range(40)), "<0.1"]}))


def test_names_are_identifiers_despite_a_repeat_but_sentences_and_decimals_are_not():
    names = [f"{first} {last}".title() for first in WORDS for last in WORDS]
    assert is_identifier(pd.Series([*names, names[0]]))
    assert not is_identifier(pd.Series(sentences(100)))
    assert not is_identifier(pd.Series([f"{n}.5" for n in range(100)]))


@pytest.mark.parametrize(
    "cells",
    [
        [0.3, 0.1 + 0.2] * 5,
        [0.0, 0.1 + 0.2 - 0.3, 0.3 - 0.1 - 0.2, np.nan] * 3,
        np.array([1, 1 - 2**-24, 1 + 2**-23] * 3, np.float32),
        [1e9 / 3] * 200 + [1e9 / 3 + 1e-7],
    ],
)
def test_a_column_that_is_constant_but_for_rounding_is_constant(cells):
    x = encode(pd.DataFrame({"c": cells})).x
    assert np.nanmin(x) == np.nanmax(x)


@pytest.mark.parametrize(
    "cells", [np.arange(1, 9) * 1.6e-19, 1e15 + np.arange(8), 51.5 + np.arange(8) * 1e-9]
)
def test_small_real_differences_are_kept(cells):
    np.testing.assert_array_equal(encode(pd.DataFrame({"c": cells})).x[:, 0], cells)


def test_new_rows_are_sparse_where_the_training_rows_were():
    matrix = sparse.random_array((6, 4), density=0.4, rng=0)
    names = ["x1", "x2", "x3", "x4"]
    trained = encode(by_position(matrix, names))
    assert trained.x.format == "csr"
    assert encode(by_position(matrix.toarray(), names), trained.columns).is_sparse
    dense = encode(by_position(matrix, names), describe_columns(as_frame(matrix.toarray())))
    np.testing.assert_array_equal(dense.x, matrix.toarray())


def test_large_whole_numbers_beside_a_gap_stay_apart():
    assert as_series(pl.Series([2**60, None, 2**60 + 1])).nunique() == 2
