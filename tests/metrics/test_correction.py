import numpy as np
import pytest

from circumflex.core.model import Prediction
from circumflex.metrics.correction import (
    HeldOutCandidates,
    corrected_score,
    interaction,
    mutual_share,
    noise_share,
)
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers

ACCURACY, MAE = named_metric("Accuracy"), named_metric("MAE")


def estimates(predictions, metric, resamples, rng, periods=None, n_columns=1):
    scores, units = score_all([metric], predictions)[:, 0], np.arange(len(predictions))
    contest = HeldOutCandidates(predictions, scores, units, resamples, periods, n_columns)
    return corrected_score(contest, metric, scores.max() if metric.maximize else scores.min(), rng)


def guesses(predicted, observed):
    return PredictedRows(
        Classes("y", (0, 1)), observed.astype(int), Prediction(predicted.astype(int))
    )


@pytest.mark.parametrize("n_rows", [400, 4000])
def test_one_split_of_one_model_gets_the_binomial_interval(n_rows):
    rng = np.random.default_rng(0)
    observed = np.arange(n_rows) % 2
    predictions = guesses((observed ^ (np.arange(n_rows) < 0.3 * n_rows))[None], observed)
    runs = [estimates(predictions, ACCURACY, np.zeros(n_rows, int), rng) for _ in range(10)]
    centre, lower, upper = np.mean(runs, axis=0)
    assert centre == pytest.approx(0.7)
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(0.21 / n_rows), rel=0.1)


def test_folds_of_wide_noise_cover_chance():
    folds, covered, plain = np.arange(60) % 10, [], []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(60, 200)), rng.choice([-1, 1], 60)
        # Each row is predicted by its likeness to the rows of the other folds.
        predictions = guesses(((x @ x.T * (folds[:, None] != folds)) @ y > 0)[None], y > 0)
        centre, lower, upper = estimates(predictions, ACCURACY, folds, rng, n_columns=200)
        covered.append(lower <= 0.5 <= upper)
        plain.append(abs(centre - 0.5) <= 1.96 * np.sqrt(0.25 / 60))
    assert np.mean(plain) < 0.92 <= np.mean(covered)


def test_errors_that_days_share_are_drawn_by_the_stretch():
    days, covered = np.arange(600) // 10, []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        shocks = np.convolve(rng.normal(size=61), [0.6, 0.6], "valid")
        errors = shocks[days] + np.sqrt(0.28) * rng.normal(size=600)
        predictions = PredictedRows(Numbers(), errors, Prediction(np.zeros((1, 600))))
        _, lower, upper = estimates(predictions, MAE, days // 12, rng, periods=days)
        covered.append(lower <= np.sqrt(2 / np.pi) <= upper)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_folds_train_on_each_other_and_one_split_does_not():
    rng, rows = np.random.default_rng(0), np.arange(50)
    assert mutual_share(rows, rows % 5, rng) == 1
    assert mutual_share(rows, 0 * rows, rng) == 0


def test_a_constant_prediction_has_no_interaction_with_the_outcome():
    rng, rows = np.random.default_rng(0), np.arange(200)
    constant = PredictedRows(Numbers(), rng.normal(size=200), Prediction(np.zeros(200)))
    assert interaction(constant, MAE, rows, rng)[0] == pytest.approx(0)
    share, unskilled = interaction(
        guesses(rng.integers(2, size=200), rows % 2), ACCURACY, rows, rng
    )
    assert share > 0.7
    assert unskilled == pytest.approx(0.5, abs=0.01)


def test_the_share_of_noise_inverts_the_skill_of_a_linear_score():
    strength, n_columns = 90, 10
    skill = strength / np.sqrt(strength + n_columns) + 1.96 * np.sqrt(2)
    assert noise_share(skill, n_columns) == pytest.approx(0.1)
    assert noise_share(0.0, n_columns) == noise_share(np.nan, n_columns) == 1
