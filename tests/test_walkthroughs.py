"""Each script in examples/ runs, and gives the figures that R gives."""

import runpy

import pytest
from matplotlib import pyplot

import circumflex as cx
from tests.support import ROOT, control_for, reference
from tools import walkthroughs


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("script", walkthroughs.SCRIPTS, ids=lambda script: script.stem)
def test_the_manual_shows_the_script_as_it_is(script):
    page = (walkthroughs.PAGES / f"{script.stem}.md").read_text()
    for cell in walkthroughs.cells(script):
        assert cell.code in page and cell.prose in page, "Run: make manual"


def test_first_classifier(run):
    names = run("first_classifier")
    assert names["flowers"].evaluate(names["unknown"])["Accuracy"] > 0.9
    assert names["errors"]["diamonds"]["in sample"] == pytest.approx(1129.843, abs=5e-4)
    assert names["errors"]["boston"]["in sample"] == pytest.approx(4.679191, abs=5e-7)
    assert names["tree"].evaluate(names["sonar"]).confusion_matrix.table.values.tolist() == [
        [95, 10],
        [16, 87],
    ]
    assert "'hp' is missing in 10 rows" in str(names["refusal"])
    assert names["comparison"].best.method == "ranger" and not names["comparison"].failures
    assert len(pyplot.get_fignums()) == 6


def test_spam_wages_juice(run):
    names = run("spam_wages_juice")
    assert len(names["spam_training"]) == 3451 and names["spam_filter"].positive == "spam"
    assert "function of the outcome: 'logwage'" in str(names["leaky"])
    assert names["curves"].predict_members().shape[1] == 10
    assert names["bagged_fda"].performance["Accuracy"] > 0.9 and not names["bags"].failures
    assert cx.var_imp(names["mars"]).importance.index[0] == "LoyalCH"
    assert names["mars"].evaluate(names["testing"]).positive == "MM"


def test_preparing_predictors(run):
    names = run("preparing_predictors")
    assert names["slices"][0].test.tolist() == list(range(20, 30))
    assert names["components"].transform(names["markers"]).shape[1] == 9
    assert len(names["with_and_without"].fits["pca"].final_model.coefficients) == 1 + 7
    assert names["filled"].notna().all(axis=None)
    assert names["geyser"].evaluate(names["testing"])["RMSE"] == pytest.approx(0.5, abs=0.05)


def test_boundaries_and_metrics(run):
    names = run("boundaries_and_metrics")
    aliased = reference()["find_linear_combos"]["remove"]
    assert names["redundant"].remove == aliased == names["everything"].final_model.aliased
    assert all(name in str(names["everything"]) for name in aliased)
    assert len(names["classifiers"].fits) == 4
    assert "Too small for QDA: the class '6'" in names["glass"].failures["qda"]
    for fit in (names["nearest"], names["safest"]):
        assert fit.performance[fit.metric] == fit.results[fit.metric].min()


def test_risk_and_overfitting(run, tmp_path):
    names = run("risk_and_overfitting")
    assert min(names["risks"].values()) > 0.25
    assert [curve.auc for curve in names["curves"].values()] == pytest.approx(
        [0.5, 0.76, 0.96], abs=0.05
    )
    for method in ("locpoly", "ksmooth"):
        assert names["smoothed"][method, 0.5]["RMSE"] < 0.25 < names["smoothed"][method, 3]["RMSE"]
    assert int(names["smoothed"]["ksmooth", 0.01].notes[0].split()[0]) > 150
    sweeps = names["sweeps"]
    assert sweeps["50-fold, one core"].results.equals(sweeps["50-fold, all cores"].results)
    assert (tmp_path / "explorer.html").exists()


def test_time_to_recurrence(run):
    names = run("time_to_recurrence")
    assert names["cox"].coefficient_table(exponentiate=True).loc["hormon", "estimate"] < 1
    assert names["scores"]["Concordance"] > 0.62 and not names["comparison"].failures
    assert len(pyplot.get_fignums()) == 7


@pytest.mark.parametrize(
    ("name", "k"), [("published_regions_knn", 31), ("published_regions_knn_roc", 113)]
)
def test_the_published_choices_of_k_score_near_the_best(name, k):
    case = next(case for case in reference("train_cases") if case["name"] == name)
    fit = cx.train("Y ~ .", cx.load_dataset("regions"), "knn", tune_grid=case["grid"],
                   metric=case["metric"], control=control_for(case))  # fmt: skip
    scores = fit.results.set_index("k")[case["metric"]]
    assert scores.max() - scores[k] <= case["tolerance"]


def test_risk_model(run, tmp_path):
    names = run("risk_model")
    low, high = names["validation"].intervals["ROC"]
    assert low < names["risk"].performance["ROC"] < high
    assert cx.calibration(names["risk"], names["second"]).observed_over_expected < 0.7
    assert names["found"].observed_over_expected == pytest.approx(1, abs=0.15)
    assert (tmp_path / "validation.html").exists()


def test_prices(run):
    names = run("prices")
    means = names["known"].groupby("clarity", observed=True)["price"].mean()
    effects = names["clarity"].curve.set_index("value")["prediction"]
    assert means["IF"] < means["SI2"] and effects["IF"] > effects["SI2"]
    assert names["moved"].index[names["moved"]["drifted"]].tolist() == ["carat"]
    assert names["again"].facts.n_rows == 4000


def test_putting_to_work(run, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = run("putting_to_work")
    chances = names["fit"].predict_proba(names["current"])["yes"]
    assert names["scores"]["probability_yes"].tolist() == pytest.approx(chances.tolist())
    assert names["answer"]["predictions"][0]["probability_yes"] == pytest.approx(chances[0])
    assert [problem["row"] for problem in names["answer"]["problems"]] == [1]
    at_risk = chances * names["current"]["bill"]
    assert names["calls"].index.tolist() == at_risk.nlargest(25).index.tolist()


def test_forecasting_sales(run):
    names = run("forecasting_sales")
    both = names["forecast"].merge(names["coming"])
    assert len(both) == 30 and both["sales"].between(both["lower"], both["upper"]).mean() > 0.7
    assert (both["predicted"] / both["sales"] - 1).abs().mean() < 0.1
