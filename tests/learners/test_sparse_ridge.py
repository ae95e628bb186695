"""`sparseRidge`, against the normal equations and against fits with no penalty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import circumflex as cx

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

RNG = np.random.default_rng(0)
N = 120
TABLE = pd.DataFrame({"a": 50 + 9 * RNG.normal(size=N), "shop": RNG.choice(list("pqrs"), N)})
SCORE = (TABLE["a"] - 50) / 9 + (TABLE["shop"] == "q")
TABLE = TABLE.assign(
    y=100 * (SCORE + RNG.normal(size=N)),
    kind=pd.qcut(SCORE + RNG.normal(size=N), 3, labels=list("uvw")).astype(str),
    event=np.where(SCORE + RNG.logistic(size=N) > 0, "yes", "no"),
    exposure=(exposure := RNG.uniform(1, 3, N)),
    count=RNG.poisson(exposure * np.exp(SCORE / 2)),
    days=RNG.exponential(np.exp(-SCORE)).round(1) + 0.1,
    died=RNG.random(N) < 0.8,
    weight=RNG.uniform(0.5, 2, N),
)


def train(formula, penalty, **more):
    params = {"penalty": penalty, "tolerance": 0}
    return cx.train(formula, TABLE, "sparseRidge", params=params, control="none", **more)


def test_terms_are_scaled_as_wholes_and_then_by_a_first_fit():
    x = cx.model_matrix("~ a + shop", TABLE).iloc[:, 1:].to_numpy()
    x, y, terms = x - x.mean(axis=0), TABLE["y"] - TABLE["y"].mean(), np.array([0, 1, 1, 1])

    def ridge(z, penalty):
        return np.linalg.solve(z.T @ z + penalty * np.eye(4), z.T @ y)

    z = x / np.sqrt(np.bincount(terms, x.var(axis=0)))[terms]
    lengths = np.sqrt(np.bincount(terms, ridge(z, 9) ** 2))
    z *= np.sqrt(lengths / lengths.max())[terms]
    expected = z @ ridge(z, 20) + TABLE["y"].mean()
    assert_allclose(train("y ~ a + shop", 20).predict(TABLE), expected, atol=1e-3)


@pytest.mark.parametrize("outcome", ["event", "kind"])
def test_one_term_gives_the_logistic_regression_of_scikit_learn(outcome):
    z = ((TABLE["a"] - TABLE["a"].mean()) / TABLE["a"].std(ddof=0)).to_frame()
    expected = LogisticRegression(C=1 / 5, tol=1e-12).fit(z, TABLE[outcome]).predict_proba(z)
    assert_allclose(train(f"{outcome} ~ a", 5).predict_proba(TABLE), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "method"),
    [("count ~ a + shop + offset(log(exposure))", "glm"), ("Surv(days, died) ~ a + shop", "coxph")],
)
def test_with_hardly_a_penalty_it_is_the_likelihoods_fit(formula, method):
    more = {"weights": "weight"} | ({"task": "regression"} if method == "glm" else {})
    plain = cx.train(formula, TABLE, method, control="none", **more)
    assert_allclose(train(formula, 1e-9, **more).predict(TABLE), plain.predict(TABLE), rtol=1e-4)
