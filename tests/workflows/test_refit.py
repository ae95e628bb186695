"""`refit` runs the recipe that made the model. The laws try it on every composition."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError
from tests.storage.kept import FORMAT_1, FORMAT_2
from tests.support import cv, logistic, made_up, reloaded

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")


@pytest.mark.parametrize("keywords", [{}, {"tune": True}, {"control": "none"}])
def test_a_refitted_stack_keeps_its_members_shift(keywords):
    table, later = logistic(1500, -3), logistic(1500, -3, seed=1)
    fits = [cx.train("y ~ x", table, m, control=cv(sampling="down")) for m in ("glm", "lda")]
    again = cx.stack(fits).refit(later, **keywords)
    assert again.predict_proba(later)[1].mean() == pytest.approx(later["y"].mean(), abs=0.02)
    assert again.to_dict()["recipe"]["control"]["sampling"] == "down"


def test_a_control_cannot_change_the_recipe():
    fit = cx.train("y ~ x", logistic(100), "glm", control=cv())
    with pytest.raises(CircumflexError, match="of which sampling= is a part"):
        fit.refit(logistic(100), control=cv(sampling="up"))


def test_auto_keeps_its_weighing_and_its_leaderboard():
    table = made_up(150)
    fit = cx.auto("event ~ a + b + c", table, n_candidates=3, control=cv())
    board = fit.leaderboard.drop(columns="seconds")
    pd.testing.assert_frame_equal(fit.refit(table, True).leaderboard[board.columns], board)
    kept = fit.refit(made_up(150, seed=1))
    assert kept.leaderboard["weight"].to_dict() == board["weight"][board["weight"] > 0].to_dict()
    assert len(kept.refit(table, tune=True).leaderboard) == 3


def claims():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "years": rng.uniform(0.1, 4, 300)})
    return table.assign(claims=rng.poisson(table["years"] * np.exp(0.5 * table["x"] - 0.5)) * 1.0)


@pytest.mark.parametrize("method", ["glm", "glmnet", "bayesglm", cx.bag("glm", 2)])
def test_a_rate_model_stays_one(method):
    def train(rows):
        formula = "claims ~ x + offset(log(years))"
        return cx.train(formula, rows, method, task="regression", control=cv(), tune_length=1)

    table, doubled = claims(), pd.DataFrame({"x": 0.0, "years": [1, 2]})
    one_shared = table.assign(claims=table["claims"].mask(table.index == 0, 0.5))
    all_scaled = table.assign(claims=table["claims"] * 1.07)
    for fit in (
        train(one_shared),
        train(table).refit(all_scaled),
        train(table).refit(all_scaled, True),
    ):
        one, two = fit.predict(doubled)
        assert two == pytest.approx(2 * one)
    one, two = train(all_scaled).refit(table).predict(doubled)
    assert two == pytest.approx(one + np.log(2))


def test_a_stray_negative_count_is_refused():
    table = claims().assign(claims=lambda rows: rows["claims"].mask(rows.index == 0, -1))
    with pytest.raises(CircumflexError, match="negative"):
        cx.train("claims ~ x + offset(log(years))", table, "glm", task="regression")


def test_types_and_reference_levels_stay():
    rng = np.random.default_rng(0)
    words = ["good", "bad", "late", "quick", "fine", "cheap", "dear", "box"]
    notes = [" ".join(rng.choice(words, 6)) for _ in range(120)]
    first, later = (
        pd.DataFrame(
            {"size": rng.choice(list(sizes), n), "note": np.resize(notes, n), "y": rng.random(n)}
        )
        for sizes, n in (("SML", 120), ("SMLA", 720))
    )
    first["size"] = pd.Categorical(first["size"], list("SML"))
    again = cx.train("y ~ .", first, "lm", control=cv()).refit(later)
    assert list(again.coefficient_table().index) == ["(Intercept)", "sizeM", "sizeL", "sizeA"]
    first["size"] = first["size"].cat.reorder_categories(list("MSL"))
    again = cx.train("size ~ y", first, "multinom", control="none").refit(later)
    assert again.classes == list("MSLA") and again.predict(later).dtype == "category"


def noise(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("v")
    return table.assign(y=rng.permutation(["yes", "no"] * (n_rows // 2)))


def test_on_the_rows_that_tuned_it_the_score_stays_corrected(tmp_path):
    scores = []
    for seed in range(12):
        table, more = noise(80, seed), noise(20, 100 + seed)
        fit = cx.train("y ~ .", table, "knn", tune_grid={"k": range(1, 40)}, control="cv", n_jobs=1)
        same = reloaded(fit, tmp_path).refit(table[::-1], n_jobs=1)
        twice = same.refit(pd.concat([table, more]), n_jobs=1)
        scores.append([each.corrected_performance()["Accuracy"] for each in (same, twice)])
        scores[-1].append(fit.performance["Accuracy"])
    same, twice, uncorrected = np.mean(scores, axis=0)
    assert max(same, twice) < 0.54 < uncorrected
    assert "Corrected" not in str(fit.refit(noise(80, 99)))


@pytest.mark.parametrize(
    ("file", "adjustments"),
    [
        (FORMAT_1 / "sampling-threshold.cx", ["Shift", "Threshold"]),
        (FORMAT_2 / "slim-calibrated.cx", ["Recalibration", "Threshold"]),
        (FORMAT_2 / "slim-stack-adjusted.cx", ["Threshold"]),
        (FORMAT_2 / "slim-stack-of-stacks.cx", []),
        (FORMAT_2 / "slim-auto-two.cx", []),
    ],
)
@pytest.mark.parametrize("tune", [False, True])
def test_an_old_file_is_refitted_with_its_whole_recipe(file, adjustments, tune):
    fit = cx.load(file)
    again = fit.refit(made_up(60, seed=2), tune)
    before, after = (each.to_dict()["recipe"] for each in (fit, again))
    assert [each["adjustment"] for each in after["adjustments"]] == adjustments
    assert again.method == fit.method and (fit.method != "auto" or len(again.leaderboard))
    if file.stem == "slim-stack-adjusted":
        assert after["members"]["glm"]["adjustments"][0]["adjustment"] == "Recalibration"
    if not tune and "members" in before:
        assert_allclose(again.final_model.weights, fit.final_model.weights)


def test_a_stack_with_a_metric_of_ones_own_can_be_pickled():
    bias = cx.Metric("Bias", lambda r: abs((r.predicted - r.observed).mean()), maximize=False)
    table = made_up()
    blend = cx.stack(
        [cx.train(f"amount ~ {x}", table, "lm", metric=bias, control=cv()) for x in "ab"]
    )
    assert str(pickle.loads(pickle.dumps(blend))) == str(blend)


def test_the_command_prints_the_model_that_it_saves(shell, tmp_path):
    logistic(600, -1.5).to_csv(tmp_path / "rows.csv", index=False)
    options = "--target y --method glm --resampling cv --threshold costs=1,6 --holdout 0.25 --refit"
    files = "--save", tmp_path / "model", "--report", tmp_path / "page.html"
    _, printed, _ = shell("train", tmp_path / "rows.csv", *options.split(), *files)
    threshold = f"probability of {cx.load(tmp_path / 'model').threshold:.4g}."
    assert threshold in printed.partition("The model to be saved")[2]
    assert threshold in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("method", "steps", "keywords", "message"),
    [
        ("knn", None, {"weights": np.arange(1.0, 33)}, "'knn' cannot use weights"),
        ("lm", None, {"control": "oob"}, "'lm' cannot give out-of-bag scores"),
        (cx.bag("lm", 5), "pca", {"control": "oob"}, "Out-of-bag scores would leak"),
    ],
)
def test_a_refit_refuses_what_training_would(method, steps, keywords, message):
    cars = cx.load_dataset("mtcars")
    with pytest.raises(CircumflexError, match=message):
        cx.train("mpg ~ wt + hp", cars, method, preprocess=steps, **keywords)
    fit = cx.train("mpg ~ wt + hp", cars, method, preprocess=steps, control="none")
    with pytest.raises(CircumflexError, match=message):
        fit.refit(cars, **keywords)


def test_an_unknown_keyword_gets_the_nearest_known_one():
    fit = cx.train("y ~ x", logistic(100), "glm", control="none")
    with pytest.raises(CircumflexError, match=r"argument 'weight'\. Did you mean 'weights'"):
        fit.refit(logistic(100), weight="w")
