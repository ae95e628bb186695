import io
import re
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot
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
    "untuned": (lambda **ax: regression().plot(**ax), "the score in each resample"),
    "roc": (lambda **ax: cx.roc_plot(compared(), **ax), ODD_LABEL),
    "precision": (lambda **ax: cx.precision_recall(classifier()).plot(**ax), ODD_LABEL),
    "lift": (lambda **ax: cx.lift(classifier()).plot(**ax), ODD_LABEL),
    "calibration": (lambda **ax: cx.calibration(classifier()).plot(**ax), ODD_LABEL),
    "confusion": (lambda **ax: classifier().evaluate(TABLE).plot(**ax), ODD_LABEL),
    "importance": (lambda **ax: cx.var_imp(classifier()).plot(**ax), ODD_NAME),
    "effect": (lambda **ax: cx.effect(regression(), ODD_NAME).plot(**ax), ODD_NAME),
    "map": (lambda **ax: cx.effect(classifier(), ["b", ODD_NAME]).plot(**ax), ODD_LABEL),
    "one row": (lambda **ax: regression().explain(X.head(3)).plot(2, **ax), ODD_NAME),
    "all rows": (lambda **ax: classifier().explain(X.head(9)).plot(**ax), ODD_LABEL),
    "decision": (lambda **ax: cx.decision_curve(compared()).plot(**ax), ODD_LABEL),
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


def test_a_waterfall_runs_from_the_base_to_the_prediction():
    fit = cx.train("amount ~ b + c + colour", TABLE, method="lm", control="none")
    result = fit.explain(TABLE.iloc[5:8])
    bars = result.plot(6, top=2).patches
    assert len(bars) == 3 and bars[0].get_x() == pytest.approx(result.base)
    assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(fit.predict(TABLE)[6])


@pytest.mark.parametrize("columns", ["day", "flag", ["colour", "b"], ["flag", "colour"]])
def test_an_effect_plots_each_kind_of_column_and_keeps_the_classes_order(columns):
    table = TABLE[["b", "colour"]].assign(
        day=pd.date_range("2024", periods=len(TABLE)), flag=TABLE["c"] > TABLE["c"].median()
    )
    order = ["small", ODD_LABEL, "large"]
    fit = cx.train(table, pd.qcut(TABLE["amount"], 3, order), "lda", control="none")
    said = words(cx.effect(fit, columns).plot())
    assert sorted(order, key=said.index) == order


def test_calibration_of_a_rare_event_fills_its_axes():
    rng = np.random.default_rng(0)
    chances = rng.beta(2, 38, 5000)
    curve = cx.calibration(score=chances, observed=rng.random(5000) < chances)
    ax = curve.plot()
    assert curve.curve["observed"].max() < ax.get_ylim()[1] == ax.get_xlim()[1] < 0.3
    assert ax.get_xscale() == "linear" and "0.1" in words(ax)
    assert_allclose(ax.lines[1].get_xydata(), curve.smooth[["predicted", "observed"]])


def test_calibration_spreads_out_bins_that_crowd_at_zero():
    rng = np.random.default_rng(0)
    chances = rng.beta(0.3, 6, 5000)
    curve = cx.calibration(score=chances, observed=rng.random(5000) < chances)
    ax = curve.plot()
    assert "square-root" in words(ax)
    across = (ax.transData - ax.transAxes).transform(ax.lines[-1].get_xydata())[:, 0]
    assert np.median(across) > 0.15


def test_decision_curves_share_a_plot():
    ax = cx.decision_curve(classifier()).plot("tree")
    legend = cx.decision_curve(classifier("lda")).plot("line", ax=ax).get_legend()
    assert [t.get_text() for t in legend.texts] == ["tree", "line", "act on all", "act on none"]


def test_a_comparisons_boxes_mark_the_means_of_its_table():
    result = compared()
    (means,) = [line.get_xdata() for line in result.plot().lines if line.get_marker() == "D"]
    assert_allclose(means, result.leaderboard["Accuracy"].drop("null"))


def test_a_trees_box_keeps_a_class_apart_from_its_share():
    fit = cx.train(X, pd.qcut(TABLE["amount"], 3, [1, 2, 3]), "rpart", control="none")
    assert re.search(r"→ \d \(33%\)", cx.tree_plot(fit).texts[0].get_text())


def test_plots_use_the_users_font_and_fall_back_for_chinese(monkeypatch):
    fonts = font_manager.fontManager
    monkeypatch.setattr(
        fonts, "ttflist", [*fonts.ttflist, replace(fonts.ttflist[0], name="Microsoft YaHei")]
    )
    with mpl.rc_context({"font.family": "serif"}):
        families = regression().plot().xaxis.label.get_fontfamily()
    assert families[0] == "serif" and "Microsoft YaHei" in families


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
        (lambda: regression().explain(X.head(3)).plot(7), "labels are '?0"),
        (lambda: cx.boundary_plot(regression(), "bb"), "Did you mean 'b'"),
        (lambda: cx.feature_plot(TABLE, "event", "boxes"), "Did you mean 'box'"),
        (lambda: cx.diagnostic_plot(classifier(), "leverage"), "for 'lm' and 'glm'"),
        (lambda: cx.train(X, TABLE["c"], "lm", control="none").plot(), "not resampled"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(draw, message):
    with pytest.raises(CircumflexError, match=message):
        draw()


def test_a_boundary_plot_refuses_a_time_to_an_event():
    fit = cx.train("Surv(rfstime, status) ~ nodes + pgr", cx.load_dataset("gbsg"), "coxph")
    with pytest.raises(cx.CircumflexError, match="is for classes or a number"):
        cx.boundary_plot(fit)
