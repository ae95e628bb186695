"""The step `embed`: on a tiny encoder of random weights, and on a real one where it can be had."""

import os
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.preprocess import encoder
from tests.encoders import WIDTH, write_encoder
from tests.support import cv

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

RNG = np.random.default_rng(0)
WORDS = RNG.choice(["good", "bad", "late", "cheap", "parcel", "very"], (40, 6))
ONCE = pd.DataFrame({"review": [" ".join(each) for each in WORDS], "y": (WORDS == "good").sum(1)})
TABLE = pd.concat([ONCE, ONCE[:10]], ignore_index=True).assign(a=RNG.normal(size=50))

#: The first four numbers by onnxruntime, from Xenova/all-MiniLM-L6-v2, pooled and normalised.
BY_ONNXRUNTIME = {
    "The parcel came late.": [0.020532, 0.018050, 0.052004, 0.026224],
    "Senior Café Manager, 很满意": [-0.007545, 0.035711, 0.092552, 0.036647],
    "": [-0.118838, 0.048299, -0.002548, -0.011011],
}


@pytest.fixture
def folder(tmp_path):
    return write_encoder(tmp_path / "encoder")


def train(model, **more):
    keywords = {"preprocess": f"embed:{model}", "control": cv(3), "task": "regression"} | more
    return cx.train("y ~ review + a", TABLE, "lm", **keywords)


@pytest.mark.skipif(
    not os.environ.get("CIRCUMFLEX_DOWNLOAD"), reason="Set CIRCUMFLEX_DOWNLOAD=1 to fetch a model."
)
def test_a_model_of_the_hub_gives_what_onnxruntime_does(tmp_path):
    steps = cx.Preprocess({"embed": ["text"]}, model=encoder.EXAMPLE)
    made = steps.fit_transform(pd.DataFrame({"text": list(BY_ONNXRUNTIME)}))
    assert made.shape == (3, 384)
    assert_allclose(made.iloc[:, :4], list(BY_ONNXRUNTIME.values()), atol=2e-6)

    pets, cars = ["dog", "cat", "horse", "rabbit", "goat"], ["bus", "car", "lorry", "van", "train"]
    table = pd.DataFrame({"word": pets + cars, "kind": ["animal"] * 5 + ["vehicle"] * 5})
    fit = cx.train(
        "kind ~ word",
        table,
        "sparseRidge",
        preprocess={f"embed:{encoder.EXAMPLE}": "word"},
        control="none",
    )
    fit.save(tmp_path / "model.cx")
    new = {"word": ["sheep", "motorbike"]}
    assert cx.load(tmp_path / "model.cx").predict(new).tolist() == ["animal", "vehicle"]


def test_each_distinct_text_is_embedded_once(folder, monkeypatch):
    encoder.from_folder(folder)
    asked, embed = [], encoder.Encoder.embed
    monkeypatch.setattr(encoder.Encoder, "embed", lambda e, t: asked.append(t) or embed(e, t))
    train(folder, control=cv(5), n_jobs=2)
    assert sorted(asked) == sorted(set(TABLE["review"]))


def test_a_missing_text_is_an_empty_one_and_a_long_one_is_cut(folder):
    steps = cx.Preprocess("embed", model=folder).fit(TABLE[["review"]])
    texts = [None, "", "good " * 30, "good " * 9000, "Good \ud800"]
    made = steps.transform(pd.DataFrame({"review": pd.Series(texts, dtype=object)})).to_numpy()
    assert made.shape == (5, WIDTH)
    assert (made[0] == made[1]).all() and (made[2] == made[3]).all()
    assert_allclose(np.linalg.norm(made, axis=1), 1)


def test_a_saved_model_notices_other_weights(folder, tmp_path):
    fit = train(folder)
    expected = fit.predict(TABLE)
    fit.save(tmp_path / "model.cx")
    write_encoder(folder, seed=1)
    loaded = cx.load(tmp_path / "model.cx")
    with pytest.raises(cx.CircumflexError, match="not those that this model was trained with"):
        loaded.predict(TABLE)
    write_encoder(folder)
    assert loaded.predict(TABLE).equals(expected)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(cx.CircumflexError, match=r"lacks 'model\.safetensors'"):
        cx.load(tmp_path / "model.cx").predict(TABLE)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mpnet"}, "its type is 'mpnet'"),
        ({"pooling": "max"}, "its pooling is 'max'"),
        ({"num_hidden_layers": 2}, "it lacks 'encoder.layer.1"),
    ],
)
def test_a_model_of_another_kind_is_refused(tmp_path, changes, cause):
    with pytest.raises(cx.CircumflexError, match=cause):
        train(write_encoder(tmp_path, **changes))


def test_it_needs_a_named_model_and_its_extra(folder, monkeypatch):
    with pytest.raises(cx.CircumflexError, match="embed:sentence-transformers/all-MiniLM-L6-v2"):
        train("", preprocess="embed")
    with pytest.raises(cx.CircumflexError, match="is no folder"):
        train(folder / "absent")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(cx.CircumflexError, match="the embed extra"):
        train(folder)


def test_auto_embeds_only_when_asked(folder):
    keywords = {"n_candidates": 2, "task": "regression"}
    assert "embed" not in "".join(cx.auto("y ~ .", TABLE, **keywords).leaderboard["preprocess"])
    own = {"meaning": {"method": "sparseRidge", "preprocess": f"embed:{folder}"}}
    board = cx.auto("y ~ .", TABLE, methods=own, **keywords).leaderboard
    assert board.loc["meaning", "preprocess"] == "medianImpute, embed"
