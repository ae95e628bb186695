"""`monotone=`, by sweeping a column over a fine grid for many rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.preprocessing import Normalizer, QuantileTransformer

import circumflex as cx
from circumflex import CircumflexError
from circumflex.engine import recipes
from circumflex.formula.direction import Directions
from circumflex.formula.expression import Evaluator, read_expression
from circumflex.tables.encoding import encode
from tests.support import cv, is_installed

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

TERMS = "debt + income + age + region"
RULES = {"debt": 1, "income": -1}
QUICK = {
    "gbm": {"n_trees": 30, "interaction_depth": 4},
    "lightgbm": {"num_iterations": 30, "learning_rate": 0.2},
    "xgbTree": {"nrounds": 30, "max_depth": 4},
    "catboost": {"iterations": 30, "learning_rate": 0.3},
}


def loans(n_rows, seed=0):
    """The truth waves in both columns, so a free model breaks both rules."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.uniform(1, 9, (n_rows, 4)), columns=["debt", "income", "age", "years"])
    rows["region"] = rng.choice(list("abcde"), n_rows)
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((40 * rows["debt"]).round(), "D")
    score = rows.eval("(debt - income) / 3 + sin(2 * debt) + cos(2 * income)")
    score += (rows["age"] - 5) * np.sin(rows["debt"]) / 2 + rows["region"].isin(["a", "d"])
    score += rng.normal(size=n_rows) / 2
    return rows.assign(
        loss=np.exp(score / 3),
        claims=rng.poisson(rows["years"] * np.exp(score / 3)),
        paid=np.where(score > 0.8, "no", "yes"),
        grade=pd.qcut(score, 3, labels=["a", "b", "c"]),
        ended=rng.integers(2, size=n_rows),
    )


TABLE = loans(400)
TABLE.loc[::9, "income"] = np.nan


def sweep(column, n_rows=60, n_points=100):
    """Rows with missing values where training had none, and with unseen levels."""
    rows, rng = loans(n_rows, seed=1), np.random.default_rng(2)
    rows.loc[::4, "region"] = "unseen"
    for name in ("debt", "income", "age", "region"):
        rows[name] = rows[name].mask(rng.random(n_rows) < 0.3)
    grid = np.linspace(0.2, 12, n_points)
    if column == "day":
        grid = pd.date_range("2023-12-01", "2025-03-01", n_points).round("D")
    return rows.loc[rows.index.repeat(n_points)].assign(**{column: np.tile(grid, n_rows)})


def steps(fit, column):
    """How each answer changes from one point of the grid to the next."""
    rows = sweep(column)
    if fit.classes:
        answers = [fit.predict_proba(rows)[fit.positive], fit.predict(rows).isin([fit.positive])]
    else:
        answers = [fit.predict(rows, original_scale=scale) for scale in (False, True)]
    if fit.task == "quantiles":
        answers.append(fit.predict_quantiles(rows))
    changes = np.diff(np.column_stack(answers).astype(float).reshape(60, 100, -1), axis=1)
    return changes[~np.isnan(changes).any(axis=(1, 2))]


def assert_keeps(fit, rules=RULES):
    assert fit.to_dict()["recipe"]["monotone"] == rules
    for column, direction in rules.items():
        changes = direction * steps(fit, column)
        assert changes.min() > -1e-12 and changes.max() > 1e-3


def train(formula=f"loss ~ {TERMS}", method="lightgbm", workflow=cx.train, **keywords):
    params = QUICK.get(method, QUICK["lightgbm"]) | keywords.pop("params", {})
    usual = {"monotone": RULES, "control": "none", "params": params, "n_jobs": 1}
    return workflow(formula, TABLE, method, **usual | keywords)


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        (f"log(loss) ~ {TERMS}", {"weights": "years"}),
        (f"paid ~ {TERMS}", {"positive": "no"}),
        (f"I(paid == 'no') ~ {TERMS}", {}),
    ],
)
def test_every_booster_keeps_rules_that_it_breaks_when_free(method, formula, keywords):
    if not is_installed(method):
        pytest.skip(f"{method} is not installed")
    assert_keeps(train(formula, method, **keywords))
    assert steps(train(formula, method, monotone=None, **keywords), "debt").min() < -0.01


@pytest.mark.parametrize(
    ("method", "objective"),
    [
        *(("lightgbm", each) for each in ("regression_l1", "huber", "poisson", "gamma", "tweedie")),
        *(("xgbTree", each) for each in ("poisson", "gamma", "tweedie")),
        ("catboost", "poisson"),
    ],
)
def test_every_loss_keeps_them(method, objective):
    if not is_installed(method):
        pytest.skip(f"{method} is not installed")
    assert_keeps(train(method=method, params={"objective": objective}))


def test_quantiles_keep_them_and_are_the_true_ones():
    assert_keeps(train(quantiles=[0.1, 0.6, 0.9]))
    rng, levels = np.random.default_rng(0), [0.1, 0.5, 0.9]
    x = rng.uniform(0, 10, 4000)
    rows = pd.DataFrame({"x": x, "y": 100 + x + (1 + x / 5) * rng.normal(size=len(x))})
    fit = cx.train("y ~ x", rows, "lightgbm", monotone={"x": 1}, quantiles=levels, control="none")
    at = np.linspace(1, 9, 30)[:, None]
    errors = fit.predict_quantiles({"x": at[:, 0]}) - (100 + at + (1 + at / 5) * norm.ppf(levels))
    assert np.abs(errors).mean().max() < 0.25


@pytest.mark.parametrize(
    "terms",
    [
        "log(debt) + I(-income) + age",
        "I(1 - 2 * sqrt(debt)) + scale(income) + I(debt > 5) + poly(age, 2)",
        "I(debt / abs(age)) + I(debt - income) + pmin(income, 6)",
        "debt * region + income + offset(log(debt))",
    ],
)
def test_terms_pass_the_direction_on(terms):
    assert_keeps(train(f"loss ~ {terms}"))


@pytest.mark.parametrize(
    "preprocess",
    [
        ["medianImpute", "nzv", "YeoJohnson", "center", "scale"],
        cx.Preprocess(["medianImpute", "target", "BoxCox", "center"], add_indicator=True),
        "range",
        [QuantileTransformer(n_quantiles=50), ("pca", ["age"])],
    ],
)
def test_steps_that_keep_the_order_keep_them(preprocess):
    assert_keeps(train(preprocess=preprocess))


def test_a_step_of_ones_own_must_declare_the_order_and_keep_its_columns():
    class Cube(cx.Step):
        names = None

        def transform(self, data):
            return data.with_x(data.x**3, self.names and list(map(cx.Column, self.names)))

    with pytest.raises(CircumflexError, match="'Cube' does not keep the order"):
        train(preprocess=Cube())
    Cube.keeps_order = True
    assert_keeps(train(preprocess=Cube()))
    Cube.names = "uvw"
    with pytest.raises(CircumflexError, match="A step made 'u' anew"):
        train(preprocess=Cube())


def test_expressions_go_the_way_that_their_form_says():
    rng = np.random.default_rng(0)
    forms = ["-({})", "log({})", "exp({})", "sqrt({})", "abs({})", "round({})", "({})^2", "({})^3"]
    forms += ["({})^0.5", "({})^-1", "log({}, 0.5)", "sin({})", "pmin({}, {})", "pmax({}, {})"]
    forms += [f"({{}}) {sign} ({{}})" for sign in ("+", "-", "*", "/", "<", ">=", "==", "%%")]

    def draw(depth):
        if not depth:
            return rng.choice(["x", "x", "z", "2", "-3"])
        return rng.choice(forms).format(draw(depth - 1), draw(rng.integers(depth)))

    x, z = np.meshgrid(np.linspace(-4, 4, 40), [-2.5, -0.5, 0.5, 3])
    evaluator, found = Evaluator(encode(pd.DataFrame({"x": x.ravel(), "z": z.ravel()}))), []
    for text in (draw(rng.integers(1, 4)) for _ in range(1500)):
        node = read_expression(text, frozenset("xz"))
        found.append(direction := Directions("x").of(node))
        if direction:
            for row in evaluator.numbers(node).reshape(x.shape):
                assert (direction * np.diff(row[np.isfinite(row)]) >= 0).all(), text
    assert min(found.count(1), found.count(-1)) > 50


def test_compositions_keep_them():
    formula, sampled = f"paid ~ {TERMS}", cx.TrainControl("cv", number=2, sampling="down")
    fit = train(formula, positive="no", control=sampled, tune_length=1)
    assert_keeps(fit.calibrated("isotonic").with_threshold("youden"))
    without = cx.train("paid ~ age", TABLE, "glm", positive="no", control=sampled)
    assert_keeps(cx.stack({"ruled": fit, "without": without}).calibrated())
    assert_keeps(train(formula, cx.bag("lightgbm", 3, "median"), positive="no"))
    assert_keeps(train(workflow=cx.rfe, sizes=[3]))
    own = {
        f"{name}.{key}": 10 for name, key in (("gbm", "n_trees"), ("lightgbm", "num_iterations"))
    }
    both = cx.stack(["gbm", "lightgbm"])
    assert_keeps(
        cx.train(f"loss ~ {TERMS}", TABLE, both, monotone=RULES, params=own, control="none")
    )


def test_auto_uses_only_members_that_can_and_its_file_and_refit_keep_them(tmp_path):
    rules = {"day": 1, "income": -1}
    formula = "paid ~ day + income + age + region"
    fit = cx.auto(formula, TABLE, n_candidates=3, monotone=rules, positive="no", control=cv(2))
    assert set(fit.leaderboard["method"]) == {"lightgbm"}
    assert_keeps(fit, rules)
    fit.save(tmp_path / "model.cx")
    again = cx.load(tmp_path / "model.cx").refit(loans(300, seed=5))
    assert_keeps(again, rules)
    assert (
        "Monotone: the probability of 'no' never falls as 'day' grows, and never rises as 'income' "
        "grows. Only models that can keep to that were tried."
    ) in " ".join(str(again).split())


def test_compare_sets_a_ruled_method_beside_a_free_one():
    quick = {"method": "gbm", "params": QUICK["gbm"]}
    methods = {"ruled": quick, "free": quick | {"monotone": None}, "lm": {}}
    result = cx.compare(f"loss ~ {TERMS}", TABLE, methods, monotone=RULES, control=cv(2))
    assert_keeps(result.fits["ruled"])
    assert "cannot keep to monotone=" in result.failures["lm"]
    assert "Monotone, in 'ruled': the prediction never falls" in str(result)
    with pytest.raises(CircumflexError, match="blending it with 'free' would undo"):
        cx.stack(result)


def test_an_adjustment_must_declare_that_it_keeps_the_order():
    class Rounding(cx.Adjustment):
        def apply(self, prediction, outcome):
            return prediction.with_arrays(values=prediction.values.round(1))

    fit = train()
    with pytest.raises(CircumflexError, match="set keeps_order = True"):
        fit.adjusted(Rounding())
    Rounding.keeps_order = True
    assert_keeps(fit.adjusted(Rounding()))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "ranger"}, "These can: gbm, lightgbm, ebm, xgbTree, catboost"),
        ({"method": cx.bag("lightgbm", 2, np.ptp)}, "cannot keep to monotone="),
        ({"monotone": {"dept": 1}}, "Did you mean 'debt'"),
        ({"monotone": {"years": 1}}, "'years' is no predictor"),
        ({"monotone": {"debt": 2}}, "and not 2"),
        ({"monotone": ["debt"]}, "Give each column its direction"),
        ({"monotone": {"region": 1}}, "'region' is read as labels"),
        ({"formula": f"grade ~ {TERMS}"}, r"the outcome I\(grade == 'c'\)"),
        ({"formula": f"Surv(years, ended) ~ {TERMS}"}, "whether the event came by a fixed time"),
        ({"formula": f"I(1 / loss) ~ {TERMS}"}, "could not hold on both scales"),
        ({"formula": "loss ~ poly(debt, 2) + income"}, "may both rise and fall"),
        ({"formula": "loss ~ cut(debt, 4) + income"}, "may both rise and fall"),
        ({"formula": "loss ~ I(debt / age) + income"}, r"I\(debt / abs\(age\)\)"),
        ({"formula": "loss ~ debt:region + income", "preprocess": "target"}, "may both rise"),
        ({"formula": "loss ~ I(debt + income)"}, "both ways"),
        ({"formula": "loss ~ debt + offset(income)"}, "is added as it is"),
        ({"preprocess": "pca"}, "'pca' does not keep the order of 'debt'"),
        ({"preprocess": "spatialSign"}, "does not keep the order"),
        ({"preprocess": Normalizer()}, "does not keep the order"),
        ({"preprocess": ("knnImpute", ["income"])}, "fills other columns from that one"),
        ({"preprocess": "bagImpute"}, "fills other columns from that one"),
        ({"formula": "loss ~ day", "monotone": {"day": 1}, "preprocess": "dateParts"}, "dateParts"),
    ],
)
def test_what_cannot_keep_them_is_refused_before_any_fit(keywords, message, monkeypatch):
    monkeypatch.delattr(recipes, "run")
    with pytest.raises(CircumflexError, match=message):
        train(**keywords)


def test_the_command_line_takes_them(shell, tmp_path):
    TABLE.to_csv(path := tmp_path / "loans.csv", index=False)
    given = path, "--formula", f"loss ~ {TERMS}", "--monotone", "debt=+1,income=-1"
    saving = "--candidates", 1, "--methods", "lightgbm", "--save", tmp_path / "model.cx"
    assert shell("auto", *given, *saving)[0] == 0
    assert_keeps(cx.load(tmp_path / "model.cx"))
    status, _, error = shell("train", *given, "--method", "lm")
    assert status == 2 and "cannot keep to --monotone" in error
