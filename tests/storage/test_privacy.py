"""What a default file gives away, and what it can still tell."""

import re
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import circumflex as cx
from circumflex.core.privacy import pooled_values
from circumflex.results.trained import record_of
from tests.support import QUESTIONS, cv, logistic, made_up, messy, reloaded

TABLE = made_up(150)


def said_on_saving(fit, folder):
    with warnings.catch_warnings(record=True, action="always") as said:
        fit.save(folder / "model.cx")
    return " ".join(str(each.message) for each in said)


def text_of(folder):
    with zipfile.ZipFile(folder / "model.cx") as archive:
        return b"".join(map(archive.read, ("model.json", "record.json"))).decode()


@given(st.lists(st.integers(-30, 30), min_size=5, max_size=60))
def test_pooled_values_keep_their_order_and_total_and_none_is_rare(given_values):
    values = np.sort(given_values).astype(float)
    pooled = pooled_values(values)
    assert pooled.sum() == pytest.approx(values.sum(), abs=1e-9) and (np.diff(pooled) >= 0).all()
    assert np.unique(pooled, return_counts=True)[1].min() >= 5


def people(n_rows, seed):
    table, first = logistic(n_rows, seed=seed), seed * n_rows
    names = range(first, first + n_rows)
    return table.assign(
        email=[f"user{i}@clinic.example" if i % 2 else None for i in names],
        remark=[f"Case{i} tested positive" if i % 7 == 0 else "none" for i in names],
        story=[f"seen at the clinic today by nurse{i // 4} on ward{i}" for i in names],
    )


def test_autos_file_holds_no_ones_address_remark_or_word(tmp_path):
    fit = cx.auto("y ~ x + email + remark + story", people(120, 0), n_candidates=3, control=cv(2))
    for model in (fit, fit.refit(people(120, 1))):
        assert not said_on_saving(model, tmp_path)
        assert not re.search(r"user\d|Case\d|nurse\d|ward\d", text_of(tmp_path))
    with pytest.warns(cx.CircumflexWarning, match="'remark' has a level that training seldom"):
        assert_allclose(fit.predict_proba(people(120, 0)), fit.predict_proba())


@pytest.mark.parametrize("problem", ["regression", "two classes", "quantiles", "survival"])
def test_no_member_of_auto_holds_rows(problem, tmp_path, monkeypatch):
    def evenly(members, evenness):
        return np.full(len(members), 1 / len(members))

    monkeypatch.setattr("circumflex.engine.stacking.blend_weights", evenly)
    outcome, keywords = QUESTIONS[problem]
    fit = cx.auto(f"{outcome} ~ a + b", TABLE, n_candidates=13, control=cv(2), **keywords)
    assert len(fit.final_model.weights) >= 6 and not said_on_saving(fit, tmp_path)


WORDS = make_pipeline(make_column_transformer((TfidfVectorizer(), "review")), Ridge())
SCALED_ROWS = make_pipeline(StandardScaler(), Nystroem(n_components=40), Ridge())


@pytest.mark.parametrize(
    ("formula", "method", "steps", "named"),
    [
        ("amount ~ a + b", "glmnet", [Nystroem(n_components=40)], "values of 'a', 'b'"),
        ("amount ~ a + b", "glmnet", ["range", Nystroem(n_components=40)], "values of 'a', 'b'"),
        ("amount ~ a + b", SCALED_ROWS, None, "values of 'a', 'b'"),
        ("amount ~ a + colour", "gam", "scale", "values of 'a'."),
        ("amount ~ a + b", "ranger", None, "values of 'amount'"),
        ("Surv(a, c > 2) ~ b", "coxph", None, "values of 'Surv"),
        ("amount ~ shop", "lm", None, "labels of 'shop' that fewer than 5"),
        ("amount ~ review", "glmnet", "tfidf", "words of 'review' that fewer than 5"),
        ("amount ~ review", WORDS, None, "words of 'review'"),
    ],
)
def test_saving_says_what_can_be_read_back(formula, method, steps, named, tmp_path):
    reviews = [f"a fine parcel from sender{i // 2} to {i}" for i in range(150)]
    table = TABLE.assign(shop=messy(150)["shop"], review=reviews)
    fit = cx.train(formula, table, method, preprocess=steps, control="none")
    assert named in said_on_saving(fit, tmp_path)
    loaded = cx.load(tmp_path / "model.cx")
    assert named in said_on_saving(loaded, tmp_path)


def test_whole_rows_of_round_values_are_found(tmp_path):
    table = (made_up(400)[["a", "b", "c", "amount"]] * 8).round()
    fit = cx.train("amount ~ .", table, "glmnet", preprocess=[Nystroem()], control="none")
    assert "values of 'a', 'b', 'c'" in said_on_saving(fit, tmp_path)


@pytest.mark.parametrize("method", ["glm", "ranger", "treebag", "C5.0", "auto"])
def test_heaped_amounts_and_shared_labels_are_no_alarm(method, tmp_path):
    """Incomes are rounded to different places, and a forest's cuts between them equal others."""
    rng = np.random.default_rng(0)
    units = rng.choice([1, 100, 500, 1000], 3000, p=[0.1, 0.15, 0.15, 0.6])
    table = pd.DataFrame({f"count{at}": rng.geometric(0.02 / at, 3000) for at in range(1, 6)})
    table["income"] = (rng.lognormal(11, 0.5, 3000) / units).round() * units
    table["late"] = rng.random(3000) < 0.3
    if method == "auto":
        table["fence"] = ["none", *rng.choice(["wood", "wire"], 2999)]
        table["pool"] = rng.choice(["none", "small"], 3000)
        fit = cx.auto("late ~ .", table, n_candidates=5, control=cv(2))
    else:
        fit = cx.train("late ~ .", table, method, control="none")
    assert not said_on_saving(fit, tmp_path)


@pytest.mark.parametrize("method", ["lm", "rpart", "gbm", "lightgbm", "earth", "nnet"])
@pytest.mark.parametrize("decimals", [0, 2])
def test_round_values_that_turn_up_by_chance_are_no_alarm(method, decimals, tmp_path):
    table = (made_up(400)[["a", "b", "amount"]] * (1 if decimals else 60)).round(decimals)
    assert not said_on_saving(cx.train("amount ~ .", table, method, control="none"), tmp_path)


def test_a_file_notices_its_training_rows_among_others(tmp_path):
    table = made_up(400).assign(review=messy(400)["review"])
    for formula, steps in (("event ~ a + b", None), ("event ~ review", "tfidf")):
        fit = cx.train(formula, table[:300], "glmnet", preprocess=steps, control="none")
        loaded = reloaded(fit, tmp_path)
        for rows in (table.sample(frac=1, random_state=0), table[:150]):
            assert "trained the model" in " ".join(loaded.evaluate(rows).cautions)
        assert not loaded.evaluate(table[300:]).cautions
    rounded = made_up(1600).round(1)
    fit = cx.train("event ~ a + b", rounded[:1000], "glm", control="none", groups=False)
    for model in (fit, reloaded(fit, tmp_path)):
        assert model.evaluate(rounded[200:1200]).cautions
        assert not model.evaluate(rounded[1000:]).cautions
    small = reloaded(cx.train("event ~ a", table[:15], "glm", control="none"), tmp_path)
    assert "About 15 of these" in small.evaluate(table[:25]).cautions[0]


def test_a_file_cannot_tell_whether_one_row_trained_it(tmp_path):
    """The best test of a row is its own counter. With noise of variance 5, its AUC is 0.62."""
    from circumflex.intake import seen_rows

    table = made_up(4000)
    loaded = reloaded(cx.train("amount ~ a + b", table[:2000], "lm", control="none"), tmp_path)
    rows = record_of(cx.train("amount ~ a + b", table, "lm", control="none")).history.data
    counters, hashes = (
        record_of(loaded).sketches()["trained"].counters,
        seen_rows._hashes(rows, record_of(loaded).schema),
    )
    evidence = [counters @ seen_rows._counted(each[None], len(counters)) for each in hashes]
    assert cx.roc(score=evidence, observed=table.index < 2000).auc == pytest.approx(0.62, abs=0.03)
    assert not any(loaded.evaluate(table[at : at + 2]).cautions for at in range(20))


def test_the_riskiest_rows_are_explained_against_typical_ones(tmp_path):
    fit = cx.train("amount ~ a + b", TABLE, "lm", weights="c", control="none")
    top, slopes = TABLE.nlargest(5, "a"), fit.coefficient_table()["estimate"][1:]
    means = np.average(TABLE[["a", "b"]], axis=0, weights=TABLE["c"])
    explained = reloaded(fit, tmp_path).explain(top)
    assert_allclose(explained.contributions, (top[["a", "b"]] - means) * slopes)
    pd.testing.assert_frame_equal(explained.contributions, fit.explain(top).contributions)
