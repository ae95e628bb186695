"""A column gives the same model whether it is held as text, in Arrow's types or in pandas' own."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context

import circumflex as cx
from circumflex import CircumflexError
from circumflex.formula.expression import Evaluator, Node, column_node
from circumflex.results.trained import record_of
from circumflex.storage.packing import Packer, Unpacker
from circumflex.storage.upgrade import upgrade
from circumflex.tables.encoding import encode
from tests.tables.support import read

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

N = 60
RNG = np.random.default_rng(0)
STEPS = RNG.choice(np.arange(1, 700), N, replace=False)
DAYS = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(STEPS, "D"))
AMOUNTS = pd.Series(STEPS * 37)
OTHERS = pd.DataFrame({"x": RNG.normal(size=N), "y": STEPS + RNG.normal(size=N)})


def trained(values, name="c", formula="y ~ ."):
    return cx.train(formula, OTHERS.assign(**{name: values}), "lm", control="none")


@pytest.mark.parametrize(
    ("plain", "text"),
    [
        *(
            (DAYS, DAYS.dt.strftime(form))
            for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y 00:00", "%B %d, %Y")
        ),
        (DAYS.dt.tz_localize("UTC"), DAYS.dt.strftime("%Y-%m-%dT00:00Z")),
        *((AMOUNTS, AMOUNTS.map(form.format)) for form in ("{}", " {} ", "{:,}", "${:,}")),
        (AMOUNTS, AMOUNTS.map("{:,}".format).str.replace(",", ".") + ",00 €"),
    ],
)
def test_dates_and_amounts_held_as_text(plain, text, tmp_path):
    fit, rows = trained(text), OTHERS.assign(c=text)
    expected = trained(plain).predict(OTHERS.assign(c=plain))
    assert "though held as text: 'c'" in str(fit)
    fit.save(tmp_path / "model")
    fit = cx.load(tmp_path / "model")
    # By themselves, these rows would not show whether the day or the month is first.
    doubtful = rows[DAYS.dt.day <= 12]
    for new in (rows, doubtful, doubtful[:1], OTHERS.assign(c=plain)):
        assert_allclose(fit.predict(new), expected[new.index])
    from_file = read(doubtful.to_csv(index=False), like=fit)
    assert_allclose(fit.predict(from_file), expected[doubtful.index])


def test_new_text_is_read_as_in_training_or_refused():
    day_first, iso = trained(DAYS.dt.strftime("%d/%m/%Y")), trained(DAYS.astype(str))
    for fit, cell in ((day_first, "02/13/2024"), (day_first, "soon"), (iso, "01/02/2024")):
        with pytest.raises(CircumflexError, match=cell):
            fit.predict({"c": [cell, "2024-01-01"], "x": 0})
    gaps = day_first.predict({"c": [None, "NA", "2024-02-01", "1/2/2024"], "x": 0})
    assert gaps.isna().tolist() == [True, True, False, False] and gaps[2] == gaps[3]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("c", AMOUNTS.map("{:06}".format)),
        ("c", AMOUNTS.map("A{}".format)),
        ("c", (AMOUNTS + 4_915_000_000).astype(str)),
        ("c", pd.Series(RNG.permutation(N) + 5000).astype(str)),
        ("c", pd.Series([f"91000000000000{i + 10}.0" for i in range(N)])),
        ("zip", (AMOUNTS + 10_000).astype(str)),
        ("customerID", AMOUNTS.astype(str)),
        ("c", read(AMOUNTS.rename("c").to_csv(), text="c")["c"]),
    ],
)
def test_codes_are_still_left_out(name, codes):
    assert trained(codes, name).predictors == ["x"]


def test_values_that_recur_stay_labels():
    for labels in (["2024-01", "2024-02", "2024-03"], ["10", "250", "9000"]):
        assert len(trained(labels * (N // 3)).coefficient_table()) == 4
    in_doubt = [f"01/{i % 12 + 1:02}/{2000 + i // 12}" for i in range(N // 4)]
    assert record_of(trained(in_doubt * 4)).schema.columns[-1].is_category


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DAYS.astype(str).mask(STEPS[0] == STEPS, "unknown"), "mixes dates .*'unknown'"),
        (AMOUNTS.astype(str).mask(STEPS[0] == STEPS, "refused"), "mixes numbers .*'refused'"),
        ([f"01/{i % 12 + 1:02}/{2000 + i // 12}" for i in range(N)], "order of day and month"),
    ],
)
def test_text_in_doubt_is_refused(text, cause):
    with pytest.raises(CircumflexError, match=cause):
        trained(text)


def test_as_numeric_reads_text_and_numbers_a_categorys_levels():
    table = pd.DataFrame({"m": ["06", " 7", "10", None], "w": ["b", "a", "c", "a"]})
    design = cx.DummyVars("~ as.numeric(m) + as.numeric(w) + as.numeric(k)")
    design.fit(table.assign(k=pd.Categorical(["9", "5", "9", "5"])))
    new = design.transform({"m": ["07", "11", "06", None], "w": list("abca"), "k": list("5959")})
    assert_allclose(new.T, [[7, 11, 6, np.nan], [1, 2, 3, 1], [1, 2, 1, 2]])


def test_as_numeric_in_an_old_file_still_numbers_the_levels():
    node = Node("as.numeric", (column_node("m"),))
    old = Unpacker([]).unpack(upgrade(Packer().pack(node), [], 2))
    rows = Evaluator(encode(pd.DataFrame({"m": ["06", "07"]})))
    assert [rows.numbers(each).tolist() for each in (old, node)] == [[1, 2], [6, 7]]


@pytest.mark.parametrize(
    ("plain", "array"),
    [
        (DAYS, pa.array(DAYS.dt.date)),
        (DAYS, pa.array(DAYS.dt.date, pa.date64())),
        (DAYS.dt.tz_localize("Asia/Tokyo"), pa.array(DAYS.dt.tz_localize("Asia/Tokyo"))),
        (DAYS - DAYS[0], pa.array([datetime.timedelta(int(n)) for n in STEPS - STEPS[0]])),
        (AMOUNTS, pa.array([decimal.Decimal(n) for n in AMOUNTS])),
        (AMOUNTS, pa.array(AMOUNTS)),
        (AMOUNTS % 2 == 0, pa.array(AMOUNTS % 2 == 0)),
        (pd.Series(list("abc") * 20), pa.array(list("abc") * 20).dictionary_encode()),
    ],
)
def test_arrows_types(plain, array):
    with_gap = pd.arrays.ArrowExtensionArray(array.take(pa.array([*range(N - 1), None])))
    tables = OTHERS.assign(c=with_gap), OTHERS.assign(c=plain[:-1].convert_dtypes())
    options = {"preprocess": "medianImpute", "control": "none"}
    found, expected = (cx.train("y ~ .", t, "lm", **options).predict(t) for t in tables)
    assert_allclose(found, expected)
    assert cx.train_test_split(tables[0], "y")[0].dtypes.equals(tables[0].dtypes)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_preprocess_keeps_each_column_under_its_name(output):
    table = OTHERS.join(pd.Series(list("ab") * 30, name="self"))
    with config_context(transform_output=output):
        steps = cx.Preprocess().fit(table)
        expected = steps.transform(table)
        pd.testing.assert_frame_equal(steps.transform(table.iloc[:, ::-1]), expected)
        wider = steps.transform(table.assign(more=1)[["more", "self", "y", "x"]])
    pd.testing.assert_frame_equal(wider.iloc[:, :3], expected)
    assert ("more" in wider) == (output == "default")
    assert list(steps.transform(OTHERS)) == ["x", "y"]
    with pytest.raises(CircumflexError, match="lacks 1 column"):
        steps.set_output(transform="pandas").transform(OTHERS.assign(more=1))


def test_dates_held_as_text_name_their_own_levels():
    fit = trained(DAYS.astype(str)[:20].tolist() * 3, formula="y ~ factor(c)")
    assert f"factor(c){DAYS[:20].max().date()}" in fit.coefficient_table().index
