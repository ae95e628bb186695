import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from tests.support import cv, made_up

TABLE = made_up().round(3)
QUICK = ["--resampling", "cv", "--number", "3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    return tmp_path


def test_help_loads_no_numerical_stack():
    code = (
        "import sys; from circumflex.cli.app import run\n"
        "try: run(['train', '--help'])\n"
        "finally: print({'numpy', 'pandas', 'sklearn', 'numba'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "--tune-length" in output and output.endswith("set()\n")


def test_train_gives_what_the_library_does(shell):
    status, output, _ = shell(
        "train", "table.csv", "--formula", "event ~ a + b", "--method", "gbm", *QUICK,
        "--grid", "n_trees=5,20", "--grid", "shrinkage=0.1,0.5", "--param", "interaction_depth=2",
        "--preprocess", "center,scale", "--metric", "ROC", "--positive", "no", "--weights", "c",
        "--sampling", "down", "--seed", "4", "--json",
    )  # fmt: skip
    fit = cx.train(
        "event ~ a + b", TABLE, "gbm", control=cv(sampling="down"), preprocess=["center", "scale"],
        tune_grid={"n_trees": [5, 20], "shrinkage": [0.1, 0.5]}, params={"interaction_depth": 2},
        metric="ROC", positive="no", weights="c", seed=4,
    )  # fmt: skip
    assert (status, json.loads(output)) == (0, fit.to_dict())


def test_a_holdout_is_not_trained_on(shell):
    output = shell(
        "train", "dataset:iris", "--target", "Species", "--method", "lda", "--holdout", "0.2"
    )[1]
    assert "120 rows, 4 predictors" in output and "Hold-out test, on 30 rows" in output


def test_from_a_file_to_predictions(shell, folder):
    shell("train", "table.csv", "--formula", "event ~ a + colour", "--method", "glm",
          "--threshold", "sensitivity=0.9", "--save", "model",
          "--report", "report.html")  # fmt: skip
    new = TABLE[["colour", "a"]][:5].assign(id=["007", "1.50", "x", "NA", "9"], odd="01/02/2024")
    new.assign(colour=[*new["colour"][:4], "mauve"]).to_csv(
        "new.csv", sep=";", decimal=",", index=False
    )
    status, output, errors = shell("predict", "model", "new.csv", "--keep", "id")
    fit, result = (
        cx.load("model"),
        pd.read_csv(io.StringIO(output), dtype={"id": str}, na_values=[""], keep_default_na=False),
    )
    assert list(result) == ["id", "predicted", "probability_no", "probability_yes"]
    assert result["id"].tolist() == new["id"].tolist()
    assert result["predicted"][:4].tolist() == fit.predict(new)[:4].tolist()
    assert_allclose(result["probability_yes"][:4], fit.predict_proba(new)["yes"][:4])
    assert result.iloc[4].notna().all() and "'mauve'" in errors
    assert errors.count("Warning") == 1 and status == 0
    scores = json.loads(shell("evaluate", "model", "table.csv", "--json")[1])["scores"]
    assert scores["Sens"] == fit.evaluate(TABLE)["Sens"] > 0.85
    assert "<img" in (folder / "report.html").read_text()


def test_intervals_from_standard_input(shell, monkeypatch):
    shell(
        "train",
        "table.csv",
        "--formula",
        "log(c) ~ a",
        "--method",
        "lm",
        "--save",
        "model",
        "--slim",
    )
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a\n2.5\n")))
    shell("predict", "model", "-", "--interval", "0.8", "--original-scale", "--output", "out.tsv")
    expected = cx.load("model").predict_interval({"a": [2.5]}, 0.8, original_scale=True)
    assert_allclose(pd.read_csv("out.tsv", sep="\t")[["lower", "upper"]], expected)


def test_compare_ranks_saves_and_races(shell):
    output = shell("compare", "table.csv", "--formula", "event ~ a + b", "--methods", "lda,knn,lm",
                   "--search", "race", "--threshold", "0.4", "--save", "best",
                   "--json")[1]  # fmt: skip
    result = json.loads(output)
    assert [row["model"] for row in result["leaderboard"]][2:] == ["null", "lm"]
    assert (cx.load("best").method, cx.load("best").threshold) == (result["best"], 0.4)


def test_labels_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(shell):
    labels = TABLE["kind"].map({"low": "=1+1", "middle": "-a", "high": "@x"})
    TABLE.assign(y=labels, **{"+id": "+cmd", "n": -TABLE["a"]}).to_csv("odd.csv", index=False)
    shell("train", "odd.csv", "--formula", "y ~ a", "--method", "lda", "--save", "model")
    result = pd.read_csv(io.StringIO(shell("predict", "model", "odd.csv", "--keep", "+id,n")[1]))
    assert set(result["predicted"]) == {"'=1+1", "'-a", "'@x"}
    assert set(result["'+id"]) == {"'+cmd"}
    assert_allclose(result["n"], -TABLE["a"])


def test_inspect_names_each_trouble(shell):
    TABLE.assign(
        name=[f"p{i}" for i in TABLE.index],
        total=TABLE["a"] + TABLE["b"],
        rare=TABLE.index == 3,
        slip=TABLE["c"].astype(str).mask(TABLE.index == 1, "oops"),
        c=TABLE["c"].mask(TABLE.index < 2),
    ).to_csv("odd.csv", index=False)
    found = pd.DataFrame(json.loads(shell("inspect", "odd.csv", "--json")[1])["columns"]).set_index(
        "column"
    )
    assert found.loc["c", ["type", "missing"]].tolist() == ["number", 2]
    assert found.loc["total", "troubles"] == "collinear with 'a', 'b'"
    assert found.loc["rare", "troubles"] == "near-zero variance"
    assert found.loc["name", "troubles"].startswith("identifier")
    assert (
        "'oops' on line 3" in found.loc["slip", "troubles"]
        and "--missing oops" in found.loc["slip", "troubles"]
    )
    assert shell("train", "odd.csv", "--formula", "amount ~ a", "--method", "lm")[0] == 0
    assert "near-zero variance" in shell("inspect", "odd.csv")[1]


def test_the_lists(shell):
    assert "svmRadial" in shell("methods")[1] and "Gorman" in shell("datasets")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent.csv --target y", "No such file"),
        ("train . --target y", "Is a directory"),
        ("train dataset:irs --target y", "Did you mean 'iris'"),
        ("train table.csv", "--target or --formula"),
        ("train table.csv --target evnt", "Did you mean 'event'"),
        ("train dataset:mtcars --target gear", "--task classification"),
        ("train table.csv --target event --grid k", "as in --grid"),
        ("train table.csv --target event --holdout 25", "between 0 and 1"),
        ("train table.csv --target event --threshold yuden", "Did you mean 'youden'"),
        ("train table.csv --target event --save nowhere/model", "no folder 'nowhere'"),
        ("train table.csv --target event --report table.csv", "also an input"),
        ("train table.csv --target event --save out --report out", "same file"),
        ("predict table.csv table.csv", "no model file"),
        ("predict model table.csv --output ./table.csv", "also an input"),
        ("predict model table.csv --output out.ods", ".parquet or .xlsx"),
    ],
)
def test_a_refusal_is_one_message_before_any_training(shell, arguments, message, monkeypatch):
    monkeypatch.setattr("circumflex.engine.recipes.run", lambda *_: pytest.fail("It trained."))
    status, output, errors = shell(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors and errors.count("\n") == 1
    assert pd.read_csv("table.csv").shape == TABLE.shape
