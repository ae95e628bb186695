"""`sbf`: selection by a filter, inside each resample."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import circumflex as cx
from tests.support import cv


def wide(n_rows, n_columns, n_signals, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n_rows, n_columns)), np.arange(n_rows) % 2
    x[:, :n_signals] += 1.5 * y[:, None]
    return pd.DataFrame(x).add_prefix("g"), pd.Series(np.where(y, "ill", "well"), name="state")


def test_it_keeps_the_columns_that_pass_a_t_test():
    x, y = wide(80, 300, 5)
    fit = cx.sbf(x, y, "lda", p_value=0.01, control=cv())
    p = stats.ttest_ind(x[y == "ill"], x[y == "well"]).pvalue
    assert set(fit.selected) == set(x.columns[p <= 0.01])
    assert (fit.selection_frequency[x.columns[:5]] == 1).all()
    assert fit.predict(x[fit.selected]).equals(fit.predict(x))


def test_on_noise_the_filter_earns_nothing():
    fits = [
        cx.sbf(*wide(60, 2000, 0, seed), "lda", p_value=0.005, control=cv(5)) for seed in range(8)
    ]
    assert np.mean([fit.performance["Accuracy"] for fit in fits]) == pytest.approx(0.5, abs=0.08)


def test_a_row_that_lacks_every_selected_column_gets_no_prediction():
    x, y = wide(80, 20, 2)
    fit = cx.sbf(x, y, "lda", p_value=0.001, preprocess="medianImpute", control=cv())
    new = x[fit.selected][:3].copy()
    new.iloc[1], new.iloc[2, 0] = np.nan, np.nan
    with pytest.warns(cx.CircumflexWarning, match="every predictor in use is missing"):
        assert fit.predict(new).isna().tolist() == [False, True, False]


def test_recalibration_on_new_rows_keeps_the_selection_frequency():
    sonar = cx.load_dataset("sonar")
    fit = cx.sbf("Class ~ V1 + V11 + V36", sonar[::2], "glm", control="cv")
    assert fit.calibrated(new=sonar[1::2]).selection_frequency.equals(fit.selection_frequency)
