"""What a report says, for each kind of model."""

import re

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex import CircumflexError
from tests.support import QUESTIONS, ROOT, cv, made_up, train_on

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "year": RNG.integers(1990, 2021, 400),
        "wear": RNG.uniform(0, 1, 400),
        "heat": RNG.uniform(-1, 1, 400),
        "make": RNG.choice(["cheap", "fair", "grand"], 400),
        "noise": RNG.normal(size=400),
    }
).assign(
    price=lambda t: (
        ((t["year"] - 1900) - 20 * t["wear"] - 14 * t["heat"] ** 2 + 8 * (t["make"] == "grand"))
        + RNG.normal(size=400)
    )
)
FORMULA = "price ~ year + wear + I(heat^2) + make + noise"


@pytest.mark.parametrize("slim", [False, True])
def test_drivers_come_in_order_with_their_direction(said, slim, tmp_path):
    cx.train(FORMULA, TABLE, "lm", control=cv()).save(tmp_path / "model", slim=slim)
    text = said(cx.load(tmp_path / "model"))
    assert re.search(
        r"clearly better.*year\. The higher it is, the higher price: from [\d.]+ \(at 199\d\) to .*"
        r"wear\. The higher it is, the lower price",
        text,
    )
    assert re.search(
        r"heat\. As it gets higher, price rises from [^.]*\.\d \(at -0\.9.* falls", text
    )
    assert "for 'grand'." in text and "noise." not in text
    assert ("made-up" in text) == slim and ("1990 to 2020" in text) != slim
    assert "make: grand" in text


def test_a_model_of_noise_is_not_praised(said):
    assert "no better than having no" in said(
        cx.train("price ~ poly(noise, 9)", TABLE, "lm", control=cv())
    )
    assert "not been tested" in said(cx.train("price ~ noise", TABLE, "lm", control="none"))
    assert "No column moves" in said(cx.train("price ~ 1", TABLE, "lm", control=cv()), TABLE)


def test_a_tuned_score_is_the_corrected_one_and_a_logarithms_error_is_a_share(said):
    fit = cx.train("log(price) ~ year + wear", TABLE, "pcr", control=cv())
    text = said(fit)
    assert f"its RMSE is {fit.corrected_performance()['RMSE']:#.3g} (likely" in text
    assert f"off by {np.expm1(fit.performance['MAE']):.0%}" in text


def test_on_new_rows_having_no_model_is_the_training_mean(said):
    old, new = TABLE[:200], TABLE[200:].assign(price=TABLE["price"] + 30)
    text = said(cx.train(FORMULA, old, "lm", control=cv()), new)
    assert f"against {(new['price'] - old['price'].mean()).abs().mean():.1f} with no model" in text
    assert "worse than in training" in text and "No column has clearly moved" in text


def test_a_lead_is_judged_row_by_row_where_the_score_itself_is_unsure(said):
    rng = np.random.default_rng(1)
    x = rng.normal(size=6000)
    table = pd.DataFrame({"x": x, "ill": rng.logistic(size=6000) < 1.2 * x - 3.6})
    fit = cx.train("ill ~ x", table[:3000], "glm", metric="Brier", control="cv")
    new = table[3000:]
    with_no_model = ((new["ill"] - table["ill"][:3000].mean()) ** 2).mean()
    assert fit.evaluate(new).intervals["Brier"][1] > with_no_model
    assert "clearly better" in said(fit, new) and "clearly better" in said(fit)


def test_a_bent_calibration_is_named_though_its_slope_and_level_are_right(said):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    table = pd.DataFrame({"x": x, "ill": rng.random(3000) < np.where(x > 0, 0.8, 0.2)})
    assert "too high in some ranges" in said(cx.train("ill ~ x", table, "glm", control=cv()), table)


@pytest.mark.parametrize("kind", QUESTIONS)
def test_every_kind_of_outcome_has_both_reports(said, kind):
    method, params = ("coxph", {}) if "entry" in kind else ("ranger", {"n_trees": 20})
    fit = train_on(made_up(), method, kind, control=cv(), params=params, tune_length=1)
    for text in (said(fit), said(fit, made_up(seed=1), by="colour")):
        assert "better than having no model" in text and "What drives it? a. " in text


@pytest.mark.parametrize("name", ["slim-knn-many", "slim-none"])
def test_a_slim_file_of_format_1_reports_what_it_can(said, name):
    text = said(cx.load(ROOT / "tests" / "storage" / "format_1" / f"{name}.cx"))
    assert "How good is it? It " in text and "Give some in new=" in text


def test_a_forest_that_was_scored_out_of_bag_is_saved_and_reported(said, tmp_path):
    fit = cx.train("price ~ year", TABLE, "rf", control="oob", params={"n_trees": 30})
    fit.save(tmp_path / "model")
    assert "clearly better" in said(cx.load(tmp_path / "model"))


def test_subgroups_need_new_rows(said):
    with pytest.raises(CircumflexError, match="Give its rows in new="):
        said(cx.train(FORMULA, TABLE, "lm", control="none"), by="make")


def followed(n_rows, rate, seed, last=10):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    event = rng.exponential(1 / (rate * np.exp(0.8 * x)))
    left = np.minimum(rng.exponential(10, n_rows), last)
    return pd.DataFrame({"x": x, "t": np.minimum(event, left), "e": event <= left})


@pytest.mark.parametrize(
    ("rate", "last", "finding"),
    [
        (0.03, 10, r"risks are too high, by a factor of (2\.[3-9]|3\.[0-3]).* event by 5, and"),
        (0.03, 4, "risks are too high"),
        (0.4, 10, "risks are too low"),
        (0.12, 10, "risks show no clear fault"),
    ],
)
def test_a_survival_validation_judges_the_level_of_the_risks(said, rate, last, finding):
    fit = cx.train("Surv(t, e) ~ x", followed(3000, 0.12, 0), "coxph", control=cv(), eval_times=[5])
    text = said(fit, followed(800, rate, 1, last))
    assert re.search(finding, text) and ("clearly better" in text) == (rate == 0.12)


def test_the_low_and_the_high_say_when_they_pass_over_rare_levels(said):
    table = TABLE.assign(make=["antique"] * 6 + TABLE["make"].tolist()[6:])
    assert "make. It takes price" in said(cx.train(FORMULA, TABLE, "lm", control="none"))
    assert "Among its common levels" in said(cx.train(FORMULA, table, "lm", control="none"))


def test_having_no_model_has_the_new_rows_own_rate(said):
    old, new = followed(500, 0.3, 0), followed(500, 0.02, 1)
    rate = new["e"].mean()
    text = said(cx.train("e ~ x", old, "glm", metric="Brier", control=cv()), new)
    assert f"against {rate * (1 - rate):#.3g} with no model" in text and "no better than" in text
    keywords = {"metric": "Brier", "eval_times": [5], "control": cv()}
    text = said(cx.train("Surv(t, e) ~ x", old, "coxph", **keywords), new)
    own = cx.train("Surv(t, e) ~ x", new, "null", **keywords).evaluate(new)["Brier"]
    assert f"against {own:#.3g} with no model" in text and "no better than" in text


def test_a_fault_in_the_slope_is_said_in_words_and_its_figure_follows(said):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    old, new = (pd.DataFrame({"x": x, "y": rng.logistic(size=2000) < b * x}) for b in (2, 1))
    text = said(cx.train("y ~ x", old, "glm", control="none"), new)
    assert "too extreme: the high ones are too high" in text
    assert re.search(r"Slope 0\.[45]", text)
    assert "it expected" not in text


@pytest.mark.parametrize("fall", [0.5, 3])
def test_a_curve_that_falls_and_then_jumps_has_no_one_direction(said, fall):
    table = TABLE.assign(price=20 * (TABLE["wear"] > 0.8) - fall * TABLE["wear"])
    text = said(cx.train("price ~ wear + I(wear > 0.8)", table, "lm", control="none"))
    assert "The higher it is" not in text and re.search(r"jumps to [\d.]+ \(at 0\.8", text)
    assert "The mean prediction for 200 rows" in text


def test_counting_competing_events_as_censored_is_said_to_overstate_the_risk(said):
    table = followed(200, 0.2, 0)
    table["end"] = table["e"] * (1 + np.arange(200) % 2)
    with pytest.raises(CircumflexError, match=r"positive='1'.*end != 0\)"):
        cx.train("Surv(t, end) ~ x", table, "coxph")
    one, either = (
        cx.train(f"Surv(t, end {test}) ~ x", table, "coxph", control="none")
        for test in ("== 1", "!= 0")
    )
    assert "risks are too high" in said(one) and "too high" not in said(either)


def test_a_quantiles_effect_is_said_to_be_of_that_quantile(said):
    fit = cx.train("log(price) ~ year", TABLE, "rq", quantiles=[0.9], control="none")
    assert "the higher the 0.9 quantile of price" in said(fit) and "median" not in said(fit)
