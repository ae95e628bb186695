"""What must hold for any data, seed and method."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import circumflex as cx
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.results.trained import record_of, shipped_part
from tests.support import QUICK, cv, made_up, round_trip, skip_without_extra, stores, train_on

SEEDS = st.integers(0, 2**31)
SMALL = {"n_trees": 15, "n_bags": 3}
FOR_SERIES = [name for name in BUILT_IN if "forecast" in get_method(name).tasks]


def train(name, data, seed, **more):
    skip_without_extra(name)
    method = get_method(name)
    problem = data.draw(st.sampled_from(method.tasks))
    tuned = {key for candidate in more.get("tune_grid") or [{}] for key in candidate}
    fixed = {p.name: SMALL[p.name] for p in method.parameters if p.name in SMALL.keys() - tuned}
    fixed |= QUICK.get(name, {})
    keywords = {"control": cv(), "seed": seed, "tune_length": 2, "params": fixed, **more}
    return lambda **changes: train_on(made_up(90, seed), name, problem, **keywords | changes)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if get_method(name).shared])
@settings(max_examples=4)
@given(st.data(), SEEDS, st.sampled_from([cv(), cx.TrainControl(number=3)]))
def test_shared_fits_predict_what_separate_fits_do(name, data, seed, control):
    fit = train(name, data, seed, control=control)
    together = fit(params={"n_bags": 3} if "bag" in name else QUICK.get(name, {}))
    for position, candidate in list(enumerate(record_of(together).board.candidates))[:4]:
        fixed = {k: v for k, v in record_of(together).facts.fixed.items() if k not in candidate}
        for name, alone in record_of(
            fit(tune_grid=[candidate], params=fixed)
        ).history.held_out.arrays.items():
            shared = record_of(together).history.held_out.arrays[name][position]
            assert_allclose(shared, alone[0], 1e-5 if name == "values" else 1e-7, 1e-5)


@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in FOR_SERIES])
@settings(max_examples=3)
@given(st.data(), SEEDS)
def test_state_threads_and_orders_change_nothing(name, data, seed):
    fit = train(name, data, seed)
    one = fit(n_jobs=1)
    other = fit(n_jobs=3, tune_grid=record_of(one).board.candidates[::-1], params={
        k: v for k, v in record_of(one).facts.fixed.items() if k not in one.best_tune
    })  # fmt: skip
    pd.testing.assert_frame_equal(one.results, other.results, check_exact=True)
    new = made_up(20, seed + 1)
    expected = one.predict(new)
    shipped_part(other).predictor = round_trip(shipped_part(other).predictor)
    reordered = new[data.draw(st.permutations(list(new)))]
    pd.testing.assert_series_equal(other.predict(reordered), expected, check_exact=True)
    pd.testing.assert_series_equal(one.predict(new[7:8]), expected[7:8], rtol=1e-10)


@pytest.mark.parametrize("name", FOR_SERIES)
@settings(max_examples=3)
@given(SEEDS)
def test_state_and_threads_change_no_forecast(name, seed):
    roles = {"time": "month", "series": "store", "horizon": 4, "control": cv()}
    one, other = (
        cx.train("sales ~ 1", stores(48, 3, seed), name, n_jobs=n_jobs, **roles)
        for n_jobs in (1, 3)
    )
    pd.testing.assert_frame_equal(one.results, other.results, check_exact=True)
    shipped_part(other).predictor = round_trip(shipped_part(other).predictor)
    pd.testing.assert_frame_equal(other.forecast(), one.forecast(), check_exact=True)


@given(
    st.sampled_from(["boot", "boot632", "cv", "repeatedcv", "LOOCV", "LGOCV", "timeslice"]),
    st.integers(40, 90),
    st.booleans(),
    SEEDS,
)
def test_training_and_held_out_rows_never_overlap(scheme, n_rows, grouped, seed):
    table = made_up(n_rows, seed).assign(group=np.arange(n_rows) // 3)
    keywords = {"control": scheme, "groups": "group" if grouped else None, "seed": seed}
    fit = cx.train("event ~ a", table, "null", **keywords)
    units = table["group"].to_numpy() if grouped else np.arange(n_rows)
    held_out = fit.predictions.groupby("Resample")["row"]
    for split in record_of(fit).history.experiment.resamples:
        assert not set(units[split.train]) & set(units[split.test])
        assert_array_equal(held_out.get_group(split.name), split.test)


@given(SEEDS, st.integers(1, 5))
def test_whole_weights_equal_repeated_rows(seed, most):
    table = made_up(60, seed).assign(w=np.random.default_rng(seed).integers(1, most + 1, 60))
    repeated = table.loc[table.index.repeat(table["w"])]
    for formula, method in [("amount", "lm"), ("event", "glmnet"), ("kind", "multinom")]:
        params = {"decay": 0.1} if method == "multinom" else {}
        weighted, plain = (
            cx.train(f"{formula} ~ a + b", rows, method, control="none", params=params, **more)
            for rows, more in ((table, {"weights": "w"}), (repeated, {}))
        )
        assert_allclose(
            weighted.final_model.coefficients, plain.final_model.coefficients, 1e-5, 1e-7
        )
