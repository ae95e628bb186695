import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import circumflex as cx
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.intake.training_data import DataKeywords, read_training_data
from circumflex.results.trained import record_of
from tests.support import cv, made_up


def notes(first, second, **roles):
    able = CLASSIFICATION + REGRESSION
    training = read_training_data(first, second, DataKeywords(roles, cv()), able)
    return " ".join(map(str, training.notes))


def numbers():
    return made_up()[["a", "b", "amount"]]


@pytest.mark.parametrize("role", ["weights", "groups"])
def test_a_column_passed_as_values_is_no_predictor(role):
    table = numbers().assign(w=np.arange(120) % 8 + 1)
    named = cx.train("amount ~ .", table, "lm", control=cv(), **{role: "w"})
    for values in (table["w"], table["w"].to_numpy(), table["w"].tolist()):
        fit = cx.train("amount ~ .", table, "lm", control=cv(), **{role: values})
        assert fit.predictors == ["a", "b"]
        assert fit.performance == named.performance
        assert record_of(fit).schema.column_for(role) == "w"
    derived = cx.train("amount ~ .", table, "lm", control=cv(), **{role: table["w"] + 1})
    assert "w" in derived.predictors


@pytest.mark.parametrize("role", ["groups", "time", "outcome"])
def test_a_split_refuses_a_series_with_another_index(role):
    table = pd.DataFrame({"g": np.arange(120) % 12, "y": np.arange(120.0)})
    with pytest.raises(cx.CircumflexError, match="different indexes"):
        cx.train_test_split(table, **{role: table["g"].sort_values()})


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        ("lm", {}),
        ("glmnet", {"tune_grid": {"alpha": [0], "penalty": [0.01]}}),
        ("lm", {"preprocess": ["center", "scale"]}),
    ],
)
def test_a_column_that_is_constant_but_for_rounding_changes_no_prediction(method, keywords):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=120), "share": [0.3, 0.1 + 0.2] * 60})
    table["y"] = 3 * table["a"] + rng.normal(size=120)
    fit = cx.train("y ~ .", table, method, control=cv(), **keywords)
    intercept = np.polyfit(table["a"], table["y"], 1)[1]
    assert fit.predict({"a": 0.0, "share": 0.31}).item() == pytest.approx(intercept, abs=0.01)


def test_one_instant_gets_one_prediction():
    at = pd.date_range("2024-01-01", periods=60, freq="h", tz="Asia/Tokyo")
    table = pd.DataFrame({"at": at, "y": np.arange(60.0)})
    fit, row = cx.train("y ~ at", table, "lm", control=cv()), table.iloc[[30]]
    forms = [row["at"], row["at"].dt.tz_convert("UTC"), row["at"].astype(object)]
    for form in [*forms, "2024-01-01T16:00-05:00"]:
        assert fit.predict(row.assign(at=form)).item() == pytest.approx(30)


def test_decimals_held_as_text_are_numbers_with_a_gap():
    x = np.random.default_rng(0).normal(size=200).round(2)
    table = pd.DataFrame({"x": x.astype(str), "y": 3 * x})
    table.loc[3, "x"] = " "
    fit = cx.train("y ~ x", table, "rpart", control=cv(), tune_grid={"cp": [0.001]})
    assert fit.performance["R2"] > 0.9
    assert np.flatnonzero(np.isnan(record_of(fit).history.data.x)).tolist() == [3]
    assert "Read as numbers, though held as text: 'x'" in str(fit)
    assert "having no outcome: 1 row" in notes("x ~ y", table)


def test_whole_numbers_held_as_text_stay_a_category_with_a_note():
    table = numbers().assign(zip=["10115", "20095", "80331"] * 40)
    assert "category, though its text looks like numbers: 'zip'" in notes("amount ~ .", table)


def test_a_column_that_is_asked_for_as_text_stays_labels(tmp_path):
    numbers().assign(code=["250.1", "401.9"] * 60).to_csv(path := tmp_path / "t.csv", index=False)
    fit = cx.train("amount ~ code", cx.read_table(path, text="code"), "lm", control=cv())
    assert record_of(fit).schema.columns[0].levels == ("250.1", "401.9")


def test_names_with_a_repeat_and_free_text_stay_out_of_the_schema():
    names = [f"Person{n} Family{n}" for n in range(119)]
    remarks = [f"the parcel number {n} came late" for n in range(120)]
    table = numbers().assign(name=[*names, names[0]], remark=remarks)
    fit = cx.train("amount ~ .", table, "lm", control=cv())
    assert "differs in nearly every row): 'name'" in str(fit)
    assert [column.kind for column in record_of(fit).schema.columns] == ["number", "number", "text"]
    assert not any(column.labels for column in record_of(fit).schema.columns)


def test_large_whole_numbers_stay_apart_as_labels():
    table = numbers().assign(shop=2**60 + np.arange(120) % 3)
    fit = cx.train("amount ~ factor(shop)", table, "lm", control=cv())
    means = table.groupby("shop")["amount"].transform("mean")
    np.testing.assert_allclose(fit.predict(table), means)
    assert "too large to tell apart as amounts: 'shop'" in notes("amount ~ .", table)


def test_rows_of_weight_zero_shape_nothing(tmp_path):
    table = numbers().assign(w=[1.0, 1.0, 0.0] * 40)
    table.loc[table["w"] == 0, "a"] *= 1000
    folds = [np.arange(60), np.arange(60, 120)]
    keywords = {"preprocess": ["center", "scale", "pca"], "weights": "w"}
    fit = cx.train("amount ~ .", table, "lm", control=cx.TrainControl(index=folds), **keywords)
    control = cx.TrainControl(index=[np.arange(40), np.arange(40, 80)])
    without = cx.train("amount ~ .", table[table["w"] > 0], "lm", control=control, **keywords)
    assert fit.performance == pytest.approx(without.performance)
    pd.testing.assert_series_equal(fit.predict(), without.predict(table))
    fit.save(tmp_path / "whole", slim=False)
    assert cx.load(tmp_path / "whole").predict().equals(fit.predict())
    fit.save(tmp_path / "slim")
    assert record_of(cx.load(tmp_path / "slim")).all_rows is None
    assert "Left out for having a weight of zero: 40 rows." in str(fit)


def test_a_pyarrow_table_keeps_its_names():
    fit = cx.train("amount ~ a", pa.Table.from_pandas(numbers()), "lm", control=cv())
    assert fit.predictors == ["a"]


def test_a_sparse_matrix_stays_sparse_and_gets_its_cautions():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    x = sparse.hstack([sparse.random_array((200, 500), density=0.02, rng=0), y[:, None]])
    training = read_training_data(x, y, DataKeywords({}, cv()), CLASSIFICATION)
    assert training.data.x.format == "csr"
    assert "function of the outcome: 'x501'" in " ".join(map(str, training.notes))


def leaky(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    left = rng.random(n_rows) < 0.15
    table = pd.DataFrame(rng.normal(size=(n_rows, 30))).add_prefix("x")
    return rng, left, table.assign(y=np.where(left, "left", "stayed"))


@pytest.mark.parametrize("n_rows", [1500, 15_000])
def test_amounts_are_copies_of_the_outcome_from_a_rank_correlation_of_four_nines(n_rows):
    rng = np.random.default_rng(0)
    y = rng.lognormal(size=n_rows)
    ranks, noise = pd.Series(y).rank(pct=True), rng.normal(size=n_rows) / np.sqrt(12)
    table = pd.DataFrame(
        {
            # Noise of k deviations leaves a correlation of about 1 - k**2 / 2.
            "near": ranks + 0.01 * noise,
            "far": ranks + 0.02 * noise,
            "rebate": np.where(ranks > 0.3, y / 3, 0.0),
        }
    )
    assert "of the outcome: 'near', 'rebate'." in notes(table, y)


@pytest.mark.parametrize("n_rows", [150, 30_000])
def test_one_predictor_that_settles_the_outcome_is_named(n_rows):
    rng, left, table = leaky(n_rows)
    table["refund"] = rng.random(n_rows) + left
    table["status"] = np.where(left, rng.choice(["a", "c"], n_rows), rng.choice(["b", "d"], n_rows))
    table["reason"] = np.where(left, rng.random(n_rows), np.nan)
    table.loc[: n_rows // 1000, "refund"] *= 1 + 9 * (n_rows > 1000)  # a few slips
    said = notes("y ~ .", table)
    assert "A cut in one predictor settles the outcome: 'refund'." in said
    assert "The levels of one predictor settle the outcome: 'status'." in said
    assert "is missing settles the outcome: 'reason'." in said


@pytest.mark.parametrize("label", [str, int])
@pytest.mark.parametrize("outcome", [[0, 1] * 30, np.linspace(0, 1, 60)])
def test_a_column_within_which_the_outcome_is_constant_points_to_groups(label, outcome):
    rng, _, table = leaky(180)
    patient = rng.permutation(180) // 3
    table = table.assign(patient=list(map(label, patient)), y=rng.permutation(outcome)[patient])
    assert "give groups='patient'" in notes("y ~ .", table)
    assert "groups=" not in notes("y ~ .", table, groups=patient + 100)


def test_dates_without_time_are_named():
    days = pd.Series(pd.date_range("2024-01-01", periods=120))
    for held in (days, days.dt.date, days.astype(str)):
        assert "give time='day'" in notes("amount ~ .", numbers().assign(day=held))
    assert "give time=" not in notes("amount ~ .", numbers().assign(day=days), time="day")


def test_chance_in_a_small_wide_table_gets_no_caution():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        wide = np.hstack([rng.normal(size=(20, 500)), rng.integers(6, size=(20, 500))])
        assert notes(wide, rng.permutation(20) < 4 + seed % 7) == ""


def test_a_blank_among_numbers_held_as_text_is_no_outcome_to_evaluate():
    cars = cx.load_dataset("mtcars")
    fit, later = cx.train("mpg ~ wt", cars[:20], "lm", control="none"), cars[20:]
    as_text = later.assign(mpg=[" ", *later["mpg"][1:].astype(str)])
    assert fit.evaluate(as_text)["RMSE"] == pytest.approx(fit.evaluate(later[1:])["RMSE"])
