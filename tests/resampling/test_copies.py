import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import circumflex as cx
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.intake.training_data import DataKeywords, read_training_data
from circumflex.resampling.copies import count_copies, merge_units
from circumflex.resampling.splitting import copies_in_table
from circumflex.results.trained import record_of
from tests.support import cv


def noise(n_rows=60, n_columns=4, seed=0):
    x = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    return pd.DataFrame(x).add_prefix("x").assign(y=["p", "q"] * (n_rows // 2))


def n_copies(table):
    table = table.reset_index(drop=True)
    return count_copies(copies_in_table(table, table["y"]))


def independent_tables(n, seed):
    """Tables whose equal rows are all coincidences."""
    rng = np.random.default_rng(seed)
    trait = rng.normal(size=n)
    ill = trait + rng.normal(size=n) / 2 > 0

    def follow(n_columns, spread):
        return pd.DataFrame(trait[:, None] + spread * rng.normal(size=(n, n_columns))).add_prefix(
            "x"
        )

    symptoms, site = (follow(12, 0.7) > 0).astype(int), rng.integers(50, size=n)
    celsius, height = (15 + 8 * trait).round(1), (170 + 9 * trait).round()
    weight, score = (70 + 9 * follow(1, 0.7)["x0"]).round(), symptoms @ rng.normal(size=12)
    return {
        "symptoms": symptoms.assign(y=ill),
        "a rule": symptoms.assign(y=symptoms.sum(axis=1) > 5),
        "a price list": symptoms.assign(y=score),
        "and age": symptoms.assign(age=(50 + 12 * follow(1, 1)["x0"]).round(), y=ill),
        "and a score": symptoms.assign(score=score, risk=np.tanh(score), y=ill),
        "and a site": symptoms.assign(a=rng.random(50)[site], b=rng.random(50)[site], y=ill),
        "ratings": (2 * follow(20, 0.3)).round().clip(-2, 2).assign(y=ill),
        "marks": (9 * follow(6, 0.08)).round().clip(-15, 15).assign(y=ill),
        "rounded": follow(4, 0.05).round(1).assign(y=ill),
        "one reading": pd.DataFrame({"c": celsius, "f": 1.8 * celsius + 32, "y": celsius > 15}),
        "a ratio": pd.DataFrame({"h": height, "w": weight, "r": weight / height**2, "y": ill}),
        "a line": pd.DataFrame({"x": trait.round(2), "y": 3 * trait.round(2)}),
        "zeros": np.exp(follow(5, 1)).mul(follow(5, 0.3) > 0.5).assign(y=ill),
    }


@pytest.mark.parametrize("n_rows", [300, 2000])
def test_coincidences_are_not_copies(n_rows):
    tables = independent_tables(n_rows, seed=n_rows)
    assert all(table.duplicated().any() for table in tables.values() if n_rows > 300)
    assert {name: n_copies(table) for name, table in tables.items()} == dict.fromkeys(tables, 0)


@pytest.mark.parametrize(("name", "y"), [("iris", "Species"), ("faithful", "eruptions")])
def test_the_equal_rows_of_coarse_real_tables_are_not_copies(name, y):
    table = cx.load_dataset(name).rename(columns={y: "y"})
    assert table.duplicated().any()
    assert n_copies(table) == 0


@given(st.integers(1, 5), st.integers(20, 60), st.integers(2, 4), st.integers(0, 99))
def test_every_copy_of_measurements_is_found(n_columns, half, times, seed):
    table = noise(4 * half, n_columns, seed)
    assert n_copies(pd.concat([table] * times)) == len(table) * (times - 1)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(120),
        [f"row {n}" for n in range(120)],
        pd.date_range("2024-01-01", periods=120, freq="min"),
        ["first file"] * 60 + ["second file"] * 60,
    ],
)
def test_copies_may_differ_in_an_identifier_or_their_source(column):
    assert n_copies(pd.concat([noise()] * 2).assign(extra=column)) == 60


def test_a_few_copies_gaps_and_replicates_are_found():
    table = noise(20_000)
    assert n_copies(pd.concat([table, table.iloc[:3]])) == 3
    table = noise().assign(x0=lambda rows: rows["x0"].mask(rows["x1"] > 0))
    assert n_copies(pd.concat([table] * 2)) == 60
    with np.errstate(invalid="raise"):
        assert n_copies(pd.concat([table.fillna(np.inf)] * 2)) == 60
    assert n_copies(pd.concat([noise()] * 2).assign(y=np.random.default_rng(0).random(120))) == 60


def test_a_forest_scores_chance_on_repeated_noise():
    table, keywords = pd.concat([noise()] * 3), {"tune_length": 1, "params": {"n_trees": 50}}
    for control in ("cv", "oob"):
        fit = cx.train("y ~ .", table, "rf", control=control, **keywords)
        assert fit.performance["Accuracy"] < 0.65
        assert "120 rows are copies of another" in str(fit)
    apart = cx.train("y ~ .", table, "rf", control="cv", groups=False, **keywords)
    assert apart.performance["Accuracy"] > 0.95
    assert "copies" not in str(apart)


def test_given_splits_are_left_alone_with_a_word():
    table = pd.concat([noise()] * 2)
    folds = cx.create_folds(table["y"], 3, seed=0)
    fit = cx.train("y ~ .", table, "lda", control=cx.TrainControl(index=folds))
    assert record_of(fit).history.experiment.resamples.fingerprint == folds.fingerprint
    assert "put some on both sides" in str(fit)


def test_groups_that_share_a_copy_are_joined():
    merged = merge_units(np.array([0, 0, 1, 2, 2, 3]), np.array([0, 1, 1, 2, 3, 4]))
    assert merged.tolist() == [0, 0, 0, 1, 1, 2]
    table = pd.concat([noise()] * 2).assign(site=np.arange(120) // 5)
    fit = cx.train("y ~ .", table, "lda", groups="site", control=cv())
    for train, test in record_of(fit).history.experiment.resamples:
        assert not set(train % 60) & set(test % 60)
        assert not set(train // 5) & set(test // 5)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_test_set_holds_no_copy_of_a_training_row(convert):
    table = convert(pd.concat([noise()] * 2, ignore_index=True))

    def shared(**more):
        parts = cx.train_test_split(table, "y", seed=0, **more)
        assert {type(part) for part in parts} == {type(table)}
        return np.intersect1d(*(np.asarray(part["x0"]) for part in parts))

    assert len(shared()) == 0 < len(shared(groups=False))


def test_a_sparse_matrix_has_copies_too():
    rows = sparse.random_array((80, 300), density=0.05, rng=0)
    training, testing = cx.train_test_split(sparse.vstack([rows, rows]), seed=0)
    assert len(np.intersect1d(training.sum(axis=1), testing.sum(axis=1))) == 0


def test_the_command_line_counts_copies_and_keeps_them_out_of_the_holdout(shell, tmp_path):
    pd.concat([noise(100)] * 3).to_csv(path := tmp_path / "thrice.csv", index=False)
    assert "200 rows are copies of another" in shell("inspect", path)[1]
    nearest = ("train", path, "--target", "y", "--method", "knn", "--grid", "k=1", "--json")

    def held_out(*more):
        printed = shell(*nearest, "--resampling", "none", "--holdout", "0.3", *more)[1]
        return json.loads(printed)["holdout"]["scores"]["Accuracy"]

    assert held_out() < 0.75 < held_out("--no-groups")


def answers(n_rows, n_columns, n_levels, seed=0):
    table = pd.DataFrame(np.random.default_rng(seed).integers(n_levels, size=(n_rows, n_columns)))
    return table.add_prefix("q").assign(y=["p", "q"] * (n_rows // 2))


def read(formula, table, **roles):
    return read_training_data(
        formula, table, DataKeywords(roles, "cv"), (*CLASSIFICATION, *REGRESSION)
    )


@given(st.sampled_from([(15, 5), (30, 2), (8, 10)]), st.booleans(), st.integers(0, 99))
def test_copies_are_found_among_many_discrete_columns(shape, as_labels, seed):
    table = answers(100, *shape, seed)
    table = "level " + table.astype(str) if as_labels else table
    assert n_copies(table) == 0
    assert n_copies(pd.concat([table] * 3)) == 200


def test_copies_are_found_in_columns_outside_the_formula():
    table = noise(400).assign(age=np.arange(400) % 7, region=list("abcde") * 80, tags=[[]] * 400)
    assert read("y ~ age + region", table).data.together is None
    twice = read("y ~ age + region", pd.concat([table] * 2, ignore_index=True)).data
    assert twice.together.tolist() == twice.groups.tolist() == [*range(400)] * 2


@pytest.mark.parametrize("people", [noise(200), answers(200, 15, 5)])
@pytest.mark.parametrize("values", [np.linspace(0, 1, 9999), np.arange(50), list("abc")])
def test_the_rows_that_a_join_repeated_stay_together(people, values):
    rng = np.random.default_rng(0)
    joined = people.loc[people.index.repeat(rng.integers(1, 6, 200))]
    joined = joined.assign(bought=rng.choice(values, len(joined)))
    training, testing = cx.train_test_split(joined, "y", seed=1)
    assert not set(training.index) & set(testing.index)
    assert read("y ~ .", joined).data.together.tolist() == joined.index.tolist()


@pytest.mark.parametrize("method", ["lm", "glm"])
def test_replicates_stay_together_and_have_ordinary_errors(method):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.uniform(0, 10, (40, 3)).round(2), columns=list("abc"))
    table = pd.concat([runs] * 3, ignore_index=True)
    table["y"] = table["a"] + 9 * rng.normal(size=120)
    table["y"] = table["y"] > 5 if method == "glm" else table["y"]
    fit, plain = (cx.train("y ~ .", table, method, control=cv(), groups=g) for g in (None, False))
    pd.testing.assert_frame_equal(fit.coefficient_table(), plain.coefficient_table())
    assert "80 rows have the predictors of another" in str(fit)
    for train, test in record_of(fit).history.experiment.resamples:
        assert not set(train % 40) & set(test % 40)


def test_a_design_a_town_and_a_shop_in_time_are_no_replicates():
    rng = np.random.default_rng(0)
    shop, y = np.arange(600) % 60, rng.normal(size=600)
    design = pd.DataFrame({"dose": 10.0 ** (shop % 5), "heat": np.exp(shop % 3), "y": y})
    towns = pd.DataFrame({"town": shop, "county": shop // 2}).astype("category").assign(y=y)
    assert n_copies(design) == n_copies(towns) == 0
    shops = pd.DataFrame(rng.random((60, 2))[shop], columns=["a", "b"])
    shops = shops.assign(week=np.arange(600) // 30, y=y)
    assert read("y ~ a + b", shops, time="week").data.together is None


def test_a_tall_table_is_searched_if_a_sample_has_copies():
    table = noise(120_000, 2)
    assert n_copies(table) == 0
    assert n_copies(pd.concat([table, table[:20_000]])) == 20_000
