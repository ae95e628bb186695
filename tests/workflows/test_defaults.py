"""One test for each way in which the defaults differ from caret's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from tests.support import cv, made_up

TABLE = made_up()
EVENT = TABLE["event"] == "yes"


def train(formula="amount ~ a + b + colour", table=TABLE, method="lm", **more):
    return cx.train(formula, table, method, **{"control": cv(), **more})


def printed(fit):
    return " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("other", "event", "positive"),
    [
        (False, True, True),
        (0, 1, 1),
        ("no", "yes", "yes"),
        ("neg", "pos", "pos"),
        ("nonspam", "spam", "spam"),
        ("M", "R", "M"),
        (1, 2, 2),
    ],
)
def test_positive_class(other, event, positive):
    table = TABLE.assign(y=np.where(EVENT, event, other))
    fit = train("y ~ a", table, "glm", metric="ROC")
    assert fit.positive == positive == fit.evaluate(table).positive == cx.roc(fit).positive
    assert f"Positive class: '{positive}'" in str(fit)
    assert (fit.final_model.coefficients["a"] > 0) == (positive == event)


@pytest.mark.parametrize(
    "labels", [EVENT, EVENT * 1, EVENT + 1, EVENT * 0.5, TABLE["event"].astype("category")]
)
def test_two_values_are_classes_and_keep_their_type(labels):
    fit = train(TABLE[["a", "b"]], labels, "knn")
    assert fit.task == "classification"
    assert fit.predict().dtype == labels.dtype
    assert (fit.predict() == labels).mean() > 0.7


def test_the_method_or_the_task_can_make_two_values_a_regression():
    assert train(TABLE[["a"]], EVENT * 1, "lm").task == "regression"
    assert train(TABLE[["a"]], EVENT * 1, "knn", task="regression").task == "regression"


def test_a_few_whole_numbers_are_ambiguous():
    cars = cx.load_dataset("mtcars")
    with pytest.raises(CircumflexError, match=r"task=.*factor\(gear\)"):
        train("gear ~ wt", cars, "knn")
    assert train("factor(gear) ~ wt", cars, "knn").classes == [3, 4, 5]
    assert train("gear ~ wt", cars, "lda").classes == [3, 4, 5]
    assert train("gear ~ wt", cars, "lm").task == "regression"


def test_r2_and_auc_punish_reversed_predictions():
    scores = cx.post_resample(predicted=[3.0, 2.0, 1.0], observed=[1.0, 2.0, 3.0])
    assert_allclose(scores[["R2", "Rsquared"]], [-3, 1])
    assert cx.roc(score=[0.9, 0.8, 0.2, 0.1], observed=[0, 0, 1, 1]).auc == 0


def test_missing_predictors_are_refused_with_columns_counts_and_the_mend():
    table = TABLE.assign(b=TABLE["b"].mask(TABLE.index < 7))
    with pytest.raises(CircumflexError, match=r"'b' is missing in 7 rows.*medianImpute.*rpart"):
        train(table=table)
    assert len(train(table=table, method="rpart").predictions) == len(table)
    assert train("amount ~ a", table).performance == train("amount ~ a").performance


def test_rows_with_no_outcome_are_counted():
    fit = train(table=TABLE.assign(amount=TABLE["amount"].mask(TABLE.index < 3)))
    assert "no outcome: 3 rows" in str(fit)
    assert fit.performance == train(table=TABLE[3:]).performance


def test_predicting_matches_columns_by_name():
    fit = train()
    with pytest.raises(CircumflexError, match="lacks 1 column that the model uses: 'b'"):
        fit.predict(TABLE.drop(columns="b"))
    shuffled = TABLE.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_series_equal(fit.predict(shuffled), fit.predict().loc[shuffled.index])


def test_a_row_that_cannot_be_predicted_is_missing_with_one_warning():
    new = TABLE[:4].assign(colour=["red", "mauve", "red", "red"], a=[1, 2, np.nan, 4])
    fit = train()
    with pytest.warns(CircumflexWarning, match=r"1 of 4 rows.*'a' is missing") as caught:
        predicted = fit.predict(new)
    assert len(caught) == 1
    assert predicted.isna().tolist() == [False, False, True, False]
    assert predicted[3] == fit.predict(new[3:])[3]


def test_a_held_out_row_that_cannot_be_predicted_gets_the_null_prediction():
    table = pd.DataFrame({"x": [0, 0.1, 0.2, 50], "y": [1.5, 2.5, 5.0, 9.0]})
    given = cx.TrainControl(index=[[0, 1, 2]])
    fit = train("y ~ x", table, "ksmooth", params={"bandwidth": 1}, control=given)
    assert fit.performance["RMSE"] == pytest.approx(9 - 3)
    assert "1 held-out row could not be predicted" in str(fit)
    evaluation = fit.evaluate({"x": [25.0], "y": [0.5]})
    assert evaluation["RMSE"] == pytest.approx(4.5 - 0.5)
    assert "1 of 1 row got the null model's prediction" in str(evaluation)


def test_a_rare_level_is_known_in_every_resample():
    table = TABLE.assign(colour=TABLE["colour"].mask(TABLE.index == 0, "mauve"))
    assert not [note for note in train(table=table).notes if note.kind == "unpredicted"]


def test_a_resample_with_an_undefined_metric_is_left_out_for_all():
    rows = np.arange(len(TABLE))
    tests = [rows[:40], rows[40:80], rows[EVENT][:9]]
    control = cx.TrainControl(index=[np.setdiff1d(rows, test) for test in tests])
    fit = train("event ~ a + b", method="knn", metric="ROC", control=control)
    assert fit.resample["ROC"].isna().tolist() == [False, False, True]
    assert fit.performance["ROC"] == pytest.approx(fit.resample["ROC"][:2].mean())
    assert "ROC is undefined in 1 of 3 resamples" in str(fit)


def test_a_date_counts_in_days():
    days = pd.date_range("2024-01-01", periods=60)
    table = pd.DataFrame({"day": days, "y": 2.5 * np.arange(60) + 10 * (days.day_of_week == 6)})
    fit = train("y ~ day + weekday(day)", table)
    assert fit.final_model.coefficients["day"] == pytest.approx(2.5)
    assert fit.performance["RMSE"] < 1e-6
    terms = cx.model_matrix("~ year(day) + month(day)", table).iloc[-1]
    assert terms.tolist() == [1, 2024, 2]


class Fragile(LinearRegression):
    def __init__(self, fails=False):
        super().__init__()
        self.fails = fails

    def fit(self, X, y):
        if self.fails and TABLE["a"][0] not in X[:, 0]:
            raise RuntimeError("row 0 is gone")
        return super().fit(X if self.fails else X[:, ::-1], y)


def test_a_candidate_that_fails_once_cannot_win():
    fit = train("amount ~ a + b", method=Fragile(), tune_grid={"fails": [True, False]})
    assert fit.best_tune == {"fails": False}
    assert str(fit).count("row 0 is gone") == 1
    (failure,) = fit.notes
    assert (failure.kind, failure.candidate) == ("failure", {"fails": True})
    with pytest.raises(CircumflexError, match="RuntimeError: row 0 is gone"):
        train("amount ~ a + b", method=Fragile(fails=True))


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("amount ~ a", {"weights": "b"}, "cannot use weights. These can: lm"),
        ("amount ~ a + offset(b)", {}, "cannot use an offset"),
        ("amount ~ a - 1", {}, "cannot leave out the intercept"),
        ("amount ~ a", {"params": {"kk": 3}}, "Did you mean 'k'"),
        ("amount ~ a", {"tuneLength": 3}, "Did you mean 'tune_length'"),
        ("amount ~ a", {"k": 3}, "params="),
    ],
)
def test_what_a_method_cannot_use_is_refused(formula, keywords, message):
    with pytest.raises(CircumflexError, match=message):
        train(formula, method="knn", **keywords)


def test_weights_count_in_the_scores():
    fit = train("amount ~ a", weights="c")
    held_out = fit.predictions.assign(w=lambda t: TABLE["c"][t["row"]].to_numpy())
    fold = held_out[held_out["Resample"] == "Fold1"]
    misses = fold["predicted"] - fold["observed"]
    assert fit.resample["RMSE"][0] == pytest.approx(np.average(misses**2, weights=fold["w"]) ** 0.5)
    everywhere = np.average((fit.predict() - TABLE["amount"]).abs(), weights=TABLE["c"])
    assert fit.evaluate(TABLE)["MAE"] == pytest.approx(everywhere)


@pytest.mark.parametrize("term", ["scale(a)", "poly(a, 2)", "bs(a, df=5)", "ns(a, 3)"])
def test_terms_are_learned_in_each_resample(term):
    resampled = train(f"amount ~ {term} + b", method="knn", params={"k": 5},
                      control=cx.TrainControl(index=[range(60)]))  # fmt: skip
    alone = train(f"amount ~ {term} + b", TABLE[:60], "knn", params={"k": 5}, control="none")
    assert_allclose(resampled.predictions["predicted"], alone.predict(TABLE[60:]))


def test_knn_imputation_changes_only_the_missing_cells():
    table = TABLE[["a", "b", "c"]].assign(a=TABLE["a"].mask(TABLE.index < 5))
    filled = cx.Preprocess("knnImpute").fit_transform(table)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.where(table.notna()), table)


def test_asking_for_probabilities_never_changes_a_class():
    one, other = (
        train("event ~ a + b", method="svmRadial", metric=metrics, tune_length=1)
        for metrics in (["Accuracy"], ["Accuracy", "ROC"])
    )
    assert one.performance["Accuracy"] == other.performance["Accuracy"]
    assert one.predict_proba().idxmax(axis=1).tolist() == one.predict().tolist()


def test_a_transformed_outcome_is_labelled_and_can_be_undone():
    fit = train("log(c) ~ a")
    assert fit.predict().name == "log(c)"
    assert "log(c)" in str(fit) and "log(c)" in str(fit.evaluate(TABLE))
    undone = fit.predict(TABLE, original_scale=True)
    assert undone.name == "c"
    assert_allclose(undone, np.exp(fit.predict()))


@pytest.mark.parametrize(
    ("change", "what"),
    [({"seed": 1}, "resamples"), ({"formula": "c ~ a"}, "outcomes"), ({"weights": "c"}, "weights")],
)
def test_unlike_fits_are_not_compared(change, what):
    for combine in (cx.resamples, cx.stack):
        with pytest.raises(CircumflexError, match=f"different {what}"):
            combine({"one": train(), "other": train(**change)})


@pytest.mark.parametrize(
    ("outcome", "leak"),
    [
        ("amount", TABLE["amount"]),
        ("amount", -np.exp(TABLE["amount"])),
        ("amount", TABLE["amount"].round()),
        ("amount", pd.qcut(TABLE["amount"], 3, labels=list("mzb")).astype(str)),
        ("event", EVENT * 7),
        ("kind", TABLE["kind"].str.upper()),
    ],
)
def test_a_function_of_the_outcome_is_named_before_the_scores(outcome, leak):
    text = printed(train(f"{outcome} ~ a + leak", TABLE.assign(leak=leak), "rpart"))
    assert text.index("function of the outcome: 'leak'.") < text.index("Resampling")


@pytest.mark.parametrize("name", sorted(set(cx.list_datasets().index) - {"wage"}))
def test_sound_data_gets_no_caution(name):
    outcome = cx.list_datasets().loc[name, "outcome"]
    notes = cx.train(f"{outcome} ~ .", cx.load_dataset(name), "null", control="none").notes
    has_copies = name in ("concrete", "diamonds", "glass", "spam")
    assert ["Copies stay on one side" in note.message for note in notes] == [True] * has_copies


def test_an_identifier_is_left_out_and_a_counter_is_named():
    table = TABLE[["a", "amount"]].assign(name=[f"p{i}" for i in TABLE.index], number=TABLE.index)
    fit = train("amount ~ .", table)
    assert fit.predictors == ["a", "number"]
    assert "row identifier (text that differs in every row): 'name'" in printed(fit)
    assert "row counter, and is used as a predictor: 'number'" in printed(fit)


@pytest.mark.parametrize("method", ["lm", "glmnet", "rpart", "earth"])
def test_importance_is_per_source_column_and_free_of_units(method):
    usual, rescaled = (
        cx.var_imp(train("amount ~ a + b + c + colour", table, method)).importance
        for table in (TABLE, TABLE.assign(a=TABLE["a"] * 1024))
    )
    assert set(usual.index) == {"a", "b", "c", "colour"}
    assert (usual.index[0], usual.max(), usual.min()) == ("a", 100, 0)
    assert_allclose(usual, rescaled, atol=1e-4)


def test_importance_without_a_measure_is_by_held_out_permutation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (300, 3)), columns=["a", "b", "noise"])
    # Neither a nor b says anything alone, so a filter would miss both.
    found = cx.var_imp(train(table, table["a"] * table["b"] > 0, "knn"))
    assert "permutation" in found.measure
    assert found.importance["noise"] == 0 < 80 < found.importance[["a", "b"]].min()


def test_the_baseline_is_the_null_models_score():
    assert train().baseline == pytest.approx(train(method=DummyRegressor()).performance)
    assert "With no predictors" in str(train())


def test_leaving_one_out_does_not_sink_the_baseline():
    fit = cx.train("Species ~ .", cx.load_dataset("iris"), "lda", control="LOOCV")
    assert fit.baseline["Accuracy"] == pytest.approx(1 / 3)
