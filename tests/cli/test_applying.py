"""The commands that explain, validate and refit a saved model."""

import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from tests.support import cv, made_up

FORMULA = "=cmd|' /C calc'!A0"
OLD = made_up().round(3).assign(colour=lambda t: t["colour"].astype(str))
NEW = made_up(seed=1).round(3).assign(site=lambda t: t.index // 4, note=FORMULA)
QUICK = ["--resampling", "cv", "--number", "3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    return tmp_path


def saved(formula, method, table=OLD, **keywords):
    cx.train(formula, table, method, control=cv(), **keywords).save("model")
    return cx.load("model")


def test_explain_writes_contributions_that_add_up(shell):
    fit = saved("log(c) ~ a + colour", "lm")
    command = "explain", "model", "new.csv", "--keep", "note", "--original-scale"
    written = pd.read_csv(io.StringIO(shell(*command, "--background", "old.csv")[1]))
    assert list(written) == ["note", "base", "contribution_a", "contribution_colour", "predicted"]
    assert_allclose(written["predicted"], fit.predict(NEW, original_scale=True))
    assert_allclose(written.iloc[:, 1:4].sum(axis=1), written["predicted"])
    assert written["note"][0] == f"'{FORMULA}"


def test_names_and_levels_stay_text_in_a_sheet(shell):
    table = OLD.assign(kind=OLD["kind"].astype(str).replace("low", FORMULA))
    table.to_csv("old.csv", index=False)
    saved("kind ~ a + b", "lda", table)
    shell("explain", "model", "old.csv", "--label", FORMULA, "--output", "out.xlsx")
    assert set(cx.read_table("out.xlsx")["class"]) == {FORMULA}
    saved(f"amount ~ `{FORMULA}`", "lm", OLD.rename(columns={"a": FORMULA}))
    shell("coefficients", "model", "--output", "out.csv")
    assert not any(name.startswith("=") for name in pd.read_csv("out.csv")["name"])


def test_evaluate_reads_groups_and_subgroups(shell, folder):
    fit = saved("event ~ a + b", "glm")
    command = "evaluate", "model", "new.csv", "--by", "c", "--groups", "site", "--calibration"
    printed = json.loads(shell(*command, "--json", "--report", "page.html")[1])
    assert printed.pop("calibration")["slope"]["estimate"] == cx.calibration(fit, NEW).slope
    centres = cx.calibration(fit, NEW, by="c", groups="site")
    assert printed.pop("calibration_by") == centres.to_dict()
    assert printed == fit.evaluate(NEW, by="c", groups="site").to_dict()
    assert len(printed["subgroups"]) == 4 and "Subgroups by c" in (folder / "page.html").read_text()


def test_evaluate_uses_the_groups_of_training_and_the_original_scale(shell):
    fit = saved("log(c) ~ a", "lm", OLD.assign(site=OLD.index // 4), groups="site")
    printed = json.loads(shell("evaluate", "model", "new.csv", "--original-scale", "--json")[1])
    expected = fit.evaluate(NEW, groups="site", original_scale=True).to_dict()
    (note,) = expected["notes"]
    expected["notes"] = [note.replace("original_scale='mean'", "--original-mean")]
    assert printed == expected and "--original-mean" in printed["notes"][0]


def test_refit_reads_the_time_and_keeps_the_recipe(shell):
    days = pd.date_range("2024-01-01", periods=len(OLD))
    fit = saved("amount ~ a + colour", "lm", OLD.assign(day=days), time="day", preprocess="scale")
    NEW.assign(day=days.strftime("%d/%m/%Y")).to_csv("new.csv", index=False)
    printed = json.loads(shell("refit", "model", "new.csv", "--save", "again", "--json")[1])
    expected = fit.refit(NEW.assign(day=days))
    assert printed["performance"] == pytest.approx(expected.performance)
    assert_allclose(cx.load("again").predict(OLD), expected.predict(OLD))


def test_a_holdout_can_join_the_saved_model_which_keeps_its_calibration(shell):
    command = "train", "old.csv", "--formula", "event ~ a + b", "--method", "glm", *QUICK
    more = "--holdout", "0.25", "--refit", "--calibrate", "intercept", "--save", "model"
    _, output, errors = shell(*command, *more)
    assert "Hold-out test" in output and "refitted on all rows" in errors
    expected = cx.train("event ~ a + b", OLD, "glm", control=cv()).calibrated("intercept")
    assert_allclose(cx.load("model").predict_proba(NEW), expected.predict_proba(NEW))


def test_drift_effect_and_coefficients_give_what_the_library_does(shell):
    fit = saved("event ~ a + b", "glm")
    NEW[["a", "b"]].assign(b=NEW["b"] * 100).to_csv("moved.csv", index=False)
    moved = json.loads(shell("drift", "model", "moved.csv", "--json")[1])
    found = {row["column"]: row["drifted"] for row in moved}
    assert found == {"b": True, "predictions": True, "a": False}
    assert [shell("drift", "model", name, "--fail")[0] for name in ("moved.csv", "new.csv")] == [
        1,
        0,
    ]
    assert shell("drift", "model", "moved.csv")[0] == 0
    assert shell("effect", "model", "new.csv", "--column", "a", "--output", "a.csv")[0] == 0
    assert_allclose(pd.read_csv("a.csv"), cx.effect(fit, "a", NEW).curve)
    ratio = fit.coefficient_table(exponentiate=True).loc["a", "estimate"]
    assert f"{ratio:.4g}" in shell("coefficients", "model", "--exponentiate")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate model new.csv --by sites", "Did you mean 'site'"),
        ("evaluate model new.csv --calibration", "is for classes"),
        ("evaluate model new.csv --report new.csv", "new.csv"),
        ("refit model new.csv --save model", "'model'"),
        ("refit model new.csv --calibrate logistic", "is for classes"),
        ("coefficients model", "no coefficients"),
        ("train old.csv --target c --refit", "Add --holdout and --save"),
    ],
)
def test_what_cannot_apply_is_refused(shell, command, message):
    saved("amount ~ a", "rpart")
    status, output, errors = shell(*command.split())
    assert (status, output) == (2, "") and message in errors


def test_coefficients_takes_weights_as_counts_and_says_why_it_has_no_tests(shell):
    fit = saved("event ~ a + b", "glm", weights=50 + OLD.index % 3)
    shell("coefficients", "model", "--counts", "--output", "out.csv")
    assert_allclose(pd.read_csv("out.csv")["error"], fit.coefficient_table(counts=True)["error"])
    assert (pd.read_csv("out.csv")["error"] < fit.coefficient_table()["error"].to_numpy() / 4).all()
    gapped = OLD.assign(a=OLD["a"].mask(OLD.index % 4 == 0))
    saved("event ~ a + b", "glm", gapped, preprocess="medianImpute")
    assert "no standard errors" in shell("coefficients", "model")[1]
