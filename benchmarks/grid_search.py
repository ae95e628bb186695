"""Each workload as scikit-learn's GridSearchCV would do it."""

import warnings

import formulaic
import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn import ensemble, linear_model, model_selection, neighbors, svm, tree
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import circumflex as cx
from benchmarks.workloads import timed

SCALED = {"knn_boot", "glm", "glmnet", "svm"}


def searches():
    """The estimators and the grid for each workload. There is no MARS in scikit-learn."""
    forests = [
        ensemble.RandomForestClassifier(500),
        ensemble.ExtraTreesClassifier(500, bootstrap=True),
    ]
    knn = [neighbors.KNeighborsClassifier()]
    logistic = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", max_iter=25)
    cart = tree.DecisionTreeClassifier(min_samples_split=20, min_samples_leaf=7)
    boosting = LGBMRegressor(
        subsample=0.5, subsample_freq=1, min_child_samples=10, n_jobs=1, verbose=-1
    )
    return {
        "knn_sweep": (knn, {"n_neighbors": range(1, 450, 2)}),
        "knn_boot": (knn, {"n_neighbors": range(1, 31)}),
        "lm_tall": ([linear_model.LinearRegression()], {}),
        "glm": ([logistic], {}),
        "rpart": ([cart], {"ccp_alpha": np.geomspace(1e-3, 0.1, 10)}),
        "forest_small": (forests, {"max_features": [2, 31, 60]}),
        "forest_large": (forests, {"max_features": [2, 19]}),
        "gbm": ([boosting], {"num_leaves": [2, 3, 4], "n_estimators": [50, 100, 150]}),
        "glmnet": (
            [linear_model.LogisticRegression(solver="saga")],
            {"l1_ratio": [0.1, 0.55, 1], "C": [0.0065, 0.065, 0.65]},
        ),
        "svm": ([svm.SVC(gamma=0.03)], {"C": [0.25, 0.5, 1, 2, 4]}),
    }


def time_grid_search(workload):
    """Seconds and the best score, or None where scikit-learn has no such model."""
    if workload["name"] not in searches():
        return None
    table = cx.load_dataset(workload["data"])
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: _search(workload, table))


def _search(workload, table):
    outcome, terms = map(str.strip, workload["formula"].split("~"))
    x = formulaic.model_matrix(terms, table.drop(columns=outcome)).to_numpy(float)[:, 1:]
    amounts = pd.api.types.is_numeric_dtype(table[outcome])
    y = table[outcome].to_numpy() if amounts else pd.factorize(table[outcome])[0]
    estimators, grid = searches()[workload["name"]]
    scaling = StandardScaler() if workload["name"] in SCALED else "passthrough"
    search = model_selection.GridSearchCV(
        Pipeline([("scaling", scaling), ("model", estimators[0])]),
        {"model": estimators, **{f"model__{name}": values for name, values in grid.items()}},
        cv=_splits(workload, len(y)),
        scoring="neg_root_mean_squared_error" if amounts else "accuracy",
    )
    return abs(search.fit(x, y).best_score_)


def _splits(workload, n_rows):
    if workload["resampling"] == "cv":
        return model_selection.KFold(workload["number"], shuffle=True, random_state=1)
    draws = np.random.default_rng(1).integers(n_rows, size=(workload["number"], n_rows))
    return [(draw, np.setdiff1d(np.arange(n_rows), draw)) for draw in draws]
