import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex import CircumflexError
from circumflex.report.plots.features import KINDS
from tests.support import cv, made_up

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# As mathematics, the first would fail to draw. Legends drop names like the second.
ODD_NAME, ODD_LABEL = r"$\oops_é$ <b>", "_$ça^^$"
TABLE = made_up().rename(columns={"a": ODD_NAME}).replace({"event": {"yes": ODD_LABEL}})
X = TABLE[[ODD_NAME, "b"]]


def classifier(method="rpart", **more):
    return cx.train(X, TABLE["event"], method, control=cv(), positive=ODD_LABEL, **more)


def regression():
    return cx.train(X, TABLE["amount"], "lm", control=cv())


def compared():
    return cx.compare(X, TABLE["event"], {ODD_LABEL: "lda", "knn": {}}, control=cv())


def words(drawn):
    """All text in the figure, once it has been drawn outside the plot's own style."""
    drawn.figure.savefig(io.BytesIO(), dpi=40)
    return " ".join(" ".join(text.get_text().split()) for text in drawn.figure.findobj(Text))


ONE_PANEL = {
    "profile": (lambda **ax: classifier().plot(**ax), "chosen"),
    "untuned": (lambda **ax: regression().plot(**ax), "nothing was tuned"),
    "roc": (lambda **ax: cx.roc_plot(compared(), **ax), ODD_LABEL),
    "precision": (lambda **ax: cx.precision_recall(classifier()).plot(**ax), ODD_LABEL),
    "lift": (lambda **ax: cx.lift(classifier()).plot(**ax), ODD_LABEL),
    "calibration": (lambda **ax: cx.calibration(classifier()).plot(**ax), ODD_LABEL),
    "confusion": (lambda **ax: classifier().evaluate(TABLE).plot(**ax), ODD_LABEL),
    "importance": (lambda **ax: cx.var_imp(classifier()).plot(**ax), ODD_NAME),
    "boxes": (lambda **ax: compared().plot(**ax), ODD_LABEL),
    "dots": (lambda **ax: compared().plot("dot", **ax), ODD_LABEL),
    "boundary": (lambda **ax: cx.boundary_plot(classifier(), **ax), ODD_LABEL),
    "surface": (lambda **ax: cx.boundary_plot(regression(), **ax), ODD_NAME),
    "curve": (lambda **ax: cx.boundary_plot(regression(), ODD_NAME, **ax), "typical values"),
    "tree": (lambda **ax: cx.tree_plot(classifier(), **ax), ODD_NAME),
    "learning": (lambda **ax: cx.learning_curve(classifier(), **ax), "held-out"),
    "residuals": (lambda **ax: cx.diagnostic_plot(regression(), ODD_NAME, **ax), ODD_NAME),
    "feature": (
        lambda **ax: cx.feature_plot(TABLE, "event", "density", columns="b", **ax),
        ODD_LABEL,
    ),
}


@pytest.mark.parametrize("name", ONE_PANEL)
def test_a_plot_draws_on_given_axes_keeps_text_and_leaves_the_settings(name, monkeypatch):
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("A plot must not call show."))
    draw, expected = ONE_PANEL[name]
    _, own = pyplot.subplots()
    before = dict(mpl.rcParams)
    assert draw(ax=own) is own
    drawn = draw()
    assert expected in words(drawn) and expected in words(own)
    assert name == "tree" or (drawn.get_xlabel() and drawn.get_ylabel())
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize("outcome", ["event", "amount"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_feature_plot_takes_each_kind_of_column(kind, outcome):
    table = TABLE[[ODD_NAME, "colour", outcome]].assign(
        day=pd.date_range("2024", periods=len(TABLE)),
        gappy=TABLE["b"].mask(TABLE["b"] > 4),
        flag=TABLE["b"] > 2,
    )
    assert ODD_NAME in words(cx.feature_plot(table, outcome, kind))


@pytest.mark.parametrize("n_tuned", [1, 2, 3, 4, 5])
def test_the_profile_marks_the_choice(n_tuned):
    grid = {"n_trees": [3, 6, 9], "shrinkage": [0.1, 0.5], "interaction_depth": [1, 2],
            "n_min_obs_in_node": [2, 9], "bag_fraction": [0.5, 1]}  # fmt: skip
    fit = classifier("gbm", tune_grid=dict(list(grid.items())[:n_tuned]))
    lines = [line for ax in fit.plot().figure.axes for line in ax.lines]
    (ring,) = [line.get_xydata() for line in lines if line.get_markerfacecolor() == "none"]
    assert_allclose(ring, [[fit.best_tune["n_trees"], fit.performance["Accuracy"]]])


def test_the_boundary_is_where_the_prediction_changes():
    fit = classifier("lda")
    vertices = cx.boundary_plot(fit).collections[0].get_paths()[0].vertices
    assert_allclose(fit.predict_proba(vertices), 0.5, atol=0.02)


def test_rows_on_one_spot_hide_no_class():
    table = pd.DataFrame({"a": [0, 0, 1, 1] * 50, "b": [0, 1, 0, 1] * 50})
    fit = cx.train(table, ["no"] * 100 + ["yes"] * 100, "lda", control=cv())
    ax = cx.boundary_plot(fit)
    dots = ax.collections[-1]
    assert len(np.unique(dots.get_offsets(), axis=0)) == 200
    assert_allclose(dots.get_offsets(), dots.get_offsets().round(), atol=0.012)
    assert "moved apart" in ax.get_title("left")
    assert len(np.unique(dots.get_facecolors()[-20:], axis=0)) == 2


def test_leverage_is_the_hat_matrixs_diagonal():
    design = np.column_stack([np.ones(len(X)), X])
    drawn = cx.diagnostic_plot(regression(), "leverage").collections[0].get_offsets()
    assert_allclose(drawn[:, 0], np.diag(design @ np.linalg.pinv(design)))
    assert len(cx.diagnostic_plot(regression(), color="colour", data=TABLE).axes) == 4


def test_the_learning_curve_ends_at_the_resampled_score():
    fit = regression()
    held_out, training = (line.get_ydata() for line in cx.learning_curve(fit).lines)
    assert held_out[-1] == pytest.approx(fit.performance["RMSE"])
    assert training[0] < held_out[0]


def test_large_inputs_are_cut_down_and_say_so():
    rng = np.random.default_rng(0)
    tall = pd.DataFrame({"x": rng.normal(size=1_000_000), "y": rng.integers(50, size=1_000_000)})
    tall["y"] = tall["y"].astype("category")
    said = words(cx.feature_plot(tall, "y", "strip"))
    assert "sample of 5,000 of 1,000,000 rows" in said and "7 of 50" in said
    assert "15 of 50 classes" in words(
        cx.confusion_matrix(predicted=tall["y"], observed=tall["y"]).plot()
    )
    wide = pd.DataFrame(rng.normal(size=(400, 500)))
    assert "first 20 of 500 predictors" in words(cx.feature_plot(wide))
    tree = cx.train(
        wide, wide[0] + wide[1], "rpart", params={"cp": 0, "min_bucket": 1}, control="none"
    )
    assert "top 20 of 500 predictors" in words(cx.var_imp(tree).plot())
    assert "nodes)" in words(cx.tree_plot(tree))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: cx.tree_plot(regression()), "rpart"),
        (lambda: cx.boundary_plot(regression(), "bb"), "Did you mean 'b'"),
        (lambda: cx.feature_plot(TABLE, "event", "boxes"), "Did you mean 'box'"),
        (lambda: cx.diagnostic_plot(classifier(), "leverage"), "for 'lm' and 'glm'"),
        (lambda: cx.train(X, TABLE["c"], "lm", control="none").plot(), "not resampled"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(draw, message):
    with pytest.raises(CircumflexError, match=message):
        draw()
