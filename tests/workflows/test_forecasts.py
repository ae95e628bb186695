"""Forecasts through the public names. Expected values are worked out by hand, or are R's."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import circumflex as cx
from tests.support import MONTHS, reference, stores

ROLES = {"time": "month", "series": "store", "horizon": 6}


def coming(first=48, n_months=6):
    return stores(first + n_months).loc[lambda table: table["month"] >= MONTHS[first]]


def one_series(values, **more):
    return pd.DataFrame({"t": np.arange(len(values)), "y": values, **more})


def refusal(call, *arguments, **keywords):
    with pytest.raises(cx.CircumflexError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


@pytest.fixture(scope="module")
def blend():
    return cx.auto(
        "sales ~ .", stores(), n_candidates=5, control=cx.TrainControl("cv", number=3), **ROLES
    )


def test_lags_are_those_of_the_rows_own_series_and_further_steps_are_recursive():
    table = stores().sample(frac=1, random_state=0)
    fit = cx.train("sales ~ lag(sales, 1) + rolling(sales, 3) + price", table, "lm", **ROLES)
    by_store = stores().groupby("store")["sales"]
    means = by_store.transform(lambda sales: sales.shift().rolling(3).mean())
    design = np.column_stack([np.ones(len(table)), by_store.shift(), means, stores()["price"]])
    whole = ~np.isnan(design).any(axis=1)
    slopes = np.linalg.lstsq(design[whole], stores()["sales"][whole])[0]
    assert fit.coefficient_table()["estimate"].tolist() == pytest.approx(slopes)
    made = fit.forecast(coming().drop(columns="sales"))
    for store, sales in by_store:
        values = list(sales)
        for price in coming()[coming()["store"] == store]["price"]:
            values.append(slopes @ [1, values[-1], np.mean(values[-3:]), price])
        assert made[made["store"] == store]["predicted"].tolist() == pytest.approx(values[-6:])


@pytest.mark.parametrize("method", ["lm", "theta"])
def test_a_resample_scores_the_forecast_that_would_have_been_made_at_its_origin(method):
    table, formula = stores(), "sales ~ lag(sales, 1) + lag(sales, 12) + price"
    fit = cx.train(formula, table, method, **ROLES)
    assert fit.predictions["Resample"].max() == "2021-06-01"
    for origin, held_out in list(fit.predictions.groupby("Resample"))[::4]:
        then = cx.train(formula, table[table["month"] <= origin], method, **ROLES)
        made = then.forecast(table.loc[held_out["row"]].drop(columns="sales"))
        assert len(made) == 4 * 6
        assert held_out["predicted"].tolist() == pytest.approx(made["predicted"].tolist())


def test_lags_of_a_transformed_outcome_and_of_a_leading_column():
    ads = np.random.default_rng(0).random(40)
    logs = [1.0, 1.0, 1.0]
    for t in range(3, 43):
        logs.append(0.5 + 0.6 * logs[-1] + ads[t - 3])
    table = one_series(np.exp(logs[:40]), ads=ads)
    for lag in ("lag(log(y), 1)", "log(lag(y))"):
        fit = cx.train(f"log(y) ~ {lag} + lag(ads, 3)", table, "lm", time="t", horizon=3)
        assert fit.forecast()["predicted"].tolist() == pytest.approx(logs[40:])
        made = fit.forecast(original_scale=True)
        assert made["predicted"].tolist() == pytest.approx(np.exp(logs[40:]))
    further = cx.train("log(y) ~ lag(ads, 3)", table, "lm", time="t", horizon=4)
    assert "coming values of 'ads'" in refusal(further.forecast)


def test_a_lag_goes_by_the_period_and_not_by_the_row():
    table = one_series(100 * 0.9 ** np.arange(30)).drop([5, 6, 17, 28])
    fit = cx.train("y ~ lag(y, 1)", table, "lm", time="t", horizon=2)
    assert fit.forecast()["predicted"].tolist() == pytest.approx(100 * 0.9 ** np.array([30, 31]))
    assert "Lacking, and taken as unknown: 4 periods, such as 5" in str(fit)


def test_the_seasonal_naive_forecast_and_the_metrics_by_hand():
    table = stores()
    fit = cx.train("sales ~ 1", table, "snaive", **ROLES)
    wide, later = (
        t.pivot(index="month", columns="store", values="sales") for t in (table, coming())
    )
    made = fit.forecast().pivot(index="month", columns="store", values="predicted")
    assert made.index.tolist() == MONTHS[48:54].tolist()
    assert made.to_numpy().tolist() == wide[-12:-6].to_numpy().tolist()
    errors = np.abs(later.to_numpy() - made.to_numpy())
    scores = fit.evaluate(coming())
    assert scores["MASE"] == pytest.approx(np.mean(errors.mean(0) / wide.diff(12).abs().mean()))
    assert scores["WAPE"] == pytest.approx(errors.sum() / later.to_numpy().sum())
    assert "R2" not in scores and fit.performance == pytest.approx(fit.baseline)
    other = cx.train("sales ~ 1", table, "theta", **ROLES)
    assert other.baseline == pytest.approx(fit.performance)
    assert other.evaluate(coming()).baselines["snaive"]["MASE"] == pytest.approx(scores["MASE"])
    assert "seasonal naive forecast" in str(other)


def test_each_series_counts_once_in_the_mase():
    table = pd.DataFrame(
        {"s": list("aaaabbbb"), "t": [0, 1, 2, 3] * 2, "y": [0, 1, 2, 3, 0, 10, 20, 30]}
    )
    fit = cx.train("y ~ 1", table, "snaive", time="t", series="s", horizon=2)
    new = pd.DataFrame({"s": list("aab"), "t": [4, 5, 4], "y": [4, 6, 80]})
    assert fit.evaluate(new)["MASE"] == pytest.approx((2 / 1 + 50 / 10) / 2)


def test_evaluate_moves_the_origin_a_horizon_at_a_time(blend):
    scores = blend.evaluate(stores(60))
    first, second = coming(48), coming(54)
    made = pd.concat([blend.forecast(first), blend.forecast(second, history=first)])
    errors = made["predicted"] - stores(60)["sales"][made.index]
    assert scores.n_rows == 48 and scores["MAE"] == pytest.approx(errors.abs().mean())
    assert "Left out for not being after 2021-12-01: 192 rows." in scores.notes


@pytest.mark.parametrize("method", ["snaive", "theta", "ets", "lm"])
def test_history_moves_the_origin(method):
    formula = "sales ~ lag(sales, 1) + lag(sales, 12) - 1"
    fit = cx.train(formula, stores(), method, **ROLES, control=cx.TrainControl("cv", number=2))
    pd.testing.assert_frame_equal(fit.forecast(history=stores()), fit.forecast())
    moved = fit.forecast(history=coming())
    assert moved["month"].unique().tolist() == MONTHS[54:].tolist()
    pd.testing.assert_frame_equal(fit.forecast(history=stores(54)), moved)
    misses = moved["predicted"].to_numpy() / coming(54)["sales"].to_numpy() - 1
    assert np.abs(misses).mean() < 0.2
    doubled = fit.forecast(history=stores().assign(sales=lambda table: 2 * table["sales"]))
    assert doubled["predicted"].tolist() == pytest.approx(2 * fit.forecast()["predicted"], rel=1e-3)
    twin = fit.forecast(history=stores().query("store == 'a'").assign(store="new"))
    by_store = twin.set_index("store")["predicted"]
    assert by_store["new"].tolist() == pytest.approx(by_store["a"].tolist())
    with pytest.warns(cx.CircumflexWarning, match="no test of it"):
        assert fit.forecast(history=stores(40))["month"].min() == MONTHS[40]


def test_auto_uses_the_price_and_beats_the_naive_forecast(blend):
    assert blend.performance["MASE"] < 0.7 * blend.baseline["MASE"]
    scores = blend.evaluate(coming())
    assert scores["MASE"] < 0.7 * scores.baselines["snaive"]["MASE"]
    naive = cx.train("sales ~ 1", stores(), "snaive", **ROLES).evaluate(coming())
    assert scores.baselines["snaive"]["MASE"] == naive["MASE"]
    assert {"ets", "theta", "boosting"} <= set(blend.leaderboard.index)
    assert blend.predict(coming()).tolist() == blend.forecast(coming())["predicted"].tolist()


def test_a_saved_forecast_holds_only_the_last_values_and_says_so(tmp_path):
    table = one_series(np.random.default_rng(0).normal(size=300).cumsum())
    fit = cx.train("y ~ lag(y, 2)", table, "lm", time="t", horizon=3)
    with pytest.warns(cx.CircumflexWarning, match="each series' last values"):
        fit.save(tmp_path / "model.cx")
    loaded = cx.load(tmp_path / "model.cx")
    pd.testing.assert_frame_equal(loaded.forecast(level=0.8), fit.forecast(level=0.8))
    assert str(loaded) == str(fit)
    held = pickle.dumps(loaded)
    assert [value.tobytes() in held for value in table["y"].to_numpy()] == [False] * 276 + [
        True
    ] * 24


def test_intervals_widen_fit_each_scale_and_cover():
    rng, n_series = np.random.default_rng(0), 300
    sizes = 10 ** rng.uniform(-2, 4, n_series)
    walks = rng.normal(size=(n_series, 60)).cumsum(axis=1) * sizes[:, None]
    table = pd.DataFrame(walks).melt(ignore_index=False, var_name="t", value_name="y")
    table = table.astype({"t": int}).rename_axis("s").reset_index()
    fit = cx.train("y ~ 1", table.query("t < 52"), "snaive", time="t", series="s", horizon=8)
    later = table.query("t >= 52")
    made = fit.forecast(later)
    assert later["y"].between(made["lower"], made["upper"]).mean() == pytest.approx(0.9, abs=0.03)
    # A random walk's interval is 1.645 standard deviations, times the root of the steps.
    reach = (made["upper"] - made["predicted"]) / sizes[made["s"]]
    by_step = reach.groupby(made["t"]).median()
    assert by_step.tolist() == pytest.approx(1.645 * np.sqrt(np.arange(1, 9)), rel=0.12)
    assert by_step.is_monotonic_increasing


def test_ragged_short_and_intermittent_series_all_get_a_forecast():
    table, rng = stores(n_stores=6), np.random.default_rng(0)
    table = table.query("store != 'a' or month >= '2021-12-01'")
    table = table.query("store != 'b' or month >= '2021-08-01'")
    table = table.query("store != 'c' or month < '2020-01-01'")
    table = table[(table["store"] != "d") | (rng.random(len(table)) < 0.6)].copy()
    table.loc[table["store"] == "e", "sales"] = 0
    table.loc[table["store"] == "f", "sales"] = rng.poisson(0.3, 48)
    control = cx.TrainControl("cv", number=2)
    fits = [cx.auto("sales ~ 1", table, n_candidates=5, control=control, **ROLES)]
    fits += [
        cx.train("sales ~ lag(sales, 12)", table, m, control=control, **ROLES)
        for m in ("lm", "ets")
    ]
    for fit in fits:
        made = fit.forecast()
        assert len(made) == 36 and made["month"].unique().tolist() == MONTHS[48:54].tolist()
        assert (made["lower"] <= made["predicted"]).all() and (
            made["predicted"] <= made["upper"]
        ).all()
    assert (fits[0].forecast()["lower"] >= 0).all()
    assert not fits[0].forecast().query("store == 'e'")["predicted"].any()


def test_a_table_of_mostly_zeros_is_not_forecast_as_nothing():
    table = stores(n_stores=8)
    table["sales"] = 5 * (np.random.default_rng(0).random(len(table)) < 0.2)
    fit = cx.auto(
        "sales ~ 1", table, n_candidates=4, control=cx.TrainControl("cv", number=3), **ROLES
    )
    assert fit.metric == "RMSE" and fit.forecast()["predicted"].mean() == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(
    ("frequency", "season", "zone"),
    [("MS", 12, None), ("ME", 12, None), ("QE", 4, None), ("YS", 1, None), ("W", 52, None),
     ("2W", 26, None), ("D", 7, "America/New_York"), ("B", 5, None), ("h", 24, None),
     ("bh", 8, None), ("15min", 96, None), ("h", 24, "Europe/Paris")],
)  # fmt: skip
def test_the_periods_to_come_and_the_season_follow_from_the_dates(frequency, season, zone):
    times = pd.date_range("2020-10-20", periods=154, freq=frequency, tz=zone)
    table = one_series(np.arange(150.0), t=times[:150]).drop([40, 41])
    fit = cx.train(
        "y ~ 1", table, "snaive", time="t", horizon=4, control=cx.TrainControl("cv", number=2)
    )
    assert fit.forecast()["t"].tolist() == times[150:].tolist()
    assert (f"a season of {season}" if season > 1 else "no season") in " ".join(str(fit).split())


@pytest.mark.parametrize("spelling", ["{0} Q{1}", "Q{1} {0}", "{0}-Q{1}"])
def test_quarters_may_be_typed(spelling):
    quarters = [spelling.format(year, n) for year in range(2015, 2020) for n in range(1, 5)]
    fit = cx.train(
        "y ~ 1", one_series(np.arange(20) % 4, t=quarters), "snaive", time="t", horizon=2
    )
    made = fit.forecast()
    assert made["t"].tolist() == [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-04-01")]
    assert made["predicted"].tolist() == [0, 1]


def test_several_columns_may_name_a_series_and_keep_their_types():
    table = stores().assign(
        north=lambda t: t["store"] > "b", size=lambda t: t["store"].isin(["a", "c"]) + 1
    )
    fit = cx.train("sales ~ 1", table, "snaive", **ROLES | {"series": ["north", "size"]})
    plain = cx.train("sales ~ 1", table, "snaive", **ROLES).forecast()
    made = fit.forecast().merge(table[["north", "size", "store"]].drop_duplicates())
    assert made.sort_values(["store", "month"])["predicted"].tolist() == plain["predicted"].tolist()


@pytest.mark.parametrize(
    ("change", "keywords", "words"),
    [
        (lambda t: pd.concat([t, t[50:51]]), {}, "month 2018-03-01 occurs twice in the series 'b'"),
        (lambda t: t, {"series": None}, "Name the column that tells the series apart"),
        (lambda t: t, {"series": "stor"}, "Did you mean 'store'?"),
        (lambda t: t, {"time": None}, "Name it with time="),
        (lambda t: t, {"horizon": None}, "Give horizon=12"),
        (lambda t: t, {"horizon": 47}, "takes at least 49, and the data has 48"),
        (lambda t: t, {"groups": "store"}, "Name the column in series="),
        (lambda t: t, {"control": "boot"}, "scored from the latest origins"),
        (lambda t: t, {"monotone": {"price": -1}}, "cannot keep to monotone="),
        (lambda t: t.assign(sales=t["sales"] > 50), {}, "A forecast is of a number"),
        (lambda t: t.assign(store=t["store"].where(t.index != 3)), {}, "'store' is missing in 1"),
        (lambda t: t.assign(month=t["month"].dt.strftime("%Y%m").astype(int)), {}, "as numbers"),
        (lambda t: t.replace(MONTHS[3], pd.Timestamp("1900-01-01")), {}, "stray value of 'month'"),
        (
            lambda t: t.assign(price=t.groupby("store")["sales"].shift()).dropna(),
            {},
            "lag(sales, 1)",
        ),
    ],
)
def test_a_table_that_cannot_be_forecast_is_refused_with_the_cause(change, keywords, words):
    assert words in refusal(cx.train, "sales ~ price", change(stores()), "lm", **ROLES | keywords)


@pytest.mark.parametrize(
    ("terms", "words"),
    [("sales", "is not known in the period"), ("lag(sales, 0)", "from 1 to"),
     ("lag(sales, -1)", "from 1 to"), ("rolling(sales)", "one whole number"),
     ("lag(sales, 45)", "after lags of 45"), ("1", "has nothing to go by")],
)  # fmt: skip
def test_a_formula_that_cannot_be_forecast_is_refused(terms, words):
    assert words in refusal(cx.train, f"sales ~ {terms}", stores(), "rpart", **ROLES)
    assert "horizon=" in refusal(cx.train, "sales ~ lag(sales, 1)", stores(), "lm", time="month")


def test_a_future_that_cannot_be_forecast_is_refused_by_name(blend):
    assert "coming values of 'price'" in refusal(blend.forecast)
    assert "'price'" in refusal(blend.forecast, coming().drop(columns="price"))
    assert "a, 2022-07-01: 'month' is past the horizon" in refusal(blend.forecast, coming(48, 7))
    assert "is not after its series' last" in refusal(blend.forecast, stores())
    assert "its series has no known values" in refusal(blend.forecast, coming().replace("a", "z"))
    assert "occurs twice" in refusal(blend.forecast, pd.concat([coming(), coming()]))
    assert "lacks the outcome" in refusal(blend.forecast, coming(), stores().drop(columns="sales"))
    plain = cx.train("sales ~ price", stores(), "lm", control="none")
    assert "Train with time= and horizon=" in refusal(plain.forecast)


@pytest.mark.parametrize(
    "ask",
    [lambda fit: fit.explain(coming()), lambda fit: fit.shortlist(coming()), cx.var_imp,
     lambda fit: cx.effect(fit, "price"), cx.learning_curve, cx.diagnostic_plot, cx.boundary_plot,
     lambda fit: fit.to_sql("sales"), lambda fit: fit.predict(), lambda fit: fit.calibrated(),
     lambda fit: fit.coefficient_table()],
)  # fmt: skip
def test_what_takes_each_row_by_itself_is_refused(blend, ask):
    assert "forecast" in refusal(ask, blend)


def test_compare_sets_the_naive_forecast_among_the_methods():
    control = cx.TrainControl("cv", number=3)
    result = cx.compare("sales ~ .", stores(), control=control, tune_length=1, **ROLES)
    assert set(result.leaderboard.index) == {"snaive", "ets", "theta", "glmnet", "lightgbm"}
    assert result.best_label in ("glmnet", "lightgbm")
    assert cx.stack(result).evaluate(coming())["MASE"] < result.best.baseline["MASE"]


def test_the_plot_draws_the_past_the_forecast_and_its_band(blend):
    made = blend.forecast(coming())
    assert len(made.plot().axes) == 4
    past, ahead = made.plot("b").lines
    assert past.get_ydata().tolist() == stores().query("store == 'b'")["sales"].tolist()
    assert ahead.get_ydata().tolist() == made.query("store == 'b'")["predicted"].tolist()
    assert "Unknown series 'z'" in refusal(made.plot, "z")
    pyplot.close("all")


def test_the_report_leads_with_the_naive_forecast(blend, tmp_path):
    for new in (None, coming()):
        blend.report(tmp_path / "page.html", new)
        page = (tmp_path / "page.html").read_text()
        verdict = re.search('class="verdict">(.*?)<', page)[1]
        scores = blend.evaluate(new) if new is not None else None
        own, naive = (
            (scores, scores.baselines["snaive"]) if scores else (blend.performance, blend.baseline)
        )
        assert f"{1 - own['MASE'] / naive['MASE']:.0%} less than the seasonal naive" in verdict


def test_ets_and_theta_give_each_series_of_a_table_the_forecast_of_r():
    cases = {name: reference("series_cases")[name] for name in ("Nile", "WWWusage")}
    parts = [one_series(case["values"], s=name) for name, case in cases.items()]
    for method, theirs in (("ets", "chosen"), ("theta", "theta")):
        fit = cx.train("y ~ 1", pd.concat(parts), method, time="t", series="s", horizon=6)
        for name, made in fit.forecast().groupby("s")["predicted"]:
            assert made.tolist() == pytest.approx(cases[name][theirs]["forecast"][:6], rel=1e-3)


def test_typed_quarters_in_files(shell, tmp_path):
    quarters = [f"Q{n} {year}" for year in range(2015, 2021) for n in range(1, 5)]
    rows, model = one_series(np.arange(24) % 4 + 0.5, t=quarters), tmp_path / "model.cx"
    rows[:21].to_csv(tmp_path / "past.csv", index=False)
    rows[22:].to_csv(tmp_path / "future.csv", index=False)
    options = ["--target", "y", "--time", "t", "--forecast", 3, "--method", "snaive"]
    shell("train", tmp_path / "past.csv", *options, "--save", model)
    status, out, _ = shell("forecast", model, tmp_path / "future.csv")
    assert not status and out.splitlines()[1].startswith("2020-07-01,2.5,")
    assert cx.read_table(tmp_path / "past.csv")["t"].iloc[0] == "Q1 2015"
