"""Each composition is a method, and so can be a part of any other."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import circumflex as cx
from circumflex.core.outcome import Outcome
from circumflex.core.step import StepChain
from circumflex.engine.auto import Auto
from circumflex.engine.recipes import Adjusted, Tuned
from circumflex.engine.stacking import Stack, blend_weights
from circumflex.methods.registry import get_method
from circumflex.methods.selection import Filtering
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.numbers import Quantiles
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.probabilities import Recalibration
from tests.support import cv, made_up

TABLE, NEW = made_up(120), made_up(300, seed=1)
COMPOSITIONS = {
    "pipeline": lambda method: Pipeline(method, StepChain()),
    "tuned": Tuned,
    "adjusted": lambda method: Adjusted(method, Recalibration()),
    "stack": lambda method: Stack({"own": method, "other": get_method("lda")}),
    "bag": lambda method: cx.bag(method, 2),
    "selection": lambda method: Filtering(method, "none"),
    "auto": lambda method: Auto({"own": method, "other": get_method("lda")}),
}


@pytest.mark.parametrize(
    ("outer", "inner"),
    [pair for pair in itertools.product(COMPOSITIONS, repeat=2) if pair != ("bag", "bag")],
)
def test_each_is_a_part_of_each(outer, inner, tmp_path):
    method = COMPOSITIONS[outer](COMPOSITIONS[inner](get_method("glm")))
    fit = cx.train("event ~ a + b", TABLE, method, control=cv(2), metric="ROC", n_jobs=1)
    plain = cx.train("event ~ a + b", TABLE, "glm", control="none")
    shares = fit.predict_proba(NEW)
    # Each of them is another way to the same linear boundary.
    assert np.corrcoef(shares.iloc[:, 0], plain.predict_proba(NEW).iloc[:, 0])[0, 1] > 0.85
    fit.save(tmp_path / "model")
    loaded = cx.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_proba(NEW), shares)
    pd.testing.assert_frame_equal(loaded.refit(TABLE, tune=True).predict_proba(NEW), shares)


def test_a_stack_is_tuned_inside_a_bag():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-3, 3, 450)})
    table["y"] = np.sin(2 * table["x"]) + rng.normal(0, 0.2, 450)
    method, grid = cx.bag(cx.stack(["lm", "knn"]), n_bags=3), {"knn.k": [5, 60]}
    fit = cx.train("y ~ x", table[:150], method, tune_grid=grid, control=cv())
    # Sixty neighbours span most of a wave, and a line follows none.
    assert fit.best_tune == {"knn.k": 5} and fit.results["RMSE"].max() > 0.5
    assert fit.performance["RMSE"] == pytest.approx(0.25, abs=0.06)
    assert fit.evaluate(table[150:])["RMSE"] == pytest.approx(0.25, abs=0.06)
    assert all(member.weights["knn"] > 0.8 for member in fit.final_model.members)
    assert_allclose(fit.predict_members(table).mean(axis=1), fit.predict(table))


def test_the_copies_of_a_bags_row_stay_together_in_its_members_folds():
    """On noise, one neighbour would look far better than the mean if it could find its own copy."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    method = cx.bag(cx.stack(["null", "knn"]), n_bags=5)
    fit = cx.train("y ~ x", table, method, params={"knn.k": 1}, control="none")
    assert np.mean([member.weights["knn"] for member in fit.final_model.members]) < 0.2


def test_the_weights_of_quantiles_give_the_least_pinball_loss():
    rng, outcome = np.random.default_rng(0), Quantiles(quantiles=(0.1, 0.5, 0.9))
    y = rng.exponential(size=2000)
    truth = -np.log1p(-np.array(outcome.quantiles))
    members = [np.tile(truth * factor, (len(y), 1)) for factor in (0.5, 2.0)]

    def loss(weight):
        misses = y[:, None] - weight * members[0] - (1 - weight) * members[1]
        return np.mean(misses * (np.array(outcome.quantiles) - (misses < 0)))

    weights = blend_weights([PredictedRows(outcome, y, outcome.answer(each)) for each in members])
    assert weights[0] == pytest.approx(minimize_scalar(loss, bounds=(0, 1)).x, abs=0.01)
    assert weights[0] == pytest.approx(2 / 3, abs=0.05)


def test_the_weights_of_independent_errors_go_by_their_precision():
    errors = np.array([[1, -1, 1, -1], [2, 2, -2, -2]], dtype=float)
    members = [PredictedRows(Outcome(), np.zeros(4), cx.Prediction(each)) for each in errors]
    assert_allclose(blend_weights(members), [0.8, 0.2], atol=1e-6)


def test_a_stack_predicts_the_kinds_of_outcome_that_all_of_its_members_serve():
    assert cx.stack(["polr", "lda"]).tasks == ("ordered classes",)
    assert cx.stack(["glm", "knn"]).tasks == ("two classes", "regression")
    assert cx.stack(["lm", "lda"]).tasks == ()


def test_a_stack_passes_on_what_its_members_final_fits_note():
    table = {"x": range(40), "y": ["no"] * 20 + ["yes"] * 20}
    alone = cx.train("y ~ x", table, "glm", control="none")
    stacked = cx.train("y ~ x", table, cx.stack(["glm", "lda"]), control="none")
    warned = {note.message for note in alone.notes if note.kind == "warning"}
    assert warned and warned <= {note.message for note in stacked.notes}
