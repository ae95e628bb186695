"""What R answers for everything but train()."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.dataset import Dataset
from circumflex.methods.registry import get_method
from tests.support import control_for, dataset, r_table, reference

R, MORE = reference(), reference("more_function_cases")


def fitted(formula, table, method, **more):
    table = r_table(table) if isinstance(table, str) else table
    return cx.train(formula, table, method, control="none", **more)


def assert_same(ours, theirs, rtol=1e-8):
    theirs = pd.Series(theirs, dtype=float)
    assert_allclose(ours[theirs.index].astype(float), theirs, rtol, atol=1e-9)


@pytest.mark.parametrize("case", R["confusion_matrix"])
def test_confusion_matrix(case):
    counts, levels = np.array(case["rows_predicted_columns_observed"]), case["levels"]
    predicted, observed = (
        pd.Categorical.from_codes(codes.ravel().repeat(counts.ravel()), levels)
        for codes in np.indices(counts.shape)
    )
    matrix = cx.confusion_matrix(predicted=predicted, observed=observed, positive=case["positive"])
    assert (matrix.table.to_numpy() == counts).all()
    assert_same(matrix.overall, case["overall"])
    if len(levels) == 2:
        assert_same(matrix.by_class, case["by_class"])
    else:
        for level, theirs in zip(levels, case["by_class"], strict=True):
            assert_same(
                matrix.by_class.loc[level], {k: v for k, v in theirs.items() if k != "_row"}
            )


def test_roc_and_delong():
    sonar = r_table("sonar")
    for name, theirs in R["roc"]["delong_low_auc_high"].items():
        curve = cx.roc(score=sonar[name], observed=sonar["Class"], positive="M")
        assert_allclose([curve.ci[0], curve.auc, curve.ci[1]], theirs)
        assert cx.col_auc(sonar, "Class")[name] == pytest.approx(theirs[1])
    test = cx.roc_test(score=sonar["V11"], other_score=sonar["V12"], observed=sonar["Class"])
    assert test.p_value == pytest.approx(R["roc"]["paired_delong_p_V11_V12"])


def test_near_zero_var():
    theirs = pd.DataFrame(R["near_zero_var"]["table"]).set_index("column").rename_axis(None)
    pd.testing.assert_frame_equal(cx.near_zero_var(r_table("wage"), save_metrics=True), theirs)


def test_find_correlation():
    case, table = R["find_correlation"], r_table("sonar").drop(columns="Class")
    assert cx.find_correlation(table.corr(), case["cutoff"]) == case["remove"]
    assert cx.find_correlation(table, case["cutoff"]) == case["remove"]


def test_find_linear_combos():
    case = R["find_linear_combos"]
    found = cx.find_linear_combos(cx.model_matrix(case["formula"], r_table("oj")))
    assert found.remove == case["remove"]
    assert found.linear_combos == case["combos"]


@pytest.mark.parametrize("case", R["preprocess"]["cases"], ids=lambda case: case["steps"][0])
def test_preprocess(case):
    table = r_table("boston").drop(columns="medv")
    ours = cx.Preprocess(case["steps"]).fit(table[:400]).transform(table[400:403])
    theirs = pd.DataFrame(case["applied"])
    assert list(ours) == list(theirs)
    if case["steps"] == ["pca"]:
        ours *= np.sign(ours.iloc[0]) * np.sign(theirs.iloc[0])
    # R finds these two steps' powers with optimize(), to within about 1e-4.
    searched = case["steps"][0] in ("YeoJohnson", "expoTrans")
    assert_allclose(ours, theirs, rtol=1e-3 if searched else 1e-7, atol=1e-9)


@pytest.mark.parametrize(("share", "n_components"), R["pca_components"]["by_threshold"].items())
def test_pca_components(share, n_components):
    table = r_table("alzheimer")[R["pca_components"]["columns"]]
    assert cx.Preprocess("pca", thresh=float(share)).fit_transform(table).shape[1] == n_components


def test_time_slices():
    case = R["time_slices"]
    slices = cx.create_time_slices(range(40), 20, horizon=10, skip=case["skip"])
    assert [split.train.tolist() for split in slices] == case["train"]
    assert [split.test.tolist() for split in slices] == case["test"]


@pytest.mark.parametrize(("name", "size"), R["partition_sizes"].items())
def test_partition_sizes(name, size):
    data, p = name.split("_")
    y = r_table(data)[cx.list_datasets().loc[data, "outcome"]]
    assert len(cx.create_data_partition(y, p=float(p), seed=1)[0].train) == size


@pytest.mark.parametrize("case", R["rpart"], ids=lambda case: case["data"])
def test_rpart(case):
    table = r_table(case["data"])
    fit = fitted(case["formula"], table, "rpart", params={"cp": 0.01})
    tree = fit.final_model
    assert_allclose(tree.cp_table, pd.DataFrame(case["cp_table"]), rtol=1e-7)
    assert_same(tree.variable_importance, case["importance"], rtol=1e-7)
    nodes = re.compile(r"^ *(\d+)\) (\w[\w.]*)", re.MULTILINE)
    assert nodes.findall(str(tree)) == nodes.findall("\n".join(case["printed"]))
    if fit.classes:
        assert fit.evaluate(table).confusion_matrix.table.to_numpy().tolist() == case["in_sample"]


def assert_coefficient_table(model, case):
    theirs = pd.DataFrame(case["coefficients"]).set_index("term")
    assert list(model.coefficient_table) == list(theirs)
    assert_allclose(model.coefficient_table.loc[theirs.index], theirs, rtol=1e-5)


def test_lm_summary():
    case = R["lm_summary"]
    fit = fitted(case["formula"], "faithful", "lm")
    model, new = fit.final_model, pd.DataFrame({"waiting": [30, 60]})
    assert_coefficient_table(model, case)
    assert_allclose([model.sigma, model.r_squared], [case["sigma"], case["r_squared"]])
    assert_allclose(model.f_statistic, case["f"])
    ours = pd.concat([fit.predict(new), fit.predict_interval(new, 0.95, kind="t")], axis=1)
    assert_allclose(ours, case["prediction_interval_at_30_60"])


def test_glm_summary():
    case = R["glm_summary"]
    model = fitted(case["formula"], "oj", "glm", positive=case["modelled_class"]).final_model
    assert_coefficient_table(model, case)
    assert_allclose([model.deviance, model.aic], [case["deviance"], case["aic"]])
    assert "log-odds of 'MM'" in str(model)


def test_spline():
    case = R["spline"]
    predicted = fitted(case["formula"], "wage", "lm").predict({"age": case["age"]})
    assert_allclose(predicted, case["predicted"])


@pytest.mark.parametrize(
    ("name", "method", "params", "rtol"),
    [
        ("loess_span_0.5_direct", "loess", {"span": 0.5}, 1e-8),
        # R bins the rows on a grid of 401 points, and interpolates.
        ("locpoly_bandwidth_15_binned", "locpoly", {"bandwidth": 15}, 1e-4),
        ("ksmooth_box_bandwidth_30", "ksmooth", {"bandwidth": 30}, 1e-8),
        ("ksmooth_normal_bandwidth_30", "ksmooth", {"bandwidth": 30, "kernel": "normal"}, 1e-8),
    ],
)
def test_smoothers(name, method, params, rtol):
    case = R["smoothers"]
    fit = fitted(case["formula"], "ozone", method, params=params)
    assert_allclose(fit.predict({"ozone": case["at"]}), case[name], rtol)


@pytest.mark.parametrize("case", MORE["loess"]["fits"])
def test_loess_with_two_predictors(case):
    params = {"span": case["span"], "degree": case["degree"]}
    fit = fitted("ozone ~ wind + temperature", "ozone", "loess", params=params)
    assert_allclose(fit.predict(MORE["loess"]["at"]), case["predicted"], rtol=1e-7)


def test_poisson_elastic_net():
    case = MORE["glmnet_poisson"]
    params = {"family": "poisson", "alpha": case["alpha"], "penalty": case["penalty"]}
    model = fitted(case["formula"], "churn", "glmnet", params=params).final_model
    assert_allclose(model.coefficients, case["coefficients"], rtol=1e-4)
    assert_allclose(model.coefficient_path.loc[case["penalty"]], model.coefficients)
    assert not model.coefficient_path.iloc[0, 1:].abs().gt(1e-9).any()


def test_ctree_splits_on_categories():
    case = MORE["ctree_categories"]
    fit = fitted(case["formula"], r_table("wage")[: case["rows"]], "ctree")
    assert_allclose(fit.predict(), case["predicted"])


def test_naive_bayes_keeps_categories():
    formula = "churn ~ total_day_minutes + international_plan + area_code"
    fit = fitted(formula, "churn", "nb", params={"laplace": 1})
    assert_allclose(fit.predict_proba()["yes"][:8], MORE["naive_bayes_categories"])


@pytest.mark.parametrize("length", ["3", "5"])
@pytest.mark.parametrize("name", R["default_grids"]["by_tune_length"]["3"])
def test_default_grids(name, length):
    sonar: Dataset = dataset("sonar", "Class")
    theirs = pd.DataFrame(R["default_grids"]["by_tune_length"][length][name])
    ours = pd.DataFrame(get_method(name).default_grid(sonar, int(length), {}))[list(theirs)]
    ours, theirs = (grid.sort_values(list(theirs), ignore_index=True) for grid in (ours, theirs))
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-7)


def test_resamples():
    case = R["resamples"]
    fits = {
        name: cx.train(
            case["formula"], r_table("sonar"), name, control=control_for(case), params=params
        )
        for name, params in {"lda": {}, "qda": {}, "knn": {"k": case["knn_k"]}}.items()
    }
    gathered, theirs = cx.resamples(fits), pd.DataFrame(case["values"])
    assert list(gathered.values) == list(theirs)
    assert_allclose(gathered.values.iloc[:, 1:], theirs.iloc[:, 1:], atol=1e-9)
    paired = gathered.diff(test="paired", adjust="none")
    assert_allclose(paired["p_value"], list(case["paired_t_unadjusted_p"].values()))


def test_var_imp():
    ours = cx.var_imp(fitted("medv ~ .", "boston", "lm")).importance
    # caret also moves the weakest predictor to 0.
    assert_same(100 * (ours - ours.min()) / (100 - ours.min()), R["var_imp"]["lm_boston"])
    ours = cx.filter_var_imp(r_table("sonar"), "Class")
    assert_allclose(ours[:5], R["var_imp"]["filter_auc_sonar_first_5"])
