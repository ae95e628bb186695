"""Exponential smoothing and the theta method against R's forecast package.

R's search stops short of the greatest likelihood. Where a deviance is quadratic, a fit that is `d`
above the least has a mean within sqrt(d) standard errors of the best fit's. The standard error of
a whole forecast is greater than that of its mean, so it bounds the difference too.
"""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from circumflex.learners.series import smoothing
from circumflex.learners.series.smoothing import Estimate, Form, fit_ets
from circumflex.learners.series.smoothing_kernels import deviance, smooth
from circumflex.learners.series.theta import fit_theta
from tests.support import reference

CASES = reference("series_cases")
#: What two searches that have both converged may still differ by, in deviance.
SLACK = 1e-4


def form_of(fit):
    error, trend, season = fit["form"]
    return Form(error, trend + "d" * fit["damped"], season)


def series(name):
    return np.array(CASES[name]["values"], float), CASES[name]["season"]


FITS = [
    pytest.param(name, fit, id=f"{name}-{''.join(form_of(fit))}")
    for name, case in CASES.items()
    for fit in case["forms"] or [case["chosen"]]
]


def estimate(name, form):
    """Our fit, with its deviance on the scale of the series."""
    values, season = series(name)
    (fit,) = smoothing.estimates(values / values.max(), season, [form])
    return fit._replace(deviance=fit.deviance + 2 * len(values) * np.log(values.max()))


def errors_apart(model, fit):
    """The greatest difference from R's forecasts, in R's standard errors."""
    return np.abs((model.forecast(len(fit["forecast"])) - fit["forecast"]) / fit["error"]).max()


@pytest.mark.parametrize(("name", "fit"), FITS)
def test_rs_parameters_give_rs_likelihood_and_forecasts(name, fit):
    (values, season), form = series(name), form_of(fit)
    given = {"beta": 0, "gamma": 0, "phi": 1, "b": 0, "s1": 0} | fit["parameters"] | fit["states"]
    # R lists the seasonal states from the latest back.
    indexes = [f"s{i}" for i in range(1 if form.season == "N" else season, 0, -1)]
    model = np.array(
        [given[key] for key in ["alpha", "beta", "gamma", "phi", "l", "b", *indexes]], float
    )
    path, multiplies = np.empty((3, len(values))), form.season == "M"
    smooth(values, model.copy(), multiplies, np.inf, path)
    ours = deviance(values, path, form.error == "M", multiplies, np.empty(len(values)))
    at_rs = Estimate(form, model, ours, np.nan, form.n_parameters(season), len(values))
    assert_allclose([-ours / 2, at_rs.aicc], [fit["log_likelihood"], fit["aicc"]], rtol=1e-9)
    final = smoothing.smoothed(values, form, model, at_rs.n_parameters)
    if (form.trend, form.season) == ("Ad", "M"):
        # In this form alone, R's forecasts leave the first step undamped, unlike its likelihood.
        final = dataclasses.replace(
            final, slope=final.slope / final.phi, beta=final.beta / final.phi
        )
    assert_allclose(final.forecast(len(fit["forecast"])), fit["forecast"], rtol=1e-8)


@pytest.mark.parametrize(("name", "fit"), FITS)
def test_a_form_fits_no_worse_than_in_r_and_forecasts_alike(name, fit):
    gain = -2 * fit["log_likelihood"] - estimate(name, form_of(fit)).deviance + SLACK
    assert gain >= 0
    assert errors_apart(fit_ets(*series(name), fit["form"], fit["damped"]), fit) <= np.sqrt(gain)


@pytest.mark.parametrize("name", CASES)
def test_the_chosen_form_is_rs_or_has_a_lower_aicc(name):
    model, rs = fit_ets(*series(name)), CASES[name]["chosen"]
    assert estimate(name, Form(model.error, model.trend, model.season)).aicc <= rs["aicc"] + SLACK
    # Another form may have another trend, so the bound is R's own 80% interval.
    assert errors_apart(model, rs) <= 1.2816


@pytest.mark.parametrize("name", [name for name in CASES if name != "signed"])
def test_theta_is_rs(name):
    assert errors_apart(fit_theta(*series(name)), CASES[name]["theta"]) <= np.sqrt(SLACK)


def test_theta_adds_the_season_of_a_signed_series_where_r_multiplies():
    values, season = series("signed")
    model = fit_theta(values, season)
    assert model.description == "Theta, seasonal"
    assert_allclose(fit_theta(values - 50, season).forecast(9), model.forecast(9) - 50, rtol=1e-6)
