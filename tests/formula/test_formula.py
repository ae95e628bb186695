import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError
from tests.support import reference

TABLE = pd.DataFrame(
    {
        "y": [1.5, 2, 4, 3, 7, 6],
        "a": [1, 2, 3, 4, 5, 6],
        "b.c": [2.0, 1, 5, 3, 8, 4],
        "my col": [1.0, 0, 0, 1, 1, 0],
        "g": list("pqrpqr"),
    }
)


@pytest.mark.parametrize("case", reference("formula_cases"), ids=lambda case: case["formula"])
def test_design_matrices_are_rs(case):
    ours = cx.model_matrix(case["formula"], cx.load_dataset("iris"))
    assert [name.replace(" ", "") for name in ours] == [n.replace(" ", "") for n in case["names"]]
    assert_allclose(ours.iloc[case["rows"]], case["values"], atol=1e-8)


def test_dotted_and_back_quoted_names_work_inside_calls():
    matrix = cx.model_matrix("y ~ log(b.c) + I(`my col` * 2) + I(a^2) - 1", TABLE)
    assert_allclose(matrix.T, [np.log(TABLE["b.c"]), TABLE["my col"] * 2, TABLE["a"] ** 2])


def test_no_row_is_dropped():
    matrix = cx.model_matrix("y ~ a + g", TABLE.assign(a=TABLE["a"].mask(TABLE.index == 1)))
    assert matrix["a"].isna().tolist() == [False, True, False, False, False, False]


@pytest.mark.parametrize(
    "terms",
    [
        "__import__('os').getcwd()",
        "a.__class__",
        "I(a.real)",
        "I([x for x in a])",
        "eval('1')",
        "np.log(a)",
        "{a + 1}",
        "I(lambda: 1)",
        "a[0]",
    ],
)
def test_only_the_allowed_functions_run(terms):
    with pytest.raises(CircumflexError):
        cx.model_matrix(f"y ~ {terms}", TABLE)


def test_limits_are_named():
    with pytest.raises(CircumflexError, match="more than 50 deep"):
        cx.model_matrix("y ~ " + "log(" * 500 + "a" + ")" * 500, TABLE)
    wide = pd.DataFrame(np.zeros((3, 60))).add_prefix("v")
    with pytest.raises(CircumflexError, match="limit"):
        cx.model_matrix("~ .^12", wide)
    codes = pd.DataFrame(
        {"code": [f"c{i // 2}" for i in range(40_000)], "y": np.arange(40_000) / 7}
    )
    with pytest.raises(CircumflexError, match="'code' has 20,000 levels"):
        cx.train("y ~ .", codes, "rpart")


def test_ten_thousand_columns():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 10_001))).add_prefix("v ")
    assert len(cx.train("`v 0` ~ .", wide, "pls", control="none").predictors) == 10_000


WORDS = "y a b.c g . + - * : ^ / ( ) ( ) , ~ ` ' = 0 1 2 1e999 %in% | $ \\ df="
CALLS = "I( log( sqrt( poly( bs( ns( scale( factor( offset( month("
PIECES = [*WORDS.split(), *CALLS.split(), "`my col`"]


@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join) | st.text(max_size=12))
def test_any_text_gives_a_matrix_or_a_refusal(terms):
    with contextlib.suppress(CircumflexError):
        assert len(cx.model_matrix(f"y ~ {terms}", TABLE)) == len(TABLE)
