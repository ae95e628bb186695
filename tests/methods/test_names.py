"""Each of caret's names gets an answer, and a user's own name wins."""

import importlib
import re
from importlib.metadata import EntryPoint

import pytest
from sklearn.dummy import DummyRegressor

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.errors import fold_name, worded
from circumflex.methods import registry
from circumflex.methods.registry import (
    ADVICE,
    ALIASES,
    BUILT_IN,
    SUBSTITUTES,
    VARIANTS,
    built_in_method,
    get_method,
)
from circumflex.results.trained import record_of
from tests.support import REFERENCE, cv, made_up, train_on
from tools import methods as manual

CARETS = (REFERENCE / "caret_methods.txt").read_text().split()
TABLE = made_up(60)


def test_each_of_carets_names_has_exactly_one_answer():
    refused = [name for names in ADVICE.values() for name in names.split()]
    answered = [*BUILT_IN, *ALIASES, *VARIANTS, *refused]
    assert len(CARETS) == 239 and len(set(map(fold_name, answered))) == len(answered)
    assert set(refused) <= set(CARETS) <= set(answered)


def test_a_refusal_names_the_substitute():
    for name, advice in SUBSTITUTES.items():
        refusal = f"'{name}' is not built in. {worded(advice)}"
        with pytest.raises(CircumflexError, match=re.escape(refusal)):
            get_method(name.lower())


@pytest.mark.parametrize("advice", ADVICE)
def test_the_advice_can_be_followed(advice):
    if ours := re.match(r"The nearest is '(.+?)'", advice):
        assert ours[1] in BUILT_IN
        if params := re.search(r"params=(\{.*\})", advice):
            known = {each.name: each for each in get_method(ours[1]).parameters}
            assert all(known[name].check(v) == v for name, v in eval(params[1]).items())
    else:
        calls, module = re.fullmatch(r"Pass (.+), from (\S+), as the method\.", advice).groups()
        for call in calls.split(" or "):
            assert get_method(eval(call, dict(vars(importlib.import_module(module))))).tasks


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_trains_and_is_saved_under_its_own_name(name, tmp_path):
    params = {"n_bags": 2} if "bag" in name else {}
    fit = train_on(TABLE, name, get_method(name).tasks[0], control=cv(2), params=params)
    fit.save(tmp_path / "model.cx")
    loaded = cx.load(tmp_path / "model.cx")
    assert loaded.method == name and loaded.predict(TABLE).equals(fit.predict(TABLE))
    assert "n_prune" not in fit.best_tune


def mean_method(called):
    class Mean(cx.Method):
        name, label, tasks = called, "The mean", ("regression",)

        def build(self, params, task):
            return DummyRegressor()

    return Mean


@pytest.mark.parametrize("name", ["ridge", "Ridge", "parRF", "gcvEarth", "kknn"])
def test_a_registered_method_wins(name):
    cx.register_method(mean_method(name))
    assert get_method(name.lower()).label == cx.list_methods().loc[name, "label"] == "The mean"
    assert cx.list_methods().index.str.lower().is_unique


def test_a_plug_in_wins_over_ours_and_a_registered_method_over_both(monkeypatch):
    point = EntryPoint("lm", "circumflex.methods.linear:Null", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(registry, "_plug_ins", lambda: {"lm": point})
    assert get_method("lm").name == "null"
    cx.register_method(mean_method("lm"))
    assert get_method("lm").label == "The mean"


def test_our_methods_are_not_built_on_a_users_namesake():
    cx.register_method(mean_method("rpart"))
    assert type(get_method("treebag").inner) is type(built_in_method("rpart"))


def test_a_saved_model_remembers_whose_method_it_was(tmp_path, monkeypatch):
    def reloaded(name):
        return record_of(cx.load(tmp_path / name)).chosen.inner.inner

    ours = cx.train("amount ~ a", TABLE, "ridge", control=cv())
    cx.register_method(mean_method("ridge"))
    ours.save(tmp_path / "ours.cx", slim=False)
    cx.train("amount ~ a", TABLE, "ridge", control=cv()).save(tmp_path / "own.cx", slim=False)
    assert (reloaded("ours.cx").label, reloaded("own.cx").label) == ("Ridge regression", "The mean")
    monkeypatch.setattr(registry, "_registered", {})
    with pytest.raises(CircumflexError, match="Call register_method before load"):
        reloaded("own.cx").build({}, "regression")


def test_the_table_of_carets_methods_is_current():
    assert manual.CARET_PAGE.read_text() == manual.caret_page()
