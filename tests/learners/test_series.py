"""What exponential smoothing and the theta method do for any series."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from circumflex import CircumflexError
from circumflex.learners.series import smoothing_kernels
from circumflex.learners.series.smoothing import Form, estimates, fit_ets
from circumflex.learners.series.theta import fit_theta

both = pytest.mark.parametrize("fit", [fit_ets, fit_theta])


def sales(n=72, season=12, seed=0, noise=0.03):
    times, rng = np.arange(n), np.random.default_rng(seed)
    pattern = 1 + 0.3 * np.sin(2 * np.pi * times / season)
    return (100 + times * 12 / season) * pattern * (1 + noise * rng.normal(size=n))


AWKWARD = {
    "constant": lambda y, rng: np.full(len(y), rng.choice([0, -3, 7.1])),
    "mostly zeros": lambda y, rng: rng.poisson(0.15, len(y)).astype(float),
    "negative": lambda y, rng: -y,
    "far from zero": lambda y, rng: y + 1e11,
    "an outlier": lambda y, rng: np.where(np.arange(len(y)) == rng.integers(len(y)), 1e5, y),
    "nearly a zero": lambda y, rng: np.where(np.arange(len(y)) == rng.integers(len(y)), 1e-6, y),
    "a leap": lambda y, rng: np.where(np.arange(len(y)) > len(y) // 2, y, y / 1000),
}


@both
@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_series_has_forecasts_near_its_values(fit, kind):
    rng = np.random.default_rng(1)
    for n in (1, 2, 3, 5, 9, 24, 25, 60):
        for season, missing in ((1, 0), (4, 0.4), (12, 0), (12, 0.1)):
            values = AWKWARD[kind](sales(n, season, seed=n), rng)
            values[1:][rng.random(n - 1) < missing] = np.nan
            model = fit(values, season)
            model.check_state()
            low, high = np.nanmin(values), np.nanmax(values)
            room = 5 * (high - low) + 1e-9 * abs(high) + 1e-9
            assert (abs(model.forecast(12) - (low + high) / 2) <= room).all(), (n, season)


@both
@pytest.mark.parametrize("factor", [1e-200, 1e-12, 3.7, 1e12, 1e200])
def test_scaling_a_series_scales_its_forecasts(fit, factor):
    for values in (sales(), sales(seed=1) - 130):
        scaled = fit(values * factor, 12).forecast(30) / factor
        assert_allclose(scaled, fit(values, 12).forecast(30), atol=1e-2)


@both
def test_missing_periods_at_the_end_only_move_the_states_on(fit):
    values, nothing = sales(), np.full(5, np.nan)
    model = fit(values, 12)
    assert_allclose(model.after(nothing).forecast(7), model.forecast(12)[5:])
    assert_allclose(
        fit(np.append(values, nothing), 12).forecast(7), model.forecast(12)[5:], rtol=1e-4
    )


@both
def test_missing_periods_keep_the_season_in_step(fit):
    values = sales(108)
    values[1:][np.random.default_rng(2).random(107) < 0.25] = np.nan
    assert_allclose(fit(values[:96], 12).forecast(12), sales(108, noise=0)[96:], rtol=0.08)


@both
def test_values_can_arrive_in_any_batches_and_leave_the_model_as_it_was(fit):
    values = sales(90)
    values[70] = np.nan
    model = fit(values[:60], 12)
    before = model.forecast(15)
    in_two = model.after(values[60:67]).after(values[:0]).after(values[67:])
    assert_allclose(in_two.forecast(15), model.after(values[60:]).forecast(15))
    assert_allclose(model.forecast(15), before)


@pytest.mark.parametrize("shock", [0.0, -50.0, 1e-9])
def test_a_multiplicative_season_outlives_values_that_it_cannot_explain(shock):
    values = sales(108, noise=0)
    model = dataclasses.replace(fit_ets(sales(), 12, "MNM"), alpha=0.9, gamma=0.1)
    values[74:78] = shock
    assert_allclose(model.after(values[72:96]).forecast(12), values[96:], rtol=0.3)


@both
@pytest.mark.parametrize(("n", "season"), [(110, 52), (160, 52), (240, 24), (800, 365)])
def test_a_long_season_is_kept(fit, n, season):
    forecasts = fit(sales(n, season), season).forecast(season)
    assert_allclose(forecasts, sales(n + season, season, noise=0)[n:], rtol=0.1)


@both
def test_a_season_needs_two_rounds_and_a_pattern(fit):
    noise = 100 + np.random.default_rng(0).normal(size=160)
    for model in (fit(sales(23), 12), fit(noise, 52)):
        assert model.description == "Theta" or model.description.endswith(",N)")


def test_a_trend_that_worsens_the_forecasts_is_passed_over_despite_its_aicc():
    # A level that swings with the year, and days that lose most of it, as rides do in the rain.
    level = 1000 - 900 * np.cos(2 * np.pi * np.arange(600) / 400)
    forms, chosen = [Form("M", "N", "N"), Form("M", "A", "N")], set()
    for rng in map(np.random.default_rng, range(12)):
        values = level * np.where(rng.random(600) < 0.15, 0.2, 1) * rng.lognormal(0, 0.3, 600)
        flat, trended = estimates(values / values.max(), 1, forms)
        if trended.aicc < flat.aicc:
            harms = trended.plain_deviance > flat.plain_deviance + 2
            chosen.add((harms, fit_ets(values, 1, "MZN", damped=False).trend))
    assert chosen == {(True, "N"), (False, "A")}


@pytest.mark.parametrize("season", [2, 4, 7, 12, 24])
def test_beta_ends_where_the_model_stops_forgetting(season):
    def radius(alpha, beta, gamma, phi):
        """Of the discount matrix F - gw', without the unit root that every seasonal model has."""
        moves = np.zeros((season + 2, season + 2))
        moves[:2, :2], moves[2:, 2:] = [[1, phi], [0, phi]], np.roll(np.eye(season), 1, axis=0)
        gains, weights = np.zeros((2, season + 2))
        gains[:3], weights[[0, 1, -1]] = (alpha, beta, gamma), (1, phi, 1)
        roots = np.linalg.eigvals(moves - np.outer(gains, weights))
        return np.abs(np.delete(roots, np.abs(roots - 1).argmin())).max()

    rng = np.random.default_rng(season)
    for _ in range(40):
        alpha, phi = rng.uniform(0.01, 0.99), rng.choice([0.8, 0.98, 1])
        gamma = rng.uniform(0.01, 1) * (1 - alpha)
        beta = smoothing_kernels._greatest_beta.py_func(alpha, gamma, phi, season)
        assert radius(alpha, 0.99 * beta, gamma, phi) < 1
        assert beta == alpha or radius(alpha, 1.01 * beta, gamma, phi) > 1


@pytest.mark.parametrize(
    ("form", "damped", "season", "cause"),
    [
        ("MAM", None, 12, "above zero"),
        ("AAA", None, 1, "the series has none"),
        ("ANN", True, 12, "no trend to damp"),
    ],
)
def test_a_form_that_cannot_work_is_refused_with_one_that_does(form, damped, season, cause):
    values = np.append(sales(), 0)
    with pytest.raises(CircumflexError, match=cause) as refusal:
        fit_ets(values, season, form, damped)
    assert np.isfinite(fit_ets(values, season, str(refusal.value).split("'")[-2], damped).level)


@pytest.mark.parametrize("form", ["MMM", "AA", "ana"])
def test_an_unknown_form_is_refused(form):
    with pytest.raises(CircumflexError, match="three letters"):
        fit_ets(sales(), 12, form)


def test_a_state_with_no_seasonal_index_is_refused():
    with pytest.raises(CircumflexError, match="not valid"):
        dataclasses.replace(fit_ets(sales(), 12), indexes=np.empty(0)).check_state()
