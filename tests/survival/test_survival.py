"""A time to an event, through every workflow."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from typer.testing import CliRunner

import circumflex as cx
from circumflex.cli.app import app
from circumflex.core.model import Prediction
from circumflex.learners.linear.hazards import BaselineHazard
from circumflex.metrics.metric import named_metric, score_all, score_reweighted
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.kaplan_meier import RiskSets, confidence_band, step_widths
from circumflex.outcomes.survival import Survival
from tests.support import cv, reference

FORMULA = "Surv(time, status) ~ a + b"
FEW_TREES = {"ranger": {"n_trees": 40}}


def simulated(n_rows=200, seed=0, effect=1.0):
    """The hazard is exp(effect * a), so the chance of no event is exp(-time * that)."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    onset, ended = rng.exponential(np.exp(-effect * table["a"])), rng.uniform(0.1, 3, n_rows)
    return table.assign(time=np.minimum(onset, ended), status=(onset <= ended).astype(int))


TABLE = simulated()


def fitted(table=TABLE, method="coxph", formula=FORMULA, control="none", **keywords):
    keywords = {"params": FEW_TREES.get(method), "tune_length": 1} | keywords
    return cx.train(formula, table, method, control=control, **keywords)


@pytest.fixture(scope="module")
def cox():
    return fitted(control=cv(4), eval_times=[0.5, 1])


@pytest.mark.parametrize(
    ("status", "positive"),
    [
        (TABLE["status"] == 1, None),
        (TABLE["status"] + 1, None),
        (1 - TABLE["status"], 0),
        (TABLE["status"].map({1: "Dead", 0: "Alive"}), None),
        (TABLE["status"].map({1: "left", 0: "stayed"}).astype("category"), "left"),
    ],
)
def test_every_coding_of_the_event_gives_one_model(cox, status, positive):
    table = TABLE.assign(status=status)
    fit = fitted(table, positive=positive)
    for each in (fit, fit.refit(table)):
        assert_allclose(each.predict(TABLE), cox.predict(TABLE))
    assert fit.evaluate(table)["Concordance"] == cox.evaluate(TABLE)["Concordance"]


def test_every_way_to_give_the_outcome_gives_one_model(cox):
    x, y = TABLE[["a", "b"]], TABLE[["time", "status"]]
    records = np.rec.fromarrays([y["status"] == 1, y["time"]], names="status,time")
    for outcome in (y, y.to_numpy(), records):
        fit = cx.train(x, outcome, "coxph", control="none")
        assert_allclose(fit.predict(x), cox.predict(x))
        assert fit.evaluate(x, outcome)["c_index"] == cox.evaluate(TABLE)["Concordance"]
    start = pd.Timestamp("2020-01-01")
    table = TABLE.assign(start=start, end=start + pd.to_timedelta(TABLE["time"], "D"))
    table["span"] = table["end"] - start
    for left in ("Surv(event=status == 1, time=time)", "Surv(end - start, status)",
                 "Surv(span, status)"):  # fmt: skip
        assert_allclose(fitted(table, formula=f"{left} ~ a + b").predict(x), cox.predict(x), 1e-6)


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ({"time": TABLE["time"] - 0.1}, {}, "'time' is negative in"),
        ({"time": pd.Timestamp("2020-01-01")}, {}, "holds dates"),
        ({"status": 0}, {}, "has no events"),
        ({"status": np.arange(200) % 3}, {}, r"competing kinds.*positive=.*status != 0"),
        ({"status": ["x", "y"] * 100}, {}, "positive='y'"),
        ({}, {"formula": "Surv(status, time) ~ a"}, "time first"),
        ({}, {"formula": "Surv(time, time, status) ~ a"}, "is not after the start"),
        ({}, {"formula": "Surv(time) ~ a"}, "takes two columns"),
        ({}, {"formula": "time ~ a"}, "'coxph' cannot predict a number"),
        ({}, {"formula": "time ~ a", "method": "lm", "eval_times": 1}, "is for survival"),
        ({}, {"method": "lm"}, "These can: .*coxph"),
        ({}, {"task": "regression"}, "Leave out task="),
        ({"old": 1.0}, {"baseline": "old", "control": cv()}, r"train 'coxph' on .* ~ old"),
        ({}, {"metric": "RMSE"}, "Choose from .*Concordance"),
        ({}, {"eval_times": [1, 99]}, "last follow-up"),
        ({}, {"eval_times": 0}, "Nothing can be scored at 0"),
        ({}, {"eval_times": "soon"}, "must be a time"),
        ({"time": TABLE["time"].round(1)}, {"method": "survreg"}, "which is 0 in"),
    ],
)
def test_bad_input_is_refused_with_its_mend(change, keywords, message):
    with pytest.raises(cx.CircumflexError, match=message):
        fitted(TABLE.assign(**change), **keywords)


def test_bad_questions_to_a_model_are_refused(cox):
    recoded = TABLE.assign(status=TABLE["status"] + 1)
    for ask, message in [
        (lambda: cox.predict_survival(TABLE, [1, 99]), "last follow-up"),
        (lambda: cox.evaluate(recoded), "Code it in the same way"),
        (lambda: cox.refit(recoded), "Code it in the same way"),
        (lambda: cx.calibration(cox, time=0.77), r"eval_times=\[0.77\]"),
        (lambda: cx.calibration(cox, simulated(seed=1).query("time < 0.4"), time=1), "ends at"),
        (lambda: fitted(method="lm", formula="a ~ b").predict_survival(TABLE), "Use predict"),
        (lambda: cx.stack([cox, fitted(control=cv(4))]), "times to predict at"),
    ]:
        with pytest.raises(cx.CircumflexError, match=message):
            ask()


def test_folds_share_out_the_events(cox):
    assert np.ptp(cox.predictions.groupby("Resample")["event"].sum()) <= 1


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 30))
def test_scores_under_many_weightings_are_those_of_repeated_rows(seed, n_rows):
    rng = np.random.default_rng(seed)
    y = np.column_stack([rng.integers(1, 9, n_rows), rng.random(n_rows) < 0.6]).astype(float)
    outcome = Survival(horizon=10.0, eval_times=(3.0,), times=tuple(np.arange(1, 21) / 2))
    values, copies = rng.integers(4, size=(2, n_rows)) * 1.0, rng.integers(3, size=(3, n_rows))
    copies[:, 0] += 1
    predictions = PredictedRows(
        outcome, y, Prediction(values, survival=rng.random((2, n_rows, 20)))
    )
    for metric in map(named_metric, ("Concordance", "Brier", "ROC", "IntegratedBrier")):
        repeated = [predictions.take(np.repeat(np.arange(n_rows), each)) for each in copies]
        expected = [score_all([metric], each)[:, 0] for each in repeated]
        assert_allclose(score_reweighted(metric, predictions, copies), expected, atol=1e-12)
    time, event = y[:, :1], y[:, 1:] > 0
    pairs = event & ((time < time.T) | ((time == time.T) & ~event.T))
    if pairs.any():
        agreement = (1 + np.sign(values[:, None, :] - values[:, :, None])) / 2
        concordance = score_all([named_metric("Concordance")], predictions)[:, 0]
        assert_allclose(concordance, agreement[:, pairs].mean(axis=1))


def test_a_mean_time_is_the_area_under_a_curve_of_many_steps():
    rng = np.random.default_rng(0)
    times, hazards = np.sort(rng.uniform(0, 3, 3000)), rng.exponential(1e-3, 3000).cumsum()
    links = np.linspace(-8, 6, 50)
    means = BaselineHazard(times, np.log(hazards)).curves(links[None], Survival(horizon=2.5)).values
    curves = np.exp(-np.exp(links)[:, None] * np.append(0, hazards))
    assert_allclose(means, curves @ step_widths(times, 2.5), atol=2.5e-6)


def test_the_kaplan_meier_band_is_rs():
    cases = reference("survival_cases")
    sets = RiskSets.of(pd.DataFrame(cases["table"])[["time", "status"]].to_numpy(float))
    times = np.array(cases["times"][1:])
    assert_allclose(np.column_stack(confidence_band(sets, times)), np.array(cases["band"])[:, 1:])


@pytest.mark.parametrize("method", ["coxph", "survreg", "glmnet", "ranger"])
def test_on_noise_a_method_scores_as_its_null(method):
    fit = fitted(simulated(600, effect=0), method, control=cv(3), eval_times=0.7)
    # The standard errors of these under no effect are near 0.02 and 0.025.
    assert fit.performance["Concordance"] == pytest.approx(0.5, abs=0.05)
    assert fit.performance["ROC"] == pytest.approx(0.5, abs=0.06)
    assert fit.baseline["Concordance"] == 0.5
    assert fit.performance["IntegratedBrier"] > 0.99 * fit.baseline["IntegratedBrier"]


def test_a_forests_hazards_need_not_be_proportional():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": np.arange(2000) % 2, "b": rng.normal(size=2000)})
    onset, ended = rng.weibull(0.6 + 3 * table["a"]) * (1 + table["a"]), rng.uniform(0, 5, 2000)
    table = table.assign(time=np.minimum(onset, ended), status=onset <= ended)
    fit = fitted(table, "ranger", params={"n_trees": 40, "min_node_size": 200, "mtry": 2})
    times = np.array([0.3, 1.5, 3.0])
    curves = fit.predict_survival(table, times).groupby(table["a"]).mean()
    assert_allclose(curves, np.exp(-np.array([times**0.6, (times / 2) ** 3.6])), atol=0.06)


def test_the_forest_ranks_as_ranger_does():
    case, table = reference("survival_cases")["ranger"], cx.load_dataset("gbsg")
    folds = np.arange(len(table)) % 5
    control = cx.TrainControl(index=[np.flatnonzero(folds != k) for k in range(5)])
    for params, expected in zip(({"mtry": 2}, {"mtry": 6}), case, strict=True):
        fit = cx.train("Surv(rfstime, status) ~ .", table, "ranger", control=control,
                       tune_grid=[params], params={"n_trees": 200})  # fmt: skip
        assert fit.performance["Concordance"] == pytest.approx(expected, abs=0.02)


def test_blends_bags_and_the_target_step_see_through_censoring(cox, tmp_path):
    blind = fitted(formula="Surv(time, status) ~ b", control=cv(4), eval_times=[0.5, 1])
    blend = cx.stack({"cox": cox, "blind": blind})
    assert blend.final_model.weights["cox"] > 0.8
    blend.save(tmp_path / "model")
    weights, new, times = blend.final_model.weights, simulated(5, seed=1), [2.0, 0.123]
    mixed = sum(weights.get(k, 0) * f.predict_survival(new, times)
                for k, f in {"cox": cox, "blind": blind}.items())  # fmt: skip
    assert_allclose(cx.load(tmp_path / "model").predict_survival(new, times), mixed)
    bagged = fitted(method=cx.bag("coxph", 10), params=None)
    assert_allclose(bagged.predict_survival(new, times), cox.predict_survival(new, times), atol=0.1)
    table = TABLE.assign(band=pd.qcut(TABLE["a"], 4, labels=list("pqrs")).astype(str))
    encoded = fitted(table, formula="Surv(time, status) ~ band", preprocess="target")
    assert (np.diff(encoded.predict({"band": list("pqrs")})) < 0).all()
    assert cx.var_imp(blend).importance.idxmax() == "a"


def test_compare_and_auto_use_the_methods_that_suit(tmp_path):
    result = cx.compare(FORMULA, TABLE, control=cv(2), tune_length=1)
    assert set(result.leaderboard.index) == {"glmnet", "ranger", "coxph", "survreg", "null"}
    fit = cx.auto(FORMULA, TABLE, n_candidates=2)
    assert fit.evaluate(simulated(500, seed=1))["Concordance"] > 0.68


def test_the_true_model_is_calibrated_at_a_time_and_has_its_net_benefit():
    fit, new = fitted(simulated(3000), eval_times=[0.5, 1]), simulated(6000, seed=1)
    risks = 1 - np.exp(-1.5 * np.exp(new["a"]))
    curve = cx.calibration(fit, new, time=1.5)
    assert curve.slope == pytest.approx(1, abs=0.15) and "event by 1.5" in str(curve)
    assert curve.prevalence == pytest.approx(risks.mean(), abs=0.02)
    benefit = cx.decision_curve(fit, new, time=1.5, thresholds=0.5).curve["model"].item()
    assert benefit == pytest.approx(np.maximum(2 * risks - 1, 0).mean(), abs=0.04)
    scores = fit.evaluate(new[:300])
    assert scores["Brier"] == pytest.approx((scores["Brier at 0.5"] + scores["Brier at 1"]) / 2)
    assert cx.roc(fit, new[:300], time=1).auc == pytest.approx(scores["ROC at 1"])
    low, high = scores.table.loc["ROC at 1", ["lower", "upper"]]
    assert low < scores["ROC at 1"] < high


def test_explanations_plots_and_the_report_are_of_survival(cox, tmp_path):
    explanation = cox.explain(TABLE[:3])
    assert_allclose(
        explanation.contributions.sum(axis=1) + explanation.base, cox.predict(TABLE[:3])
    )
    assert (np.diff(cx.effect(cox, "a").curve["prediction"]) < 0).all()
    ratios = cox.coefficient_table(exponentiate=True)
    assert ratios.loc["a", "lower"] < np.e < ratios.loc["a", "upper"]
    low, _, high = (line.get_ydata()[-1] for line in cx.kaplan_meier_plot(cox).lines)
    assert low > high
    line = cx.survival_plot(cox, TABLE[:1]).lines[0]
    assert_allclose(line.get_ydata(), cox.predict_survival(TABLE[:1], line.get_xdata()).iloc[0])
    cox.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Survival by predicted risk" in page and "not drawn" not in page


def test_the_command_line_trains_and_writes_survival(tmp_path):
    data, model, output = (str(tmp_path / name) for name in ("rows.csv", "model", "out.csv"))
    TABLE.to_csv(data, index=False)
    train = ["train", data, "--formula", FORMULA, "--method", "coxph", "--resampling", "none"]
    for arguments in (
        [*train, "--holdout", "0.25", "--eval-times", "0.5,1", "--save", model],
        ["predict", model, data, "--output", output],
    ):
        assert CliRunner().invoke(app, arguments).exit_code == 0
    written = pd.read_csv(output)
    assert list(written) == ["predicted", "survival_0.5", "survival_1"]
    assert_allclose(written.iloc[:, 1:], cx.load(model).predict_survival(TABLE))


def dropping_out(n_rows, dependence, seed):
    """Exponential times with a known hazard, and drop-out that follows the same predictor."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    event = rng.exponential(1 / (0.08 * np.exp(0.8 * x)))
    left = np.minimum(rng.exponential(10 / np.exp(dependence * x)), rng.uniform(4, 12, n_rows))
    table = pd.DataFrame({"x": x, "time": np.minimum(event, left), "status": event <= left})
    return table, event <= 5


@pytest.mark.parametrize("dependence", [0.8, -0.8])
def test_calibration_and_net_benefit_hold_when_drop_out_depends_on_risk(dependence):
    fit = cx.train("Surv(time, status) ~ x", dropping_out(5000, 0, 0)[0], "coxph", control="none")
    new, happened = dropping_out(30_000, dependence, 1)
    uncensored = {"score": 1 - fit.predict_survival(new, 5)[5], "observed": happened}
    ours, truth = cx.calibration(fit, new, time=5), cx.calibration(**uncensored)
    assert ours.slope == pytest.approx(0.8 / fit.coefficient_table()["estimate"].item(), abs=0.04)
    assert ours.observed_over_expected == pytest.approx(truth.observed_over_expected, abs=0.015)
    cuts = [0.1, 0.3, 0.5]
    ours = cx.decision_curve(fit, new, time=5, thresholds=cuts)
    assert_allclose(ours.curve, cx.decision_curve(**uncensored, thresholds=cuts).curve, atol=0.008)


@pytest.mark.parametrize("side", [1, -1])
def test_risks_that_nobody_was_followed_at_borrow_from_their_neighbours(side):
    table = dropping_out(300, 0, 0)[0]
    fit = cx.train("Surv(time, status) ~ x", dropping_out(300, 0, 1)[0], "coxph", control="none")
    table.loc[side * table["x"] > 1, ["time", "status"]] = 1.0, False
    rows = cx.calibration(fit, table, time=5).rows
    assert rows.weights.sum() == pytest.approx(len(table))


@pytest.mark.parametrize(
    ("shape", "density"), [((40, 100), 0.3), ((60, 90), 0.02), ((200, 120), 0.04)]
)
@pytest.mark.parametrize("few_cells", [0, 10**7])
def test_a_sparse_cox_path_is_the_dense_one(shape, density, few_cells, monkeypatch):
    monkeypatch.setattr("circumflex.learners.linear.elastic_net_path._FEW_CELLS", few_cells)
    x = sparse.random_array(shape, density=density, format="csr", rng=0)
    y, params = dropping_out(shape[0], 0, 0)[0][["time", "status"]], {"alpha": 0.5, "penalty": 0.1}
    thin, full = (cx.train(m, y, "glmnet", params=params, control="none") for m in (x, x.toarray()))
    assert full.final_model.coefficients.any() and not thin.notes
    assert_allclose(thin.final_model.coefficients, full.final_model.coefficients, atol=1e-3)
