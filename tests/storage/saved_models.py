"""A small model of every method and step, to save and load."""

import circumflex as cx
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.preprocess.recipe import STEPS
from tests.encoders import spelled_step
from tests.support import cv, is_installed, made_up, stores, train_on

TABLE = made_up(48).round(2)
GAPPED = TABLE.assign(a=TABLE["a"].mask(TABLE.index % 9 == 0))
NEW = made_up(48, seed=1).round(2)[:5]
SMALL = {"n_trees": 5, "n_bags": 2, "nrounds": 5, "iterations": 5}


def train(formula, method, table=TABLE, **more):
    return cx.train(formula, table, method, **{"control": cv(2), "tune_length": 1, **more})


def forecast(workflow, formula="sales ~ 1", **more):
    return workflow(
        formula, stores(30, 2), time="month", series="store", horizon=2, control=cv(2), **more
    )


def of_method(name, problem):
    if problem == "forecast":
        return forecast(cx.train, method=name)
    method = get_method(name)
    params = {each.name: SMALL[each.name] for each in method.parameters if each.name in SMALL}
    predictors = "a + b + c" + " + colour" * (name != "qda")
    return train_on(TABLE, name, problem, predictors, params=params, control=cv(2), tune_length=1)


def of_step(name):
    table = GAPPED if "Impute" in name else TABLE
    return train("amount ~ a + b + c + colour", "lm", table, preprocess=spelled_step(name))


MAKERS = {
    **{
        f"{name}-{problem.split()[0]}": lambda name=name, problem=problem: of_method(name, problem)
        for name in filter(is_installed, BUILT_IN)
        for problem in get_method(name).tasks
        if problem != "two classes" or "many classes" not in get_method(name).tasks
    },
    **{f"step-{name}": lambda name=name: of_step(name) for name in STEPS},
    **{
        f"sampling-{name}": lambda name=name: train(
            "event ~ a", "glm", TABLE[:41], control=cv(2, sampling=name)
        )
        for name in ("down", "up", "smote")
    },
    "lags": lambda: forecast(cx.train, "log(sales) ~ lag(sales, 2)", method="lm"),
    "ratios": lambda: forecast(cx.auto, methods=["lightgbm", "glmnet"], n_candidates=2),
    "terms": lambda: train(
        "log(c) ~ poly(a, 2) * colour + bs(b, df=4) + ns(a, 2) + scale(b)", "lm"
    ),
    "poisson": lambda: train(
        "c ~ factor(a > 2) + offset(log(b))", "glm", params={"family": "poisson"}
    ),
    "kernel-bayes": lambda: train("event ~ a", "nb", params={"use_kernel": True}),
    "threshold": lambda: train("event ~ a", "svmRadial", control="boot632").with_threshold(0.3),
    "slices": lambda: train("amount ~ a", "lm", control=None, time="b", weights="c"),
    "bag": lambda: train("kind ~ a", cx.bag("lda", 2)),
    "rfe": lambda: cx.rfe("amount ~ a + b + c", TABLE, "lm", control=cv(2)),
    "stack": lambda: cx.stack([train("amount ~ a", "lm"), train("amount ~ b", "knn")]),
}


def answers(fit):
    if fit.task == "forecast":
        return fit.forecast(level=0.8).iloc[:, 2:].to_dict("list")
    shares = fit.predict_proba(NEW).to_numpy().tolist() if fit.classes else None
    return {"predicted": fit.predict(NEW).tolist(), "probabilities": shares}
