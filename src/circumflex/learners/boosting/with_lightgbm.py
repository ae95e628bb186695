"""The boosters that LightGBM grows (Ke and others 2017)."""

from __future__ import annotations

import re
from functools import partial
from itertools import zip_longest
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from scipy.special import ndtr

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.boosting.base import (
    ADDITIVE,
    FOR_CLASSES,
    MULTIPLICATIVE,
    EarlyStopping,
    Rounds,
    directions,
    rounds_parameter,
    unordered_columns,
)
from circumflex.learners.boosting.libraries import (
    LARGEST_STEP,
    count_missing,
    import_library,
    linked_trees,
    refusing,
    threads_for,
)
from circumflex.learners.trees.stored import Trees

_USUAL_LEAF_SIZE = 20
_USUAL_FRACTION = 0.7
# A tree needs several columns at once to find an interaction.
_LEAST_COLUMNS = 5
_USUAL_SMOOTHING, _ROWS_PER_SMOOTHING = 10.0, 4
# In standard deviations of the outcome: a hundred times what single precision can tell apart.
_DITHER = 1e-5
# In median deviations of the residuals: the width of a smoothed pinball loss, and a normal SD.
_BANDWIDTH, _SD_PER_DEVIATION = 0.5, 1.5
_ROWS_AT_FULL_WIDTH = 1_000

# The bits of a split's decision type.
_BY_LEVELS, _MISSING_GO_LEFT = 0b01, 0b10
_ROWS_SAMPLED_FOR_BINS = 200_000
_MISSING_SURE_TO_BE_SAMPLED = 30
_CELLS_FOR_SPARSE_BINS = 100_000


class LightGbm(EarlyStopping):
    """Trees grown leaf by leaf on binned columns, under LightGBM's own parameters."""

    library = "LightGBM"
    rounds_name = "num_iterations"

    num_iterations: int | None = rounds_parameter()
    learning_rate: float = parameter(0.05, "Learning rate", above=0, high=1)
    num_leaves: int = parameter(16, "Most leaves in a tree", low=2, high=131_072)
    max_depth: int = parameter(-1, "Most levels in a tree; -1 for any", low=-1, high=10_000)
    min_data_in_leaf: int | None = parameter(
        None, "Least rows in a leaf, roughly; 20, or fewer below 400 rows", int, low=1
    )
    min_sum_hessian_in_leaf: float = parameter(
        0.001, "Least curvature of the loss in a leaf", low=0
    )
    min_gain_to_split: float = parameter(0.0, "Least gain of a split", low=0)
    feature_fraction: float | None = parameter(
        None, "Share of columns for each tree; 0.7, but at least 5", float, above=0, high=1
    )
    bagging_fraction: float = parameter(0.8, "Share of rows drawn for each tree", above=0, high=1)
    extra_trees: bool = parameter(False, "Try one random cut in each column")
    lambda_l1: float = parameter(0.0, "L1 penalty on the leaves", low=0)
    lambda_l2: float = parameter(1.0, "L2 penalty on the leaves", low=0)
    max_bin: int = parameter(255, "Most bins in a column", low=2, high=65_535)
    cat_smooth: float | None = parameter(
        None,
        "Rows' worth of smoothing when levels are ranked; 10, or less for small levels",
        float,
        low=0,
    )
    cat_l2: float = parameter(10.0, "Further L2 penalty in a split by levels", low=0)
    min_data_per_group: int = parameter(20, "Least rows in a set of levels", low=1)
    max_cat_to_onehot: int = parameter(4, "Up to this many levels, split one from the rest", low=1)
    objective: str | None = parameter(
        None, "The loss", str, choices=ADDITIVE + MULTIPLICATIVE + FOR_CLASSES
    )

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> Trees:
        lightgbm = import_library("lightgbm")
        with refusing(lightgbm.basic.LightGBMError, self.library):
            boosters = self._boosters(lightgbm, train, validation, options)
            slopes = [partial(_pinball_steps, level) for level in self._own_quantiles(train)]
            pairs = list(zip_longest(boosters, slopes))
            grew, going = [], True
            while going:
                # A round that finds no split adds no tree, unless it is the first.
                grew.append(
                    [not each.update(fobj=slope) or not rounds.done for each, slope in pairs]
                )
                losses = [scored[2] for booster in boosters for scored in booster.eval_valid()]
                going = rounds.another(sum(losses) if losses else None)
            kept = np.array(grew[: rounds.kept]).T
            text = "".join(
                booster.model_to_string(int(own.sum()))
                for booster, own in zip(boosters, kept, strict=True)
            )
        scores_each = self.loss_.n_scores // len(boosters)
        return _read_trees(text, kept[..., None].repeat(scores_each, axis=2))

    def _own_quantiles(self, train: Dataset) -> tuple[float, ...]:
        """Those whose steps are ours. LightGBM sets a quantile's leaves anew, in any order."""
        if self.loss_.objective not in ("quantile", "regression_l1") or not directions(train):
            return ()
        return train.outcome.quantiles or (0.5,)

    def _boosters(
        self, lightgbm: Any, train: Dataset, validation: Dataset | None, options: FitOptions
    ) -> list[Any]:
        """One booster, or one for each quantile."""
        settings = _common_settings(train, options) | self._settings(train)
        settings["metric"] = ""
        if self._own_quantiles(train):
            settings |= {"objective": "custom", "metric": self.loss_.objective}
        if validation is None:
            settings["metric"] = "None"
        labels = self.loss_.labels(train)
        if self.loss_.objective in ("quantile", "regression_l1"):
            # Only a residual's sign counts, so rows that tie with the score would hide the others.
            noise = np.random.default_rng(options.seed).uniform(-_DITHER, _DITHER, len(labels))
            labels = labels + noise * np.maximum(np.abs(labels), 1)

        def binned(data: Dataset, labels: Array, scores: slice, like: Any = None) -> Any:
            first: Floats = self.loss_.first_scores(data)[:, scores]
            return lightgbm.Dataset(
                _for_lightgbm(data.x),
                labels,
                reference=like,
                weight=data.weights,
                init_score=first.ravel(order="F"),
                categorical_feature=unordered_columns(data),
                params=settings,
            )

        boosters = []
        parts = [({"alpha": q}, slice(at, at + 1)) for at, q in enumerate(train.outcome.quantiles)]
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
        can_sample = _can_sample(self.bagging_fraction, n_rows)
        return settings | {
            "objective": loss.objective,
            "num_class": loss.n_scores if loss.objective == "multiclass" else 1,
            "boost_from_average": False,
            "max_delta_step": LARGEST_STEP if loss.has_link else 0.0,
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


class BoostedCurves(LightGbm):
    """Trees that each read one column, and so add up to a curve for each (Lou and others 2012)."""

    learning_rate: float = parameter(0.1, "Learning rate", above=0, high=1)
    num_leaves: int = parameter(3, "Most leaves in a tree", low=2, high=131_072)

    def describe(self) -> str:
        return f"A sum of curves, one for each column. effect() shows them.\n{super().describe()}"

    def _settings(self, train: Dataset) -> dict[str, Any]:
        alone = [[at] for at in range(train.n_columns)]
        return super()._settings(train) | {"interaction_constraints": alone}


def _pinball_steps(level: float, scores: Floats, rows: Any) -> tuple[Floats, Floats]:
    """The gradient and the curvature that make a leaf roughly Newton's step towards a quantile.

    The loss is smoothed by a normal kernel. The step divides by
    the residuals' density at the quantile. That is taken from a normal curve, and as lower for the
    rows that are far off, so that their leaves move further.
    """
    residuals, normal = rows.get_label() - scores, NormalDist()
    weights = np.ones(len(scores)) if rows.get_weight() is None else rows.get_weight()
    deviations = np.abs(residuals - np.median(residuals))
    # The median deviation is nothing where most outcomes are tied.
    spread = max(np.median(deviations), deviations.mean() / 4, _DITHER)
    nearness = 1 / (np.abs(residuals) + spread)
    # Smoothing pushes the outer quantiles outwards, so it narrows as the rows grow in number.
    width = _BANDWIDTH * spread * min(1, _ROWS_AT_FULL_WIDTH / len(scores)) ** 0.4
    slopes = ndtr(-residuals / width) - level
    step = _SD_PER_DEVIATION * spread / normal.pdf(normal.inv_cdf(level))
    return weights * step * slopes, weights * nearness / nearness.mean()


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
class LightGbmClassifier(Classifier, LightGbm):
    """LightGBM's trees for classes.

    >>> x = [[number] for number in range(100)]
    >>> LightGbmClassifier().fit(x, [number > 49 for number in range(100)]).predict([[3], [90]])
    array([False,  True])
    """


@storable("boosted_curves_classifier")
class BoostedCurvesClassifier(Classifier, BoostedCurves):
    """Boosted curves that add up to the log-odds.

    >>> x = [[number] for number in range(100)]
    >>> BoostedCurvesClassifier().fit(x, [n > 49 for n in range(100)]).predict([[3], [90]])
    array([False,  True])
    """


@storable("boosted_curves_regressor")
class BoostedCurvesRegressor(BoostedCurves):
    """Boosted curves for numbers, counts, amounts and quantiles.

    >>> x = [[number] for number in range(100)]
    >>> BoostedCurvesRegressor().fit(x, [0] * 50 + [10] * 50).predict([[90]]).round()
    array([10.])
    """


@storable("lightgbm_regressor")
class LightGbmRegressor(LightGbm):
    """LightGBM's trees for numbers, counts, amounts and quantiles.

    >>> x = [[number] for number in range(100)]
    >>> LightGbmRegressor(num_iterations=200).fit(x, [0] * 50 + [10] * 50).predict([[90]]).round()
    array([10.])
    """


def _common_settings(data: Dataset, options: FitOptions) -> dict[str, Any]:
    """Makes LightGBM quiet, repeatable on any number of threads, and aware of missing values."""
    n_sampled = _ROWS_SAMPLED_FOR_BINS
    if len(data) > n_sampled:
        # It would read as 0 the missing values of a column that has none in its sample.
        missing = count_missing(data.x)
        if (missing[missing > 0] * n_sampled < _MISSING_SURE_TO_BE_SAMPLED * len(data)).any():
            n_sampled = len(data)
    return {
        # Its "basic" method alone holds wherever the other columns' missing values are sent.
        "monotone_constraints": directions(data),
        "monotone_constraints_method": "basic",
        "verbosity": -1,
        "deterministic": True,
        "force_col_wise": True,
        "bagging_freq": 1,
        "bin_construct_sample_cnt": n_sampled,
        "is_enable_sparse": issparse(data.x) or data.x.size > _CELLS_FOR_SPARSE_BINS,
        "seed": options.seed,
        "num_threads": threads_for(data, options),
    }


def _for_lightgbm(x: Any) -> Any:
    """It knows scipy's sparse matrices, and not its sparse arrays."""
    return csr_matrix(x) if issparse(x) else x


def _can_sample(fraction: float, n_rows: int) -> bool:
    """LightGBM draws each row on its own, and fails on a round that draws none."""
    return (1 - fraction) ** n_rows <= 1e-9


def _read_trees(text: str, grew: Bools) -> Trees:
    """The trees of one or more of LightGBM's model texts, end to end.

    `grew` is (models, rounds, scores of each), and is false where a round added no tree. The
    models' scores end up side by side.
    """
    n_leaves = _numbers(text, "num_leaves", int)
    leaves, leaf_sizes, cuts = (
        _numbers(text, key, float) for key in ("leaf_value", "leaf_count", "threshold")
    )
    columns, decisions, split_sizes, left, right = (
        _numbers(text, key, int)
        for key in ("split_feature", "decision_type", "internal_count", "left_child", "right_child")
    )

    # Each tree numbers its own splits, and calls its leaf i `~i`.
    tree = np.repeat(np.arange(len(n_leaves)), n_leaves - 1)
    first_leaf = np.cumsum(n_leaves) - n_leaves
    first_split = first_leaf - np.arange(len(n_leaves))
    names = np.column_stack([left, right])
    children = names + np.where(names < 0, -first_leaf[tree, None], first_split[tree, None])
    # A round without a tree gets a leaf of 0.
    roots = np.full(grew.shape, ~len(leaves))
    roots[grew] = np.where(n_leaves > 1, first_split, ~first_leaf)

    by_levels = (decisions & _BY_LEVELS) > 0
    sets, words = np.zeros((len(columns), 2), np.int64), np.empty(0, np.uint32)
    if by_levels.any():
        sets[by_levels], words = _level_sets(text)
    return linked_trees(
        np.hstack(list(roots)),
        columns,
        children,
        cuts,
        np.append(leaves, 0.0),
        missing_sides=by_levels | ((decisions & _MISSING_GO_LEFT) == 0),
        child_sizes=np.concatenate([split_sizes, leaf_sizes[::-1]])[children],
        sets=sets,
        words=words,
    )


def _level_sets(text: str) -> tuple[Ints, Array]:
    """A tree lists its sets in the order of its splits, with boundaries that start again at 0."""
    steps = np.diff(_numbers(text, "cat_boundaries", int))
    lengths = steps[steps > 0]
    ends = np.cumsum(lengths)
    return np.column_stack([ends - lengths, ends]), _numbers(text, "cat_threshold", np.uint32)


def _numbers(text: str, key: str, dtype: type) -> Array:
    """The numbers on every tree's line `key=...`, end to end."""
    return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)
