"""Boosted trees: the libraries' own answers from our arrays, stopping, and their traps."""

import hashlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import log_loss, roc_auc_score

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.arrays import double_cuts
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.core.running import Cancelled, cancelled_by, clock, collect_notes, collect_report
from circumflex.learners.boosting import with_lightgbm
from circumflex.learners.boosting.base import Rounds
from circumflex.learners.boosting.with_lightgbm import LightGbm
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from tests.storage.kept import FORMAT_2
from tests.support import cv, is_installed, made_up, round_trip

METHODS = [
    pytest.param(name, marks=pytest.mark.skipif(not is_installed(name), reason="It is an extra."))
    for name in ("lightgbm", "xgbTree", "catboost")
]
OPTIONS = FitOptions(seed=3)


def numbers(x, y, n_classes=0, **more):
    outcome = Classes(classes=tuple(range(n_classes))) if n_classes else Numbers()
    columns = tuple(Column(f"x{at}") for at in range(x.shape[1]))
    return Dataset(x, columns, np.asarray(y, np.int64 if n_classes else float), outcome, **more)


def mixed(n_classes=0, n_rows=600, seed=0):
    """Two numbers, and categories of 40, 4 and 2 levels, all with gaps."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 5))
    x[:, 2:] = rng.integers(0, [40, 4, 2], (n_rows, 3))
    y = x[:, 0] + x[:, 2] % 3 + (x[:, 3] == 1) + x[:, 4] + rng.normal(0, 0.3, n_rows)
    gaps = rng.random(x.shape) < 0.05
    x[gaps], y = np.nan, y + gaps @ [2, -2, 2, -2, 2]
    data = numbers(x, y.argsort().argsort() * n_classes // n_rows if n_classes else y, n_classes)
    categories = [Column(f"k{n}", "category", tuple(range(n))) for n in (40, 4, 2)]
    return replace(data, columns=(*data.columns[:2], *categories))


def fitted(name, data, options=OPTIONS, rounds=None, **params):
    method = get_method(name)
    return method.fit(data, method.complete({method.shared[0]: rounds, **params}), options)


def library_sums(name, monkeypatch):
    """A function that gives the raw scores of the library's latest model, by its own code."""
    library, models = importlib.import_module(get_method(name).package), []
    owner, call = (library.CatBoost, "fit") if name == "catboost" else (library.Booster, "update")
    original = getattr(owner, call)
    monkeypatch.setattr(
        owner, call, lambda self, *a, **k: models.append(self) or original(self, *a, **k)
    )

    def sums(x, shape):
        if name == "lightgbm":
            return models[-1].predict(x, raw_score=True)
        if name == "xgbTree":
            kinds = {"feature_types": list("qqccq"), "enable_categorical": True}
            rows = library.DMatrix(x, base_margin=np.zeros(shape), **kinds)
            return models[-1].predict(rows, output_margin=True)
        table = pd.DataFrame(x).fillna({2: -1, 3: -1}).astype({2: int, 3: int})
        return models[-1].predict(table, prediction_type="RawFormulaVal")

    return sums


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("name", METHODS)
def test_our_arrays_give_the_librarys_own_scores(name, n_classes, monkeypatch):
    theirs = library_sums(name, monkeypatch)
    more = {"one_hot_max_size": 5} if name == "catboost" and n_classes == 2 else {}
    model = round_trip(fitted(name, mixed(n_classes), rounds=25, **more))
    x = np.vstack([mixed().x, mixed(seed=1).x])
    ours = model.trees_.sums(x, model.loss_.n_scores, [25 * model.loss_.n_scores])[0]
    assert ours.std() > 0.2
    assert_allclose(ours, theirs(x, ours.shape).reshape(ours.shape), atol=1e-5)


@given(st.floats(-(2.0**100), 2.0**100, width=32))
def test_a_double_cut_is_the_last_number_that_rounds_to_the_single_one(single):
    cut = double_cuts(np.array([single]))[0]
    assert np.float32(cut) == single < np.float32(np.nextafter(cut, np.inf))


def test_lightgbm_takes_penalties_in_the_outcomes_units():
    import lightgbm

    data = mixed()
    data = replace(data, y=1000 * data.y)
    given_ = {"lambda_l1": 4000, "min_gain_to_split": 5e6, "lambda_l2": 2, "feature_fraction": 1}
    given_ |= {
        "num_leaves": 8,
        "learning_rate": 0.1,
        "min_data_per_group": 100,
        "cat_smooth": 10,
        "bagging_fraction": 1,
    }
    rows = lightgbm.Dataset(data.x, data.y, categorical_feature=[2, 3])
    theirs = lightgbm.train(given_ | {"min_data_in_bin": 1, "verbosity": -1}, rows, 30)
    ours = fitted("lightgbm", data, rounds=30, **given_)
    assert_allclose(ours.predict_dataset(data).values, theirs.predict(data.x), atol=0.01)


@pytest.mark.filterwarnings("ignore:LightGBM found no split")
def test_rounds_that_find_no_split_keep_their_place():
    x = np.column_stack([np.arange(100.0), np.arange(100) % 2])
    data, params = numbers(x, x[:, 0] >= 50), {"feature_fraction": 0.5, "min_gain_to_split": 0.01}
    longest = fitted("lightgbm", data, rounds=20, **params)
    assert 0 < (~longest.trees_.is_split[longest.trees_.roots]).sum() < 20
    for rounds in (1, 7, 13):
        alone = fitted("lightgbm", data, rounds=rounds, **params).predict_dataset(data)
        assert_array_equal(longest.predict_stages(data, [20, rounds]).values[1], alone.values)


@pytest.mark.parametrize("name", METHODS)
def test_what_training_never_saw_goes_the_way_of_most_rows(name):
    x = np.column_stack([np.repeat([0.0, 1, 2, 3], [30, 100, 100, 100]), np.zeros(330)])
    x[::11, 1] = -1
    data = numbers(x, 10 * (x[:, 0] == 0) + 5 * x[:, 1])
    data = replace(data, columns=(Column("k", "category", tuple("abcde")), data.columns[1]))
    new = data.with_x(np.array([[4, 0], [99, 0], [np.nan, 0], [1, np.nan], [0, 0], [1, -1]]))
    predicted = fitted(name, data, rounds=100).predict_dataset(new.without_outcome()).values
    assert_allclose(predicted, [0, 0, 0, 0, 10, -5], atol=0.7)


@pytest.mark.parametrize("name", ["gbm", "lightgbm"])
def test_a_gap_that_binning_could_miss_is_learned(name, monkeypatch):
    monkeypatch.setattr(with_lightgbm, "_ROWS_SAMPLED_FOR_BINS", 100)
    x = np.random.default_rng(0).normal(size=(5000, 1))
    x[:2] = np.nan
    data = numbers(x, 10 * np.isnan(x[:, 0]))
    leaf = {"n_min_obs_in_node": 1} if name == "gbm" else {"min_data_in_leaf": 1, "lambda_l2": 0}
    assert fitted(name, data, rounds=60, **leaf).predict([[np.nan]]) > 8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gbm_does_not_diverge_on_a_rare_class(n_classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40_000, 4))
    y = np.where(
        rng.random(40_000) < expit(1.1 * x[:, 0] - 7), 0, rng.integers(1, n_classes, 40_000)
    )
    model = fitted(
        "gbm", numbers(x[:20_000], y[:20_000], n_classes), rounds=100, interaction_depth=3
    )
    rare = y[20_000:] == 0
    null = log_loss(rare, np.full(20_000, rare.mean()))
    assert log_loss(rare, model.predict_proba(x[20_000:])[:, 0]) < 1.1 * null


FORKING = """
import os, signal, numpy as np
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.learners.boosting.with_lightgbm import LightGbmRegressor
x = np.random.default_rng(0).normal(size=(60_000, 2))
options = FitOptions(threads=2)
def fit():
    data = Dataset(x, (Column("a"), Column("b")), x[:, 0].copy())
    return LightGbmRegressor(num_iterations=3).fit_dataset(data, options).trees_.values
first = fit()
if not os.fork():
    signal.alarm(60)
    os._exit(int((fit() != first).any()))
raise SystemExit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_forked_child_fits_after_its_parent_used_threads():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKING], check=True)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("name", ["gbm", "lightgbm"])
def test_a_sparse_design_gives_the_dense_answers(name, form):
    data, new = mixed(2), mixed(seed=1)
    data.x[:, 0] = 1 + np.nan_to_num(data.x[:, 0])
    data.x[:, 1] = np.where(data.x[:, 1] > 1, data.x[:, 1], 0)
    rounds = 30 if name == "gbm" else None
    expected = fitted(name, data, rounds=rounds).predict_dataset(new).probabilities
    model = fitted(name, replace(data, x=form(data.x)), rounds=rounds)
    assert_allclose(model.predict_dataset(replace(new, x=form(new.x))).probabilities, expected)


def test_gbm_shares_bins_without_changing_an_answer():
    data = mixed()
    for seed, least in enumerate([250, 5, 5]):
        params = {"options": FitOptions(seed), "rounds": 9, "n_min_obs_in_node": least}
        shared, alone = (fitted("gbm", d, bag_fraction=0.9, **params) for d in (data, mixed()))
        assert_array_equal(shared.predict(data.x), alone.predict(data.x))


@given(st.lists(st.integers(0, 50), min_size=1, max_size=40), st.integers(1, 8))
def test_stopping_keeps_the_best_round_and_waits_its_patience(losses, patience):
    rounds = Rounds(len(losses), patience, None)
    while rounds.another(losses[rounds.done]):
        pass
    assert rounds.kept == 1 + np.argmin(losses[: rounds.done])
    assert rounds.done == min(len(losses), rounds.kept + patience)


def test_the_rows_to_stop_by_share_no_copy_group_or_time_with_the_rest(monkeypatch):
    seen, grow = [], LightGbm.grow
    monkeypatch.setattr(LightGbm, "grow", lambda *a: seen.append(a[1:3]) or grow(*a))
    labels = np.arange(600) % 50
    for data in (mixed().take(labels), replace(mixed(), groups=labels)):
        fitted("lightgbm", data, early_stopping_rounds=1)
        assert not np.intersect1d(*(part.units for part in seen[-1])).size
    fitted("lightgbm", replace(mixed(), time=labels * 1.0), early_stopping_rounds=1)
    assert seen[-1][0].time.max() < seen[-1][1].time.min()


def test_lightgbm_finds_an_interaction_in_a_narrow_table():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = x[:, 0] * x[:, 1] > 0
    assert (fitted("lightgbm", numbers(x, y, 2), rounds=50).predict(x) == y).mean() > 0.95


@pytest.mark.parametrize("name", METHODS)
def test_one_fit_serves_every_number_of_rounds(name):
    method, data = get_method(name), mixed(2, 200)
    candidates = [method.complete({method.shared[0]: rounds}) for rounds in (210, 4, None)]
    keys = [method.fit_key(each) for each in candidates]
    assert keys[0] == keys[1] != keys[2]
    shared = method.predict_group(data, data, candidates[:2], OPTIONS).probabilities
    assert_allclose(shared[1], fitted(name, data, rounds=4).predict_dataset(data).probabilities)


def test_early_stopping_finds_nothing_in_noise():
    areas = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        data = replace(mixed(2, 400, seed), y=rng.integers(0, 2, 400))
        train, test = data.take(rng.integers(0, 200, 200)), data.take(np.arange(200, 400))
        shares = (
            fitted("lightgbm", train, early_stopping_rounds=10).predict_dataset(test).probabilities
        )
        areas.append(roc_auc_score(test.y, shares[:, 1]))
    assert np.mean(areas) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", METHODS)
def test_a_fit_obeys_its_deadline_and_a_cancellation(name):
    with collect_notes() as notes, collect_report() as said:
        fitted(name, mixed(), FitOptions(deadline=clock()), rounds=1000)
    assert said == {"rounds": 20} and "ran out of time" in notes[0]
    with cancelled_by(lambda: True), pytest.raises(Cancelled):
        fitted(name, mixed(), rounds=1000)


def test_the_refit_takes_the_rounds_that_the_resamples_found():
    method = get_method("lightgbm")
    with collect_report() as said:
        model = fitted("lightgbm", mixed(), learning_rate=0.3)
    assert said == {"rounds": model.n_rounds_} and model.n_rounds_ > 5
    reports = [{"rounds": 40}, {"rounds": 80}, {}]
    for asked, expected in [(None, 60), (30, 30), (500, 60)]:
        params = method.complete({"num_iterations": asked})
        assert method.refit_params(params, reports) == params | {"num_iterations": expected}
        assert method.refit_params(params, []) == params


def test_train_refits_on_every_row_for_the_resamples_mean_rounds(monkeypatch):
    fits, grow = [], LightGbm.grow
    monkeypatch.setattr(LightGbm, "grow", lambda *a: fits.append(a[1:4]) or grow(*a))
    fit = cx.train("amount ~ a + b", made_up(), "lightgbm", control=cv(), tune_length=1)
    *resamples, (rows, validation, _) = fits
    assert len(resamples) == 3 and len(rows) == 120 and validation is None
    assert fit.final_model.n_rounds_ == round(np.mean([rounds.kept for *_, rounds in resamples]))


def test_one_group_leaves_no_rows_to_stop_by():
    with collect_notes() as notes:
        model = fitted("lightgbm", replace(mixed(), groups=np.zeros(600, np.int64)))
    assert model.n_rounds_ == 100 and "No rows could be set aside" in notes[0]


@pytest.mark.parametrize("name", METHODS)
def test_a_resample_may_lack_classes_or_any_signal(name):
    data = mixed(4, 200)
    for kept in ([0, 2, 3], [1, 3], [2]):
        train = data.take(np.flatnonzero(np.isin(data.y, kept)))
        with collect_notes():
            shares = fitted(name, train, rounds=3).predict_dataset(data).probabilities
        assert_array_equal(np.flatnonzero(shares.any(axis=0)), kept)
    with collect_notes() as notes:
        flat = fitted(name, numbers(np.ones((40, 2)), np.arange(40)), rounds=3)
    assert flat.predict([[1, 1]]) == pytest.approx(19.5) and "no split" in notes[0]


def rates(objective):
    """With one yes-or-no predictor, each objective's optimum has a closed form."""
    rng = np.random.default_rng(0)
    x, exposure = np.arange(400)[:, None] % 2.0, rng.uniform(1, 20, 400)
    y = rng.poisson(exposure * (0.5 + 2 * x[:, 0])) + (objective == "gamma") * 0.5
    weights, power = rng.uniform(1, 3, 400), {"gamma": 2, "tweedie": 1.5}.get(objective, 1)
    above, below = weights * y * exposure ** (1 - power), weights * exposure ** (2 - power)
    best = np.array([above[at::2].sum() / below[at::2].sum() for at in (0, 1)])
    return numbers(x, y, weights=weights, offset=np.log(exposure)), exposure * np.tile(best, 200)


@pytest.mark.parametrize("objective", [None, "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("name", METHODS)
def test_counts_and_amounts_reach_the_optimum_beside_an_offset(name, objective):
    (declared,) = (each for each in get_method(name).parameters if each.name == "objective")
    if objective and objective not in declared.choices:
        with pytest.raises(CircumflexError, match="Unknown objective"):
            declared.check(objective)
        return
    data, expected = rates(objective)
    with collect_notes() as notes:
        rate = {"eta" if name == "xgbTree" else "learning_rate": 0.5}
        rate |= {"bagging_fraction": 1} if name == "lightgbm" else {}
        model = fitted(name, data, rounds=60, objective=objective, **rate)
    assert_allclose(model.predict_dataset(data).values, expected, rtol=1e-3)
    assert bool(notes) == (objective is None)


@pytest.mark.parametrize("positive", [0, 1])
def test_an_offset_adds_to_a_number_or_to_the_events_log_odds(positive):
    rng = np.random.default_rng(0)
    x, offset = np.arange(2000)[:, None] % 2.0, rng.normal(0, 2, 2000)
    data = numbers(x, 1e9 * offset + x[:, 0], offset=1e9 * offset)
    model = fitted("lightgbm", data, rounds=30, learning_rate=0.5, bagging_fraction=1)
    assert_allclose(model.predict_dataset(data).values, data.y, rtol=0, atol=1e-3)
    risk = expit(offset + x[:, 0])
    data = numbers(x, (rng.random(2000) < risk) == positive, 2, offset=offset)
    data = replace(data, outcome=replace(data.outcome, positive=positive))
    model = fitted("lightgbm", data, rounds=30, learning_rate=0.5, bagging_fraction=1)
    assert_allclose(model.predict_dataset(data).probabilities[:, positive], risk, atol=0.06)


@pytest.mark.parametrize(
    ("formula", "objective", "message"),
    [
        ("amount ~ a", "poisson", "negative in"),
        ("zeros ~ a", "gamma", "Use objective='tweedie'"),
        ("kind ~ a", "binary", "does not suit 'kind'"),
        ("kind ~ a + offset(b)", None, "An offset is for a number or for two classes"),
    ],
)
def test_an_objective_that_does_not_suit_is_refused(formula, objective, message):
    table = made_up().assign(zeros=lambda t: t["amount"].clip(lower=0))
    with pytest.raises(CircumflexError, match=message):
        cx.train(formula, table, "lightgbm", params={"objective": objective})


@dataclass(frozen=True)
class SomeQuantiles(Numbers):
    kind = "quantiles"
    quantiles: tuple = (0.1, 0.5, 0.52, 0.9)


@pytest.mark.parametrize("rounds", [None, 40])
def test_quantiles_follow_the_spread_and_never_cross(rounds):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(4000) % 2.0, rng.normal(size=4000)])
    spread = 1 + 3 * x[:, 0]
    data = replace(numbers(x, 50 + spread * rng.normal(size=4000)), outcome=SomeQuantiles())
    model = fitted("lightgbm", data, rounds=rounds, num_leaves=3, learning_rate=0.2)
    answer = model.predict_dataset(data)
    quantiles = answer.arrays["quantiles"]
    assert (np.diff(quantiles) >= 0).all() and (answer.values == quantiles[:, 1]).all()
    misses = (quantiles - 50) / spread[:, None] - norm.ppf(data.outcome.quantiles)
    assert np.abs(misses).mean(axis=0).max() < 0.2


@pytest.mark.parametrize("name", ["gbm", "lightgbm"])
def test_levels_alone_earn_no_importance(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"real": rng.integers(0, 2, 500), "noise": rng.integers(0, 30, 500)})
    table = table.astype({"noise": "category"}).assign(y=0.6 * table["real"] + rng.normal(size=500))
    params = (
        {"n_trees": 150, "interaction_depth": 3, "n_min_obs_in_node": 3} if name == "gbm" else {}
    )
    fit = cx.train("y ~ .", table, name, control=cv(5), tune_length=1, params=params)
    importance = cx.var_imp(fit, scale=False).importance
    assert importance["noise"] < importance["real"] / 2


@pytest.fixture(scope="module")
def models():
    return {name: fitted(name, mixed(3), rounds=2) for name in ("gbm", "lightgbm")}


def predicts_or_is_refused(model):
    try:
        shares = round_trip(model).predict_dataset(mixed(n_rows=50)).probabilities
    except CircumflexError:
        return True
    return shares.shape == (50, 3)


EDITS = st.sampled_from([-(2**31), -99, -2, -1, 0, 1, 2, 5, 99, 2**31 - 1])


@settings(max_examples=120)
@given(
    st.sampled_from(["roots", "columns", "jumps", "rules.first", "rules.table", "rules.words"]),
    st.integers(0, 10**6),
    EDITS,
)
def test_edited_trees_are_refused_or_harmless(models, field, place, value):
    model = round_trip(models["lightgbm"])
    array = attrgetter(field)(model.trees_)
    array.flat[place % array.size] = np.int64(value).astype(array.dtype)
    assert predicts_or_is_refused(model)


@settings(max_examples=60)
@given(st.integers(0, 10**6), EDITS | st.sampled_from(["", "nan", "1e999", "x", "1 1"]))
def test_an_old_files_edited_text_is_refused_or_harmless(tmp_path_factory, place, value):
    with zipfile.ZipFile(FORMAT_2 / "gbm-many.cx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    state = parts["model.json"].decode()
    numbers = re.compile(r"-?\d[\d.e-]*")
    found = list(numbers.finditer(state, state.index("Tree=0"), state.index("end of trees")))
    start, end = found[place % len(found)].span()
    parts["model.json"] = f"{state[:start]}{value}{state[end:]}".encode()
    manifest = json.loads(parts["manifest.json"])
    manifest["sha256"]["model.json"] = hashlib.sha256(parts["model.json"]).hexdigest()
    parts["manifest.json"] = json.dumps(manifest)
    path = tmp_path_factory.getbasetemp() / "edited.cx"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    try:
        fit = cx.load(path)
    except CircumflexError as error:
        assert "Cannot open" in str(error) and "changed after" not in str(error)
    else:
        n_columns = fit.final_model.n_features_in_
        assert fit.final_model.predict_proba(np.eye(n_columns)).shape == (n_columns, 3)


def test_a_tree_with_a_loop_is_refused(models):
    model = round_trip(models["lightgbm"])
    model.trees_.jumps[0] = 0
    with pytest.raises(CircumflexError, match="a tree's loop"):
        round_trip(model)


@pytest.mark.parametrize(("name", "extra"), [("xgbTree", "xgboost"), ("catboost", "catboost")])
def test_a_missing_extra_is_named_and_its_saved_model_still_predicts(
    name, extra, monkeypatch, tmp_path
):
    table = made_up()
    if installed := importlib.util.find_spec(extra):
        fit = cx.train(
            "kind ~ a + colour", table, name, control="none", params={get_method(name).shared[0]: 5}
        )
        fit.save(tmp_path / "model.cx")
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(CircumflexError, match=re.escape(f"pip install 'circumflex[{extra}]'")):
        cx.train("kind ~ a", table, name)
    if installed:
        assert cx.load(tmp_path / "model.cx").predict_proba(table).equals(fit.predict_proba(table))


@pytest.mark.parametrize(("n_levels", "n_each"), [(50, 10), (120, 5)])
def test_lightgbm_uses_levels_of_few_rows(n_levels, n_each):
    rng, shop = np.random.default_rng(0), np.repeat(np.arange(n_levels), n_each)
    means = 3 * rng.normal(size=n_levels)[shop]
    table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "y": means + rng.normal(size=len(shop))})
    predicted = cx.train("y ~ .", table, "lightgbm", control="none").predict(table)
    # The levels' own means would miss by 0.45 with five rows, and ignoring them by 3.
    assert np.sqrt(np.mean(np.square(predicted - means))) < 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "keywords", [{"quantiles": [0.5]}, {"params": {"objective": "regression_l1"}}], ids=str
)
def test_lightgbms_median_leaves_a_tie_at_either_end(sign, keywords):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    spent = (rng.random(1000) < expit(2 * x - 0.8)) * rng.gamma(8, 12, 1000)
    table = pd.DataFrame({"x": x, "y": 7 + sign * spent})
    fit = cx.train("y ~ x", table, "lightgbm", control="none", **keywords)
    # The true medians of `spent` are 0 and 87.
    low, high = sign * (fit.predict({"x": [-1.5, 1.5]}) - 7)
    assert abs(low) < 1 and 65 < high < 110


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (1.7e12, 1), (0, 1e40)])
def test_a_column_that_single_precision_would_lose(name, origin, unit):
    z = np.random.default_rng(0).uniform(-1000, 1000, 300)
    table = pd.DataFrame({"x": origin + unit * z, "y": np.sin(z / 50)})
    table.loc[:4, "x"] = [np.nan, np.nan, 0, 0, 0] if origin else np.nan
    params = {get_method(name).shared[0]: 150}
    fit = cx.train("y ~ x", table[:250], name, params=params, control="none")
    assert fit.evaluate(table[250:])["R2"] > 0.85


@pytest.mark.skipif(not is_installed("catboost"), reason="It needs the extra.")
def test_catboost_stumps_that_find_no_split():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.choice(list("abcdef"), 80), "x": rng.normal(size=80)})
    table["y"] = 3 * table["x"] + rng.normal(size=80)
    params = {"depth": 1, "rsm": 0.3, "learning_rate": 0.3}
    fit = cx.train("y ~ .", table, "catboost", params=params, control="none")
    assert fit.evaluate(table)["R2"] > 0.7
