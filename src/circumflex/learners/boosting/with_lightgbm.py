"""LightGBM (Ke and others 2017) as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import FitOptions
from circumflex.core.state import storable
from circumflex.learners.base import Classifier as ClassifierMixin
from circumflex.learners.boosting import libraries
from circumflex.learners.boosting.losses import quantiles_of
from circumflex.learners.boosting.model_text import read_model_text
from circumflex.learners.boosting.stopping import EarlyStopping, Rounds, unordered_columns
from circumflex.learners.boosting.trees import BoostedTrees

_USUAL_LEAF_SIZE = 20
_USUAL_FRACTION = 0.7
# A tree needs several columns at once to find an interaction.
_LEAST_COLUMNS = 5
_USUAL_SMOOTHING, _ROWS_PER_SMOOTHING = 10.0, 4
# In standard deviations of the outcome: a hundred times what single precision can tell apart.
_DITHER = 1e-5


@dataclass(repr=False, eq=False, kw_only=True)
class LightGbm(EarlyStopping):
    """Trees grown leaf by leaf on binned columns, under LightGBM's own parameters."""

    library = "LightGBM"
    rounds_name = "num_iterations"

    num_iterations: int | None = None
    learning_rate: float = 0.05
    num_leaves: int = 16
    max_depth: int = -1
    min_data_in_leaf: int | None = None
    min_sum_hessian_in_leaf: float = 0.001
    min_gain_to_split: float = 0.0
    feature_fraction: float | None = None
    bagging_fraction: float = 0.8
    extra_trees: bool = False
    lambda_l1: float = 0.0
    lambda_l2: float = 1.0
    max_bin: int = 255
    cat_smooth: float | None = None
    cat_l2: float = 10.0
    min_data_per_group: int = 20
    max_cat_to_onehot: int = 4

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> BoostedTrees:
        lightgbm = libraries.import_library("lightgbm")
        with libraries.refusing(lightgbm.basic.LightGBMError, self.library):
            boosters = self._boosters(lightgbm, train, validation, options)
            grew, going = [], True
            while going:
                # A round that finds no split adds no tree, unless it is the first.
                grew.append([not booster.update() or not rounds.done for booster in boosters])
                losses = [scored[2] for booster in boosters for scored in booster.eval_valid()]
                going = rounds.another(sum(losses) if losses else None)
            kept = np.array(grew[: rounds.kept]).T
            text = "".join(
                booster.model_to_string(int(own.sum()))
                for booster, own in zip(boosters, kept, strict=True)
            )
        scores_each = self.loss_.n_scores // len(boosters)
        return read_model_text(text).placed(kept[..., None].repeat(scores_each, axis=2))

    def _boosters(
        self, lightgbm: Any, train: Dataset, validation: Dataset | None, options: FitOptions
    ) -> list[Any]:
        """One booster, or one for each quantile."""
        settings = libraries.lightgbm_settings(train, options) | self._settings(train)
        settings["metric"] = "None" if validation is None else ""
        labels = self.loss_.labels(train)
        if self.loss_.objective in ("quantile", "regression_l1"):
            # Only a residual's sign counts, so rows that tie with the score would hide the others.
            noise = np.random.default_rng(options.seed).uniform(-_DITHER, _DITHER, len(labels))
            labels = labels + noise * np.maximum(np.abs(labels), 1)

        def binned(data: Dataset, labels: Array, scores: slice, like: Any = None) -> Any:
            first: Floats = self.loss_.first_scores(data)[:, scores]
            return lightgbm.Dataset(
                libraries.for_lightgbm(data.x),
                labels,
                reference=like,
                weight=data.weights,
                init_score=first.ravel(order="F"),
                categorical_feature=unordered_columns(data),
                params=settings,
            )

        boosters = []
        parts = [
            ({"alpha": q}, slice(at, at + 1)) for at, q in enumerate(quantiles_of(train.outcome))
        ]
        for own, scores in parts or [({}, slice(None))]:
            rows = binned(train, labels, scores)
            boosters.append(lightgbm.Booster(settings | own, rows))
            if validation is not None:
                held = binned(validation, self.loss_.labels(validation), scores, rows)
                boosters[-1].add_valid(held, "validation")
        return boosters

    def _settings(self, train: Dataset) -> dict[str, Any]:
        loss, n_rows = self.loss_, len(train)
        ours = ("num_iterations", "early_stopping_rounds", "validation_fraction", "random_state")
        settings = {name: value for name, value in self.get_params().items() if name not in ours}
        # Squared error has the outcome's units, and the trees see the outcome over its scale.
        unit = loss.scale if loss.objective == "regression" else 1.0
        can_sample = libraries.can_sample(self.bagging_fraction, n_rows)
        return settings | {
            "objective": loss.objective,
            "num_class": loss.n_scores if loss.objective == "multiclass" else 1,
            "boost_from_average": False,
            "max_delta_step": libraries.LARGEST_STEP if loss.has_link else 0.0,
            "min_data_in_leaf": self.min_data_in_leaf
            or int(np.clip(n_rows // _USUAL_LEAF_SIZE, 2, _USUAL_LEAF_SIZE)),
            "feature_fraction": self.feature_fraction
            or float(np.clip(_LEAST_COLUMNS / self.n_features_in_, _USUAL_FRACTION, 1)),
            "cat_smooth": _smoothing(train) if self.cat_smooth is None else self.cat_smooth,
            "min_data_in_bin": 1,
            "bagging_fraction": self.bagging_fraction if can_sample else 1.0,
            "lambda_l1": self.lambda_l1 / unit,
            "min_gain_to_split": self.min_gain_to_split / unit / unit,
        }


def _smoothing(train: Dataset) -> float:
    """LightGBM's `cat_smooth` is also the fewest rows that a level needs in a node to be used."""
    smoothing = _USUAL_SMOOTHING
    for codes in train.cells(unordered_columns(train)).T:
        known = codes[~np.isnan(codes)].astype(np.intp)
        typical = float(np.median(np.bincount(known)[known])) if len(known) else 0.0
        # Levels of a row or two are codes, which are best left unused.
        if typical >= 3:
            smoothing = min(smoothing, max(typical / _ROWS_PER_SMOOTHING, 1))
    return smoothing


@storable("lightgbm_classifier")
class LightGbmClassifier(ClassifierMixin, LightGbm):
    """LightGBM's trees for classes.

    >>> x = [[number] for number in range(100)]
    >>> LightGbmClassifier().fit(x, [number > 49 for number in range(100)]).predict([[3], [90]])
    array([False,  True])
    """


@storable("lightgbm_regressor")
class LightGbmRegressor(RegressorMixin, LightGbm):
    """LightGBM's trees for numbers, counts, amounts and quantiles.

    >>> x = [[number] for number in range(100)]
    >>> LightGbmRegressor(num_iterations=200).fit(x, [0] * 50 + [10] * 50).predict([[90]]).round()
    array([10.])
    """
