"""Levels that the training rows lack, and the terms that make or arrange levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.formula.formula import read_formula
from circumflex.tables.encoding import encode
from tests.storage import kept

EFFECTS = {"a": 0.0, "b": 10.0, "c": 12.0, "d": 30.0}
# The reference level is also the commonest, and lies far from the average of 13.
LEVELS = np.repeat(list(EFFECTS), [60, 20, 20, 20])
TABLE = pd.DataFrame({"g": LEVELS, "x": np.tile([0.0, 1.0], 60)})
TABLE["y"] = TABLE["g"].map(EFFECTS) + 1.5 * TABLE["x"]
NEW = pd.DataFrame({"g": ["new", "b"], "x": [1.0, 1.0]})


def design(formula, table):
    read, data = read_formula(formula, list(table)), encode(table)
    return read.step(data).fit_transform(data, 0)


@pytest.mark.parametrize("terms", ["g + x", "g * x", "g + x - 1", "relevel(g, 'd') + x"])
@pytest.mark.parametrize("steps", [None, ["knnImpute", "scale"], "bagImpute"])
def test_a_linear_model_gives_an_unseen_level_the_average_over_levels(terms, steps):
    fit = cx.train(f"y ~ {terms}", TABLE, "lm", preprocess=steps, control="none")
    with pytest.warns(CircumflexWarning, match="'g'.*'new'.*1 row") as caught:
        assert_allclose(fit.predict(NEW), [13 + 1.5, 10 + 1.5])
    assert len(caught) == 1


@pytest.mark.parametrize(("method", "params"), [("rpart", {"cp": 0}), ("knn", {"k": 3})])
def test_other_models_give_it_the_level_nearest_to_that_average(method, params):
    fit = cx.train("y ~ g + x", TABLE, method, params=params, control="none")
    with pytest.warns(CircumflexWarning, match="'new'"):
        assert fit.predict(NEW)[0] == fit.predict(NEW.assign(g="c"))[0]


def test_a_level_that_is_near_the_average_by_one_rows_luck_is_not_typical():
    table = pd.concat([TABLE, pd.DataFrame({"g": ["e"], "x": [0.0], "y": [14.0]})])
    fit = cx.train("y ~ g", table, "knn", params={"k": 1}, control="none")
    with pytest.warns(CircumflexWarning, match="'new'"):
        assert fit.predict(NEW)[0] == fit.predict(NEW.assign(g="c"))[0]


@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
@pytest.mark.parametrize("terms", ["g", "g * x", "factor(code + 1)", "weekday(day)"])
@pytest.mark.parametrize("method", ["lm", "rpart", "knn"])
def test_a_level_that_a_resample_lacks_is_unseen_there(terms, method):
    codes = pd.factorize(LEVELS)[0]
    table = TABLE.assign(code=codes, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(codes, "D"))
    table["y"] += np.random.default_rng(0).normal(size=len(table))
    formula, params = f"y ~ {terms}", {"lm": {}, "rpart": {"cp": 0.001}, "knn": {"k": 3}}[method]
    control = cx.TrainControl(index=[range(60, 120)])
    resampled = cx.train(formula, table, method, params=params, control=control)
    alone = cx.train(formula, table[60:], method, params=params, control="none")
    assert_allclose(resampled.predictions["predicted"], alone.predict(table[:60]))


def test_a_linear_model_of_format_1_averages_too():
    fit, row = cx.load(kept.FORMAT_1 / "lm-regression.cx"), kept.new_rows(kept.FORMAT_1)[:1]
    seen = [fit.predict(row.assign(colour=level)).iloc[0] for level in ("red", "green", "blue")]
    with pytest.warns(CircumflexWarning, match="'mauve'"):
        assert fit.predict(row.assign(colour="mauve")).iloc[0] == pytest.approx(np.mean(seen))


def test_one_pass_serves_the_resamples_that_lack_no_level():
    table = pd.DataFrame({"g": ["rare"] + ["p", "q"] * 2000})
    step, _ = design("~ g", table)
    assert not step.learns
    assert step.holds_for(encode(table), np.arange(3000)[::-1])
    assert not step.holds_for(encode(table), np.arange(1, 3000))


def test_dummy_vars_leave_an_unseen_level_missing():
    with pytest.warns(CircumflexWarning, match="'new'"):
        made = cx.DummyVars("~ g").fit(TABLE).transform(NEW)
    assert_allclose(made, [[np.nan] * 4, [0, 1, 0, 0]])


def test_each_column_has_its_term_and_a_readable_title():
    _, data = design("~ g * x + factor(x)", TABLE[40:100])
    told = [(column.name, column.term, column.title) for column in data.columns]
    assert told[:5:2] == [
        ("gb", "g", "g: b"),
        ("x", "x", "x"),
        ("gb:x", "g:x", "g: b \N{MULTIPLICATION SIGN} x"),
    ]
    assert told[3] == ("factor(x)1", "factor(x)", "x: 1")


AGES = pd.DataFrame({"age": [10, 20, 30, 40, 70]})


@pytest.mark.parametrize(
    ("term", "bands"),
    [
        ("cut(age, c(0, 20, 40, Inf))", ["(0,20]", "(0,20]", "(20,40]", "(20,40]", "(40,Inf]"]),
        ("cut(age, c(10, 30, 71), right = FALSE)", ["[10,30)"] * 2 + ["[30,71)"] * 3),
        ("cut(age, c(10, 30, 70), include.lowest = TRUE)", ["[10,30]"] * 3 + ["(30,70]"] * 2),
        ("cut(age, 2)", ["(9.94,40]"] * 4 + ["(40,70.1]"]),
        ("cut(age, c(-Inf, 25, Inf), labels = c('young', 'old'))", ["young"] * 2 + ["old"] * 3),
    ],
)
def test_cut_makes_rs_bands(term, bands):
    made = cx.DummyVars(f"~ {term}").fit_transform(AGES)
    assert [name.removeprefix(term) for name in made.idxmax(axis=1)] == bands


def test_relevel_moves_the_reference():
    cars = cx.load_dataset("mtcars")
    fit = cx.train("mpg ~ relevel(factor(cyl), ref = '8')", cars, "lm", control="none")
    means = cars.groupby("cyl")["mpg"].mean()
    assert_allclose(fit.final_model.coefficients, [means[8], *(means[[4, 6]] - means[8])])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("relevel(g, 'z')", "Unknown level 'z'"),
        ("relevel(g)", "needs one level"),
        ("cut(x)", "needs distinct breaks"),
        ("cut(x, c(0, 1))", "outside its breaks in 60 rows"),
        ("cut(x, 2, labels = 'one')", "2 bands"),
        ("cut(g, 2)", "holds categories"),
        ("hour(x)", "needs a date"),
    ],
)
def test_a_term_that_cannot_work_says_why(term, message):
    with pytest.raises(CircumflexError, match=message):
        cx.train(f"y ~ {term}", TABLE, "lm", control="none")


def test_hour_is_the_hour_on_the_clock():
    times = pd.DataFrame({"at": pd.date_range("1969-12-30", periods=5000, freq="11h")})
    assert_allclose(cx.model_matrix("~ hour(at) - 1", times).iloc[:, 0], times["at"].dt.hour)


def test_a_splines_knots_can_be_read():
    step, _ = design("~ ns(age, 2)", AGES)
    assert_allclose(step.knots["ns(age, 2)"], [10, 30, 70])
    assert step.describe() == "ns(age, 2) has knots at 10, 30, 70"
