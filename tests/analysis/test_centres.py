"""Calibration by centre, and where the risks lie."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import circumflex as cx
from circumflex.metrics.calibration import spread_of_risks
from circumflex.metrics.inference import Estimate
from circumflex.metrics.meta_analysis import random_effects
from tests.support import cv, reference

TABLE = pd.DataFrame(reference("calibration_cases")["table"])
RATIO = "observed over expected"
FORMULAS = ["status ~ x + v", "Surv(time, status) ~ x + v"]


def fitted(formula, table=TABLE, control="none", **keywords):
    method, more = ("coxph", {"eval_times": [5]}) if "Surv" in formula else ("glm", {})
    return cx.train(formula, table, method, control=control, **more, **keywords)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=12), st.floats(0.1, 2))
def test_equally_precise_estimates_are_pooled_by_their_mean_and_variance(values, error):
    pooled = random_effects([Estimate(value, error, math.inf) for value in values])
    variance = np.var(values, ddof=1)
    assert pooled.mean.value == pytest.approx(np.mean(values), abs=1e-9)
    wald = (
        max(variance, error**2) * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, len(values) - 1)) ** 2
    )
    assert pooled.mean.error**2 == pytest.approx(max(variance, wald) / len(values), abs=1e-9)
    assert pooled.tau**2 == pytest.approx(max(variance - error**2, 0), abs=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_centre_is_validated_as_if_alone(formula):
    fit = fitted(formula, TABLE[:150], groups="centre")
    new = TABLE[150:].assign(status=TABLE["status"].mask(TABLE.index % 9 == 0))
    with pytest.warns(cx.CircumflexWarning, match="no outcome"):
        found = cx.calibration(fit, new, by="centre")
    own = new.query("centre == 'e'").dropna()
    alone = cx.calibration(fit, own, groups=np.arange(len(own))).statistics
    ours = found.table.xs("e", level="centre")
    assert_allclose(ours["estimate"][[RATIO, "slope"]], alone["estimate"][[RATIO, "slope"]])
    assert ours["pooled"].all() and found.centres.loc["e", "rows"] == len(own)
    ranking = "Concordance" if "Surv" in formula else "ROC"
    assert ours["estimate"].iloc[-1] == pytest.approx(fit.evaluate(own)[ranking])


@pytest.mark.parametrize("formula", FORMULAS)
def test_held_out_centres_give_internal_external_validation(formula, tmp_path):
    fit = fitted(formula, control="LOOCV", groups="centre")
    fit.save(tmp_path / "model", slim=False)
    found = cx.calibration(cx.load(tmp_path / "model"), by="centre")
    others = fitted(formula, TABLE.query("centre != 'c'"))
    alone = cx.calibration(others, TABLE.query("centre == 'c'")).statistics
    alone = alone.loc[[f"{RATIO}, by one curve" if "Surv" in formula else RATIO, "slope"]]
    ours = found.table.xs("c", level="centre").loc[[RATIO, "slope"], alone.columns]
    assert_allclose(ours, alone, atol=1e-4)
    assert "internal-external" in str(found)
    fit.save(tmp_path / "slim")
    assert cx.load(tmp_path / "slim")._record.groups is None


def test_centres_that_were_not_held_out_whole_are_said_to_be_so():
    fit = fitted(FORMULAS[0], control=cv(3))
    with pytest.raises(cx.CircumflexError, match=r"by=data\['centre'\]"):
        cx.calibration(fit, by="centre")
    assert "saw others of the same" in cx.calibration(fit, by=TABLE["centre"]).notes[0]
    fit = fitted("status ~ x + centre", control=cv(3))
    sizes = cx.calibration(fit, by="centre").centres["rows"]
    assert sizes.to_dict() == TABLE["centre"].value_counts().to_dict()


@pytest.mark.parametrize("observed", ["status", ["time", "status"]])
def test_sparse_centres_are_shown_and_accounted_for(observed):
    table = TABLE.assign(centre=TABLE["centre"].mask(TABLE.index < 2, "tiny"))
    table.loc[table["centre"] == "a", ["time", "status"]] = 9, 0
    table.loc[table["centre"] == "b", ["time", "status"]] = 1, 0
    time = None if observed == "status" else 5
    found = cx.calibration(
        score=table["risk"], observed=table[observed], by=table["centre"], time=time
    )
    ratios, risks = found.table.loc[RATIO], table.query("centre == 'a'")["risk"]
    # No event in n trials leaves a rate of up to 1 - 0.025 ** (1 / n).
    most = (1 - 0.025 ** (1 / len(risks))) / risks.mean()
    assert ratios.loc["a"].tolist() == [0, 0, pytest.approx(most), True]
    assert not ratios.loc["tiny", "pooled"] and not found.table.loc[("slope", "a"), "pooled"]
    assert found.statistics.loc[RATIO, "centres"] == (6 if time is None else 5)
    notes = " ".join(found.notes)
    assert "5 rows: 'tiny'" in notes and "5 events: 'a'" in notes
    assert ("ends before that time: 'b'" in notes) == bool(time)
    assert [label.get_text() for label in found.plot("slope").get_yticklabels()][-3] == "tiny"


def test_numbered_centres_stay_apart_and_one_alone_is_not_pooled():
    given = {"score": TABLE["risk"], "observed": TABLE["status"]}
    assert list(cx.calibration(**given, by=TABLE["family"] % 30).centres.index) == list(range(30))
    assert len(cx.calibration(**given, by=TABLE["x"]).centres) == 4
    alone = cx.calibration(**given, by=np.ones(len(TABLE)))
    assert alone.statistics["estimate"].isna().all() and "NA" in str(alone)
    assert len(alone.plot().axes) == 3


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_command_line_and_the_report_pool_centres(formula, shell, tmp_path):
    fit, new = fitted(formula, TABLE[:150]), TABLE[150:].copy()
    new.loc[new.index[:2], "centre"] = "Hermitage"
    model, data, page = (tmp_path / name for name in ("model", "new.csv", "page.html"))
    fit.save(model)
    new.to_csv(data, index=False)
    options = ["--by", "centre", "--calibration", "--json", "--report", page]
    status, output, _ = shell("evaluate", model, data, *options)
    expected = cx.calibration(fit, new, by="centre").to_dict()
    assert not status and json.loads(output)["calibration_by"] == expected
    text = page.read_text()
    assert "Calibration by centre" in text and "Slope in each" in text
    assert "Hermitage" not in text and "Not drawn" not in text


@given(st.lists(st.floats(0, 1), min_size=10, max_size=80))
def test_no_bar_of_the_risks_is_of_a_few_rows(risks):
    bars = spread_of_risks(np.array(risks), np.linspace(0, 1, 21))
    assert bars["rows"].min() >= 5 and bars["rows"].sum() == len(risks)
    assert (bars["from"].to_numpy()[1:] >= bars["to"].to_numpy()[:-1]).all()
    assert bars["to"].max() <= np.sort(risks)[-5] + 0.05 + 1e-12


def test_the_calibration_plot_shows_where_the_risks_lie():
    risks = np.repeat([0.3, 0.7], [300, 100])
    events = np.random.default_rng(0).uniform(size=400) < risks
    bars = cx.calibration(score=risks, observed=events).plot().patches
    assert_allclose([bar.get_center()[0] for bar in bars], [0.3, 0.7], atol=0.01)
    assert bars[0].get_height() == pytest.approx(3 * bars[1].get_height())


def test_two_centres_that_agree_are_no_surer_than_their_rows_make_them():
    rows = TABLE.query("centre == 'a'")
    twice = pd.concat([rows, rows.assign(centre="b")])
    found = cx.calibration(score=twice["risk"], observed=twice["status"], by=twice["centre"])
    one, pooled = found.table.loc["slope", "a"], found.statistics.loc["slope"]
    width = (one["upper"] - one["lower"]) / np.sqrt(2)
    assert pooled["upper"] - pooled["lower"] == pytest.approx(width)
