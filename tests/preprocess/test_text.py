"""The terms of `tfidf`, and which categories are worded."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

import circumflex as cx
from circumflex.preprocess.worded import worded_categories
from circumflex.tables.encoding import encode

RNG = np.random.default_rng(0)
PIECES = st.sampled_from(["a", "ab", "Ab", "b,", "abc", "é", "cab!", "x-ray", "ΟΣ", " ", "\n", "7"])
TEXTS = st.lists(st.lists(PIECES, max_size=8).map(" ".join), min_size=1, max_size=45)


def weights(training, new=None, **options):
    steps = cx.Preprocess({"tfidf": ["t"]}, **options)
    steps.fit(pd.DataFrame({"t": pd.Categorical(training)}))
    return steps.transform(pd.DataFrame({"t": training if new is None else new}))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(TEXTS, TEXTS, st.booleans(), st.integers(1, 2))
def test_pairs_and_runs_have_the_weights_of_scikit_learn(training, new, sublinear, min_rows):
    training = [*training, "ab ab", "ab ab"]
    made = weights(
        training, new, pairs=True, characters=True, sublinear=sublinear, min_rows=min_rows
    )
    n_columns = 0
    for spelling, own in (
        ("t_{}", {"ngram_range": (1, 2)}),
        ("t_[{}]", {"analyzer": "char_wb", "ngram_range": (2, 4)}),
    ):
        theirs = TfidfVectorizer(sublinear_tf=sublinear, min_df=min_rows, **own).fit(training)
        names = list(map(spelling.format, theirs.get_feature_names_out()))
        assert_allclose(made[names], theirs.transform(new).toarray())
        n_columns += len(names)
    assert made.shape[1] == n_columns


def test_components_keep_the_products_of_texts_that_they_span():
    texts = ["red wine", "white wine", "red rose", "white rose tea"] * 3
    whole, parts = weights(texts).to_numpy(), weights(texts, components=9).to_numpy()
    assert parts.shape[1] == np.linalg.matrix_rank(whole)
    assert_allclose(parts @ parts.T, whole @ whole.T, atol=1e-12)
    first = weights(texts, components=1).to_numpy()
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(whole, 2))


def test_a_long_text_is_cut_between_words():
    assert list(weights(["red wine gums"] * 2, max_length=8)) == ["t_red", "t_wine"]
    assert list(weights(["red wine gums"] * 2, max_length=11)) == ["t_red", "t_wine"]


@pytest.mark.parametrize("options", [{}, {"pairs": True, "characters": True, "components": 3}])
def test_texts_with_no_terms_make_no_columns(options):
    assert weights(["", " ", None, ""], **options).shape == (4, 0)


def letters(low, high):
    return "".join(RNG.choice(list("abcdefghijklmnopqrstuvwxyz"), RNG.integers(low, high + 1)))


TITLES = [f"{a} {b}" for a in ("Senior", "Junior", "Chief", "Trainee") for b in "ABCDEF"]
TOWNS = [letters(5, 9).title() for _ in range(60)]


@pytest.mark.parametrize(
    ("labels", "is_worded"),
    [
        ([f"{title}-{letters(4, 4)}" for title in TITLES] * 10, True),
        (TOWNS[:3] * 100 + TOWNS, True),
        (
            [
                a + b
                for a in ("高级", "初级", "首席", "副")
                for b in ("经理", "工程师", "会计", "司机", "教师")
            ]
            * 9,
            True,
        ),
        (TOWNS * 10, False),
        ([f"{n:05}" for n in range(1000, 9000, 100)] * 3, False),
        ([f"Store number {n}" for n in range(80)] * 3, False),
        ([f"agent_{n}" for n in range(80)] * 3, False),
        ([f"SW{n} {n % 7}{letters(2, 2).upper()}" for n in range(80)] * 3, False),
        ([letters(6, 6).upper() for _ in range(80)] * 3, False),
        (list(range(80)) * 3, False),
    ],
)
def test_titles_and_typed_names_are_worded_and_codes_are_not(labels, is_worded):
    assert bool(worded_categories(encode(pd.DataFrame({"c": pd.Categorical(labels)})))) == is_worded
