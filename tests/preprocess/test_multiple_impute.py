"""Multiple imputation: the completed tables, the pooled model, and new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import circumflex as cx
from benchmarks import imputation
from circumflex.core.model import FitOptions
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.preprocess.multiple import MultipleImpute
from circumflex.results.trained import record_of
from tests.export.engines import assert_exports
from tests.export.equations import assert_equation_predicts
from tests.support import dataset, reloaded

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

FEW = MultipleImpute(n_imputations=3, iterations=2)
TERMS = "x + z + null + colour"


def cohort(n_rows=200, seed=0):
    rows = imputation.blanked(imputation.cohort(n_rows, seed), ["z"], seed)
    rng = np.random.default_rng(seed)
    return rows.assign(
        count=rng.negative_binomial(2, 2 / (2 + np.exp(rows["z"]))),
        grade=pd.qcut(rows["amount"], 3, labels=["low", "middle", "high"]),
        status=rows["died"] * rng.integers(1, 3, n_rows),
        weight=rng.uniform(0.5, 2, n_rows),
    )


ROWS, NEW = cohort(), cohort(40, seed=1)


def trained(formula, method, rows=ROWS, **keywords):
    return cx.train(formula, rows, method, **{"preprocess": FEW, "control": "none"} | keywords)


def tables_of(fit):
    experiment = record_of(fit).history.experiment
    return experiment.cache.prepared(-1, experiment.pipeline)[0].tables


def fits_to_tables(fit):
    pipeline = record_of(fit).history.pipeline.with_params(fit.best_tune)
    return [pipeline.inner.fit(t, pipeline.method_params, FitOptions()) for t in tables_of(fit)]


def test_intervals_cover_and_a_null_predictor_is_seldom_significant():
    """Within three standard errors of 60 tables. benchmarks/imputation.py has 400."""
    found = imputation.coverage("lm", 60, n_imputations=5, iterations=4)
    margin = 3 * np.sqrt(0.05 * 0.95 / 60)
    assert found[["x", "z", "colourred"]].min() > 0.95 - margin and found["null"] < 0.05 + margin
    assert found["slope"] == pytest.approx(imputation.SLOPE, abs=0.04)


def test_noise_scores_as_noise():
    scores = imputation.noise(20, n_imputations=2, iterations=2)
    assert abs(scores.mean() - 0.5) < 3 * scores.std(ddof=1) / np.sqrt(len(scores))


def test_a_held_out_rows_outcome_has_no_say_in_its_prediction():
    control = cx.TrainControl(index=[np.arange(150)])
    changed = ROWS.assign(amount=ROWS["amount"].where(ROWS.index < 150, -ROWS["amount"]))
    fits = [trained(f"amount ~ {TERMS}", "lm", rows, control=control) for rows in (ROWS, changed)]
    assert_array_equal(*(fit.predictions["predicted"] for fit in fits))


def test_incomplete_new_rows_are_about_calibrated():
    found = imputation.calibration(n_imputations=3, iterations=4)
    assert_allclose(found["O/E"], 1, atol=0.1)
    assert_allclose(found["slope"], 1, atol=0.2)


def pooling_cases():
    kinds = {"two classes": "sick", "many classes": "grade", "ordered classes": "grade"}
    kinds |= {"regression": "count", "survival": "Surv(time, died)"}
    modules = ("circumflex.methods.linear", "circumflex.methods.penalised")
    names = [name for name in BUILT_IN if type(get_method(name)).__module__ in modules]
    cases = [(n, kinds[k]) for n in [*names, "rpart"] for k in get_method(n).tasks if k in kinds]
    return [*cases, ("coxph", "Surv(time, status)"), ("fineGray", "Surv(time, status)")]


@pytest.mark.parametrize(("name", "left"), pooling_cases())
def test_a_resample_predicts_as_the_final_fit_does(name, left):
    keywords = {"positive": 1} if "status" in left else {}
    keywords |= {"task": "regression"} if left == "count" else {}
    fit = trained(f"{left} ~ {TERMS}", name, **keywords)
    tables, pipeline = tables_of(fit), record_of(fit).history.pipeline
    params, test = pipeline.with_params(fit.best_tune).method_params, tables[0].without_outcome()
    quick = pipeline.inner.predict_pooled(tables, test, [params], FitOptions())[0]
    final = record_of(fit).predictor.model.predict_dataset(test)
    assert_allclose(test.outcome.as_numbers(quick), test.outcome.as_numbers(final), atol=2e-4)
    assert "nan" not in str(fit.final_model).lower()


def test_a_selection_is_one_for_all_tables_and_scores_what_it_ships():
    control = cx.TrainControl(index=[np.arange(150)])
    fit = cx.rfe(f"amount ~ {TERMS}", ROWS, "lm", sizes=[1, 2], preprocess=FEW, control=control)
    experiment, held_out = record_of(fit).history.experiment, ROWS[150:]
    for size, score in zip(fit.results["size"], fit.results["RMSE"], strict=True):
        predictor = experiment.fit({"size": size}, 0)
        assert len(predictor.model.selected) == size and predictor.model.model.n_tables_ == 3
        errors = predictor.predict(experiment.data.take(held_out.index)).array("values")
        assert score == pytest.approx(np.sqrt(np.mean((errors - held_out["amount"]) ** 2)))


def test_coefficients_are_the_means_and_are_what_predicts():
    fit = trained("sick ~ rcs(x, 3) * z + colour", "glm", preprocess=[FEW, "center", "scale"])
    own = np.mean([each.coefficients for each in fits_to_tables(fit)], axis=0)
    assert_allclose(fit.final_model.coefficients, own)
    design = record_of(fit).predictor.transform(record_of(fit).history.data).x
    assert_allclose(logit(fit.predict_proba(ROWS)[1]), own[0] + design @ own[1:], atol=1e-9)
    printed = str(fit.final_model)
    assert "Rubin" in printed and "fmi" in printed and "AIC" not in printed
    assert np.isnan([fit.final_model.aic, fit.final_model.deviance]).all()


@pytest.mark.parametrize("keywords", [{}, {"weights": "weight"}, {"groups": "count"}])
def test_a_contrast_is_pooled_as_an_estimate_of_its_own(keywords):
    fit, weights = trained(f"sick ~ {TERMS}", "glm", **keywords), np.array([[0, 2, -1, 0, 1, 0.0]])
    for counts in (lambda model: model, lambda model: model.as_counts()):
        each = [counts(m).equations()[0].combined(weights).table() for m in fits_to_tables(fit)]
        each, pooled = pd.concat(each), counts(fit.final_model).equations()[0].combined(weights)
        variance = (each["error"] ** 2).mean() + (1 + 1 / 3) * each["estimate"].var()
        found = pooled.table().iloc[0]
        assert_allclose(found[["estimate", "error"]], [each["estimate"].mean(), variance**0.5])
        assert pooled.wald_test([0]).p == pytest.approx(found["p"])


def test_a_cox_baseline_suits_the_pooled_coefficients():
    """Breslow's, from its definition, where the strata too are imputed."""
    fit = trained("Surv(time, died) ~ x + z + strata(colour)", "coxph")
    slopes, hazards = fit.final_model.coefficients.to_numpy(), []
    for table in tables_of(fit):
        blue = table.strata == 0
        times, risks = ROWS["time"][blue].to_numpy(), np.exp(table.x[blue] @ slopes)
        events = times[(ROWS["died"][blue] == 1) & (times <= 1)]
        hazards.append(sum(1 / risks[times >= time].sum() for time in events))
    chance = fit.predict_survival({"x": [0], "z": [0], "colour": ["blue"]}, [1]).iloc[0, 0]
    assert chance == pytest.approx(np.exp(-np.mean(hazards)))


def test_with_nothing_missing_it_is_the_ordinary_fit():
    fits = [trained(f"sick ~ {TERMS}", "glm", ROWS.dropna(), preprocess=s) for s in (FEW, None)]
    pd.testing.assert_frame_equal(*(fit.coefficient_table() for fit in fits))
    assert str(fits[0].final_model) == str(fits[1].final_model)
    assert fits[0].predict(NEW).notna().all()


def test_tables_hold_known_values_and_a_rows_copies_are_alike():
    data = dataset(ROWS[["x", "z", "colour", "amount"]], "amount", indicators=False)
    drawn = np.random.default_rng(0).integers(len(data), size=len(data))
    _, tables = FEW.fit_tables([data.take(drawn)], 0)
    _, once = FEW.fit_tables([data.take(np.unique(drawn))], 0)
    for table, distinct in zip(tables, once, strict=True):
        assert_array_equal(table.x, distinct.x[np.unique(drawn, return_inverse=True)[1]])
        assert all(np.isin(a, b).all() for a, b in zip(table.x.T, data.x[drawn].T, strict=True))
    assert not np.array_equal(tables[0].x, tables[1].x)


def test_a_level_between_two_others_is_drawn_where_it_belongs():
    """Its code lies outside theirs, and its indicator has no slope."""
    rng = np.random.default_rng(0)
    z = rng.uniform(0, 3, 900)
    truth = np.array(["b", "a", "c"])[z.astype(int)]
    rows = pd.DataFrame({"kind": np.where(z * 1000 % 1 < 0.3, None, truth), "z": z})
    rows["y"] = rng.normal(size=900)
    data = dataset(rows, "y", indicators=False)
    for table in FEW.fit_tables([data], 0)[1]:
        assert (np.array(data.columns[0].levels)[table.x[:, 0].astype(int)] == truth).mean() > 0.98
    assert (cx.Preprocess("multipleImpute").fit_transform(rows)["kind"] == truth).mean() > 0.98


def test_tied_donors_share_the_missing_rows():
    """With five donors for all, the share of ones would be a fifth or so from its value."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4000) < 0.5, np.nan, rng.random(4000) < 0.3)
    data = dataset(pd.DataFrame({"x": x, "y": rng.choice(["no", "yes"], 4000)}), "y", False)
    shares = [t.x[np.isnan(x)].mean() for t in MultipleImpute().fit_tables([data], 0)[1]]
    assert np.mean(shares) == pytest.approx(np.nanmean(x), abs=0.01)
    # That of the known share's posterior, and of 2,000 draws from it.
    assert np.std(shares, ddof=1) == pytest.approx(np.sqrt(2 * 0.21 / 2000), rel=0.5)


def test_neither_the_columns_order_nor_the_labels_names_count():
    renamed = {"blue": "z", "green": "y", "red": "x"}
    fits = [
        trained(f"grade ~ {terms}", "polr", rows)
        for terms, rows in [(TERMS, ROWS), ("colour + null + z + x", ROWS.replace(renamed))]
    ]
    assert_allclose(fits[0].predict_proba(NEW), fits[1].predict_proba(NEW.replace(renamed)), 1e-6)


def test_later_steps_see_each_table_as_one():
    control = cx.TrainControl("none", sampling="down")
    fit = trained(f"sick ~ {TERMS}", "glm", preprocess=[FEW, "pca"], control=control)
    least = ROWS["sick"].value_counts().min()
    assert [np.bincount(table.y).tolist() for table in tables_of(fit)] == [[least] * 2] * 3


def test_new_rows_of_every_type_are_completed_alike_in_a_file_and_an_export(tmp_path):
    def typed(rows):
        stage = (rows["null"].clip(-1, 1).round() * 2.5 + 1).shift(1)
        born = pd.Timestamp("1970-01-01") + pd.to_timedelta((rows["x"].shift(2) * 900).round(), "D")
        smokes = (rows["z"] > 0).astype("boolean").mask(rows["weight"] < 0.7)
        return rows.assign(stage=stage, born=born, smokes=smokes, dose=np.exp(rows["x"]))

    formula = "sick ~ log(dose) + z + factor(stage) + born + smokes + colour + offset(null)"
    fit, new = trained(formula, "glm", typed(ROWS)), typed(NEW)
    new.loc[0, "z"], new.loc[1, "colour"], new.loc[2, ["z", "dose"]] = np.nan, "pink", [-9, np.nan]
    chances = fit.predict_proba(new)
    assert chances.notna().all(axis=None)
    assert_allclose(fit.predict_proba(new.assign(sick=1 - new["sick"])), chances)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.coefficient_table(), fit.coefficient_table())
    assert_exports(loaded, new, tmp_path)


def test_more_columns_than_rows_and_many_levels_are_completed():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(80, 120))).add_prefix("x")
    rows = rows.assign(site=pd.Categorical(np.arange(80) % 60), alike=1.0, once=np.nan)
    rows.loc[:5, ["x0", "site", "alike"]], rows.loc[9, "once"] = np.nan, 2.0
    completed = cx.Preprocess("multipleImpute", n_imputations=2).fit_transform(rows)
    assert completed.notna().all(axis=None) and (completed["once"] == 2).all()
    pd.testing.assert_frame_equal(completed[rows.notna()], rows, check_dtype=False)


def test_a_column_with_no_value_is_refused():
    with pytest.raises(cx.CircumflexError, match="for 'x': no training row has a value"):
        trained(f"sick ~ {TERMS}", "glm", ROWS.assign(x=np.nan))


def test_refusals_and_single_imputation_point_to_it():
    with pytest.raises(cx.CircumflexError, match="multipleImpute"):
        trained(f"sick ~ {TERMS}", "glm", preprocess=None)
    single = trained(f"sick ~ {TERMS}", "glm", preprocess="medianImpute")
    assert "multipleImpute" in str(single.final_model)


@pytest.mark.parametrize("term", ["log(x)", "log1p(x)", "log10(x + 0.5)"])
def test_a_column_whose_log_is_the_term_is_completed_on_that_scale(term, tmp_path):
    """The log of the column's mean would be too high by half of its variance, which is 1.1."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    rows = pd.DataFrame({"z": np.exp(z), "x": np.exp(3 + z + rng.normal(0, 1.5, len(z)))})
    rows["amount"] = np.log(rows["x"]) + rng.normal(size=len(z))
    lacking = rows.assign(x=rows["x"].mask(rows.index % 3 == 0))
    fit = trained(f"amount ~ {term} + log(z)", "lm", lacking)
    assert (fit.predict(lacking[::3]) - rows["amount"][::3]).mean() == pytest.approx(0, abs=0.15)
    new = pd.concat(
        [lacking[:9], pd.DataFrame({"z": [-1, np.nan], "x": np.nan})], ignore_index=True
    )
    assert_exports(reloaded(fit, tmp_path), new, tmp_path, tolerance=1e-6)
    assert_equation_predicts(fit, new)


def test_imputed_levels_may_meet_in_a_stratum_that_no_known_row_has():
    rows = ROWS.assign(ward=ROWS.index % 8)
    rows = rows[(rows["ward"] != 0) | (rows["colour"] != rows["colour"].dropna().iloc[0])]
    for seed in range(4):
        fit = trained("Surv(time, died) ~ z + strata(colour, ward)", "coxph", rows, seed=seed)
        assert fit.predict_risk_interval(rows.dropna()).notna().all(axis=None)
