"""The laws for forecasts, whose rows depend on earlier ones and so need tables of their own."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.methods.registry import get_method
from tests.laws.cases import METHODS, SEED, SMALL
from tests.support import stores

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

LAGS = "sales ~ lag(sales, 1) + lag(sales, 12) + rolling(sales, 3) + lag(price, 1) + price"
ROLES = {"time": "month", "series": "store", "horizon": 4, "n_jobs": 1}
THREE = cx.TrainControl("cv", number=3)


def trained(method, formula=LAGS, **keywords):
    return lambda rows: cx.train(formula, rows, method, control=THREE, **ROLES, **keywords)


def compared(rows):
    return cx.compare("sales ~ .", rows, ["theta", "glmnet"], control=THREE, tune_length=1, **ROLES)


RECIPES = {
    "snaive": trained("snaive"),
    "ets": trained("ets", params={"form": "ZNZ"}),
    "recursive": trained("lm", baseline="plan"),
    "tuned, with steps": trained("knn", preprocess=["center", "scale"], tune_length=2),
    "transformed, weighted": trained(
        "lm", "log(sales) ~ lag(log(sales)) + price", weights="weight"
    ),
    "bag": trained(cx.bag("lm", 2)),
    "direct": lambda rows: compared(rows).fits["glmnet"],
    "stack": lambda rows: cx.stack(compared(rows)),
    "auto": lambda rows: cx.auto("sales ~ price", rows, n_candidates=3, control=THREE, **ROLES),
}


def table(n_months):
    """One store opens late, and one lacks some months."""
    rows = stores(n_months, 3, SEED).assign(weight=lambda t: 1 + t.index % 3, plan=50.0)
    return rows.drop([*range(14), 65, 90, 91, 104], errors="ignore")


ROWS, LATER = table(48), table(52).query("month >= '2022-01-01'")


@pytest.fixture(scope="module", params=RECIPES)
def recipe(request):
    return RECIPES[request.param]


@pytest.fixture(scope="module")
def fit(recipe):
    return recipe(ROWS)


def test_an_outcome_after_the_origin_changes_no_forecast_in_any_resample(fit):
    """`refit` keeps the parameters and a blend's weights."""
    before, rng = fit.refit(ROWS).predictions, np.random.default_rng(SEED)
    origins = sorted(set(before["Resample"]))
    assert len(origins) == 3
    for origin in origins:
        changed = ROWS["sales"].where(ROWS["month"] <= origin, rng.uniform(1, 9e3, len(ROWS)))
        after = fit.refit(ROWS.assign(sales=changed)).predictions
        is_blind = before["Resample"] <= origin
        assert after["predicted"][is_blind].tolist() == before["predicted"][is_blind].tolist()
    # Earlier outcomes do count, so the check can fail.
    doubled = fit.refit(ROWS.assign(sales=2 * ROWS["sales"])).predictions
    assert (doubled["predicted"] != before["predicted"]).all()


def test_the_outcomes_of_the_rows_to_forecast_are_never_read(fit):
    pd.testing.assert_frame_equal(fit.forecast(LATER.assign(sales=1e9)), fit.forecast(LATER))


def test_tuned_again_on_its_own_rows_it_is_the_same_model(fit):
    pd.testing.assert_frame_equal(fit.refit(ROWS, tune=True).forecast(LATER), fit.forecast(LATER))


def test_a_loaded_default_file_answers_as_the_model_did(fit, tmp_path):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit.save(tmp_path / "model.cx")
    assert "each series' last values" in str(said[-1].message)
    loaded, furthest = cx.load(tmp_path / "model.cx"), table(56).query("month >= '2022-05-01'")
    for ask in (
        lambda each: each.forecast(LATER, level=0.8),
        lambda each: each.forecast(furthest, LATER),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit))
    assert str(loaded) == str(fit) and str(loaded.evaluate(LATER)) == str(fit.evaluate(LATER))


def test_a_forecast_depends_on_no_other_series_asked_about_and_on_no_later_row(fit):
    whole = fit.forecast(LATER)
    some = LATER.query("store == 'b' and month < '2022-03-01'")[::-1]
    pd.testing.assert_frame_equal(pd.DataFrame(fit.forecast(some)), whole.loc[some.index])
    assert fit.predict(LATER).tolist() == whole["predicted"].tolist()
    assert fit.predict_interval(LATER).equals(whole[["lower", "upper"]])


def test_renaming_series_and_reordering_rows_and_columns_changes_nothing(recipe, fit):
    names = {"a": "z", "b": "y", "c": "x"}
    if "bag" in fit.method:
        pytest.skip("A bag draws its rows by their positions.")
    other = recipe(ROWS.replace({"store": names}).sample(frac=1, random_state=SEED).iloc[:, ::-1])
    made = other.forecast(LATER.replace({"store": names})).iloc[:, 2:]
    np.testing.assert_allclose(made, fit.forecast(LATER).iloc[:, 2:], rtol=1e-6)


def test_the_command_line_gives_what_the_library_gives(shell, tmp_path):
    paths = {name: tmp_path / f"{name}.csv" for name in ("rows", "later", "furthest")}
    furthest = table(56).query("month >= '2022-05-01'")
    for path, rows in zip(paths.values(), (ROWS, LATER, furthest), strict=True):
        rows.to_csv(path, index=False)
    model, picture = tmp_path / "model.cx", tmp_path / "forecast.svg"
    options = "--time month --series store --forecast 4 --resampling cv --number 3 --method lm"
    shell("train", paths["rows"], "--formula", LAGS, *options.split(), "--save", model)
    done = shell(
        "forecast",
        model,
        paths["furthest"],
        "--history",
        paths["later"],
        "--level",
        0.8,
        "--plot",
        picture,
    )
    made = pd.read_csv(io.StringIO(done[1]))
    expected = trained("lm")(ROWS).forecast(furthest, LATER, 0.8)
    np.testing.assert_allclose(made.iloc[:, 2:], expected.iloc[:, 2:])
    assert made["month"].tolist() == expected["month"].astype(str).tolist()
    assert "<svg" in picture.read_text()
    assert "Give FUTURE" in shell("forecast", model)[2]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_for_numbers_forecasts_and_any_other_is_refused(name):
    method = get_method(name)
    params = {each.name: SMALL[each.name] for each in method.parameters if each.name in SMALL}
    rows = ROWS.query("store == 'c'").assign(sales=lambda t: t["sales"].round())
    formula = "sales ~ lag(sales, 12)" + ("" if method.max_predictors else " + lag(sales, 1)")

    def forecast():
        return cx.train(formula, rows, name, params=params, control="none", **ROLES).forecast()

    if {"regression", "forecast"} & set(method.tasks):
        assert (
            forecast()["predicted"]
            .between(0.3 * rows["sales"].min(), 2 * rows["sales"].max())
            .all()
        )
    else:
        with pytest.raises(cx.CircumflexError, match=r"cannot predict a number.*These can: lm"):
            forecast()
