"""Score cards against Sullivan's arithmetic, and nomograms against R's rms."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import circumflex as cx
from circumflex import CircumflexError
from tests.export.test_export import table, trained, with_missing
from tests.support import reference

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

RMS = reference("nomogram_cases")
ROWS = table()


def points_of(card, column):
    return card.points[card.points["column"] == column].set_index("value")["points"]


def test_points_risks_and_costs_follow_from_the_coefficients():
    rows = ROWS.assign(b=ROWS["b"].round().clip(-2, 1))
    fit = trained("event ~ b + colour", "glm", rows)
    card, beta = fit.score_card(bands={"b": [-1, 0, 1]}, unit=0.25), fit.final_model.coefficients
    band = np.searchsorted([-1, 0, 1], rows["b"], side="right")
    middles = np.array([-2, -0.5, 0.5, 1])
    colours = pd.Series({"blue": 0, "green": beta["colourgreen"], "red": beta["colourred"]})
    assert points_of(card, "b").index.tolist() == [
        *("under -1", "-1 to under 0", "0 to under 1", "1 or more")
    ]
    assert_allclose(points_of(card, "b"), np.round(beta["b"] * (middles - middles[0]) / 0.25))
    assert points_of(card, "colour").equals(((colours - colours.min()) / 0.25).round().astype(int))
    least = beta.iloc[0] + beta["b"] * middles[0] + colours.min()
    risks = card.risks["Risk of 'yes'"]
    assert_allclose(risks, expit(least + 0.25 * risks.index))

    totals = points_of(card, "b").to_numpy()[band] + points_of(card, "colour")[ROWS["colour"]]
    own, by_card = fit.predict_proba()["yes"].to_numpy(), risks[totals].to_numpy()
    assert_allclose(card.changes, np.quantile(abs(own - by_card), [0.5, 0.95, 1]))
    areas = [roc_auc_score(ROWS["event"], each) for each in (own, by_card)]
    assert_allclose(card.scores.loc["AUC"], areas)
    assert card.rows == "240 training rows" and "flatter" in repr(card)


@pytest.mark.parametrize(
    ("formula", "method", "keywords"),
    [
        ("event ~ {}", "glm", {}),
        ("n ~ {}", "glm", {"params": {"family": "poisson"}}),
        ("kind ~ {}", "polr", {"levels": ["low", "middle", "high"]}),
        ("Surv(days, died) ~ {} + strata(size)", "coxph", {}),
        ("Surv(days, died) ~ {}", "survreg", {}),
    ],
)
def test_fine_points_for_the_models_own_bands_cost_nothing(formula, method, keywords):
    terms = "cut(a, c(0, 2, 4, 6)) + I(b >= 0) + colour + member"
    fit = trained(formula.format(terms), method, with_missing(ROWS).dropna(subset="n"),
                  preprocess="medianImpute", **keywords)  # fmt: skip
    card = fit.score_card(unit=0.02)
    # Each of four columns is out by at most half a point. Only a count's slope is above 1.
    slope = fit.predict().max() if formula.startswith("n ") else 1
    assert card.changes["largest"] < 0.04 * slope and card.rows.endswith("training rows")
    assert points_of(card, "a").index.tolist() == [
        "over 0 to 2",
        "over 2 to 4",
        "over 4 to 6",
        "missing",
    ]
    assert points_of(card, "b").index.tolist() == ["under 0", "0 or more", "missing"]
    assert (card.risks.diff()[1:] >= 0).all(axis=None)


def test_each_stratum_has_its_risks_and_a_recalibration_is_in_them():
    fit = trained("Surv(days, died) ~ member + strata(colour)", "coxph")
    unit = fit.final_model.coefficients.iloc[0]
    rows = pd.DataFrame({"member": [False, True], "colour": "red"})
    risks = fit.score_card(2, unit=unit).risks
    assert list(risks) == [f"Risk by 2, colour {each}" for each in ("blue", "green", "red")]
    assert_allclose(risks.iloc[:, 2], fit.predict_risk(rows, 2)[2])

    fit = trained("event ~ member", "glm", control="cv")
    unit, fit = fit.final_model.coefficients.iloc[1], fit.calibrated("intercept", table(seed=1))
    assert_allclose(fit.score_card(unit=unit).risks.iloc[:, 0], fit.predict_proba(rows)["yes"])


def test_a_default_file_gives_the_same_card_and_says_which_rows_it_had(tmp_path):
    fit = trained("Surv(days, died) ~ rcs(a, 4) + log1p(n) + b + day", "coxph")
    fit.save(tmp_path / "m.cx")
    loaded, card = cx.load(tmp_path / "m.cx"), fit.score_card()
    slim = loaded.score_card()
    assert slim.points.equals(card.points) and slim.risks.equals(card.risks)
    assert "made-up" in slim.rows and list(slim.scores.index) == ["expected AUC"]
    assert loaded.score_card(new=ROWS).scores.equals(card.scores)
    assert_allclose(card.scores["model"], fit.evaluate(ROWS)["Concordance"])
    assert "(of 240," in loaded.score_card(new=with_missing(ROWS).drop(columns="died")).rows


def test_a_skewed_column_keeps_its_bands():
    rows = ROWS.assign(count=np.floor(np.exp(2 * ROWS["b"] + 2)).astype(int))
    card = trained("event ~ log1p(count)", "glm", rows).score_card()
    assert len(card.points) > 5 and card.changes["95th percentile"] < 0.1


def axes_of(ax):
    """Each axis's labels and their places, by its name. An axis in stretches is read as one."""
    heights, found = ax.get_yticks(), {}
    for text in ax.texts:
        x, y = text.get_position()
        name = ax.get_yticklabels()[np.abs(heights - y).argmin()].get_text()
        found.setdefault(name.partition(",")[0], {})[text.get_text()] = x
    return found


@pytest.mark.parametrize(
    ("case", "outcome", "method", "times"),
    [("logistic", "factor(sick)", "glm", None), ("cox", "Surv(time, status)", "coxph", [2, 5])],
)
def test_a_nomogram_has_the_points_of_rms(case, outcome, method, times):
    formula = f"{outcome} ~ age + log(marker) + rcs(sodium, 4) + stage"
    fit, expected = trained(formula, method, pd.DataFrame(RMS["table"])), RMS["cases"][case]
    drawn = axes_of(cx.nomogram(fit, times, values=RMS["values"]))
    # rms counts from the lowest mark of a curve that turns, and we count from the turn itself.
    shift = drawn["sodium"]["130"] - expected["axes"]["sodium"]["points"][0]
    assert 0 <= shift < 0.5
    for name, axis in expected["axes"].items():
        points = pd.Series(axis["points"], map(str, axis["value"])) + shift * (name == "sodium")
        shown = points.index.intersection(list(drawn[name]))
        assert len(shown) > len(points) / 2
        assert_allclose(pd.Series(drawn[name])[shown], points[shown], 0, 1e-4)
    scale = float(max(drawn["Total points"], key=float)) / 100
    for name, axis in expected["risks"].items():
        totals = [scale * drawn[name][f"{risk:.0%}"] for risk in axis["risk"]]
        assert_allclose(totals, np.add(axis["total"], shift), 1e-4)


def test_no_labels_of_a_nomogram_collide():
    rows = ROWS.assign(shop=ROWS["shop"].str[:6] + " $of$ long name")
    fit = trained(
        "Surv(days, died) ~ rcs(a, 5) + b + shop + day + n + strata(member)", "coxph", rows
    )
    ax = cx.nomogram(fit, [1, 5])
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in (*ax.texts, *ax.get_yticklabels())]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert set(rows["shop"].str[:6]) <= {text.get_text()[:6] for text in ax.texts}


@pytest.mark.parametrize(
    ("formula", "method", "message"),
    [
        ("event ~ a * colour", "glm", "joins 'a', 'colour'.*Train without that term"),
        ("kind ~ a", "multinom", "Train 'polr'"),
        ("event ~ a", "rpart", "made of trees"),
        ("event ~ a", "lda", "one sum of terms"),
        ("Surv(days, pmin(n, 2)) ~ a", "coxph", "Train 'fineGray'"),
    ],
)
def test_what_is_no_sum_over_single_columns_is_refused(formula, method, message):
    fit = trained(formula, method, **({"positive": 1} if method == "coxph" else {}))
    for ask in (fit.score_card, lambda: cx.nomogram(fit)):
        with pytest.raises(CircumflexError, match=message):
            ask()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bands": {"aa": [1]}}, "Unknown predictor 'aa'"),
        ({"bands": {"colour": [1]}}, "goes by its levels"),
        ({"bands": {"a": [-1, 2]}}, "that the model can take"),
        ({"bands": [1, 2]}, "a dict of lists"),
        ({"unit": 0}, "unit"),
        ({"unit": 1e-6}, "Give a larger unit="),
        ({"new": ROWS.assign(colour="pink")}, "can score none"),
    ],
)
def test_bad_arguments_are_refused(keywords, message):
    with pytest.raises(CircumflexError, match=message):
        trained("event ~ log(a) + colour", "glm").score_card(**keywords)


def test_the_commands_give_what_the_library_does(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (fit := trained("Surv(days, died) ~ a + colour", "coxph")).save("m.cx")
    ROWS.to_csv("new.csv", index=False)
    card = fit.score_card(2, ROWS, bands={"a": [2, 4]}, unit=0.1)
    command = "score-card m.cx new.csv --time 2 --bands a=2,4 --unit 0.1"
    assert shell(*command.split())[1] == f"{card}\n"
    assert json.loads(shell(*command.split(), "--json")[1])["points"] == card.to_dict()["points"]
    command = "nomogram m.cx --times 1,2 --values a=1,3,5 --output"
    assert shell(*command.split(), "n.svg")[0] == 0
    assert "Risk by 2" in (tmp_path / "n.svg").read_text()
    assert shell(*command.split(), "n.txt")[0] == 2
