"""A default file's thresholds, against those from all of the held-out predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError
from circumflex.analysis.binned import BinnedPredictions
from circumflex.core.model import Prediction
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.classes import Classes
from circumflex.pipeline.threshold import Threshold
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE = made_up(3000).assign(w=np.random.default_rng(0).uniform(1, 4, 3000))
OUTCOME = Classes(classes=("no", "yes"), positive=1)


def glm(formula="event ~ a + b", table=TABLE, **more):
    return cx.train(formula, table, "glm", **{"control": cv(5)} | more)


MODELS = {
    "weighted": lambda: glm(weights="w"),
    "bootstrap": lambda: glm(control=cx.TrainControl("boot", number=5)),
    "calibrated": lambda: cx.train("event ~ a + b", TABLE, "nb", control=cv(5)).calibrated(),
    "blend": lambda: cx.stack([glm(), glm("event ~ a + colour")]),
    "votes": lambda: cx.train("event ~ a + b", TABLE, "knn", params={"k": 9}, control=cv(5)),
}


def reloaded(fit, path):
    fit.save(path / "model.cx")
    return cx.load(path / "model.cx")


def scores(fit):
    found = fit.performance | record_of(fit).side_scores()
    return [found[name] for name in ("Accuracy", "Kappa", "Sens", "Spec")]


@pytest.mark.filterwarnings("ignore:.*holds training rows")
@pytest.mark.parametrize("name", MODELS)
def test_a_default_file_takes_each_rule_as_the_whole_model_does(name, tmp_path):
    slim = reloaded(fit := MODELS[name](), tmp_path)
    for rule in (0.3, "sensitivity=0.9", "specificity=0.9", "youden", "f1", "costs=1,4"):
        whole, slim = fit.with_threshold(rule), reloaded(slim.with_threshold(rule), tmp_path)
        assert np.mean(whole.predict(TABLE) == slim.predict(TABLE)) > 0.98
        # Two standard errors of a sensitivity on 1,500 events.
        assert_allclose(scores(slim), scores(whole), atol=0.02)
    figures = [list(each.corrected_performance().values()) for each in (slim, whole)]
    assert_allclose(*figures, atol=0.02)
    assert str(slim).count("binned counts") == 1
    tables = [cx.thresholder(each, [0.25])["Sensitivity"] for each in (slim, fit)]
    assert_allclose(*tables, atol=0.005)


def test_a_recalibration_on_new_rows_keeps_the_counts_of_those(tmp_path):
    fit = glm(table=TABLE[:400], control=cx.TrainControl("cv", sampling="down"))
    new = TABLE[400:][lambda t: (t["event"] == "no") | (t.index % 3 == 0)]
    keen = reloaded(fit.calibrated(new=new), tmp_path).with_threshold(sensitivity=0.8)
    found = keen.predict(new[new["event"] == "yes"]) == "yes"
    # The cut lies between bins, which have five rows.
    assert abs(found.sum() - 0.8 * len(found)) <= 5


def held_out(chances, events, weights=None, rows=None):
    prediction = Prediction.from_probabilities(np.column_stack([1 - chances, chances]))
    return PredictedRows(OUTCOME, events.astype(np.int64), prediction, weights, rows)


def test_a_threshold_fitted_to_noise_earns_nothing():
    """On the rows that chose it, Youden's cut would have a balanced accuracy near 0.56."""
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        binned = BinnedPredictions.of(held_out(rng.random(100), np.arange(100) % 2), 0)
        rows = binned.adjusted([Threshold("youden")], OUTCOME)
        found += score_one([named_metric("BalancedAccuracy")], rows).values()
    assert np.mean(found) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_no_bin_tells_a_rows_probability_or_weight(seed):
    rng = np.random.default_rng(seed)
    chances, weights = rng.random(83), rng.lognormal(size=83)
    events = rng.random(83) < chances / 2
    # Each row is held out three times, with much the same probability.
    rows = np.tile(np.arange(83), 3)
    entries = held_out(chances[rows] + rng.normal(0, 1e-9, 249), events[rows], weights[rows], rows)
    binned = BinnedPredictions.of(entries, 0)
    totals = binned.counts * binned.units / 3
    assert len(totals) <= 83 // 5
    assert not np.isclose(binned.chances[:, None], chances, 0, 1e-7).any()
    assert not np.isclose(totals[..., None], weights, 0, 1e-9).any()
    assert_allclose(totals.sum(axis=0), np.bincount(events, weights))


def test_a_class_too_small_to_hide_a_row_leaves_no_counts(tmp_path):
    table = pd.concat([TABLE[TABLE["event"] == "no"][:60], TABLE[TABLE["event"] == "yes"][:4]])
    slim = reloaded(glm("event ~ c", table, control=cv(2)), tmp_path)
    with pytest.raises(CircumflexError, match="slim=False"):
        slim.with_threshold("youden")
    assert slim.with_threshold(0.2).threshold == 0.2
