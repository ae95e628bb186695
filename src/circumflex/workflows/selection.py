"""`rfe` and `sbf`: choosing which predictors to keep."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count, match_name
from circumflex.core.method import Parameter
from circumflex.engine.runner import RunOptions
from circumflex.intake.training_data import TrainingData, read_training_data
from circumflex.methods.elimination import Elimination
from circumflex.methods.filtering import ADJUSTMENTS, P_VALUE, Filtering
from circumflex.methods.registry import get_method
from circumflex.results.trained import TrainedModel
from circumflex.search.candidates import Vocabulary, explicit_grid
from circumflex.workflows.keywords import (
    KEYWORDS,
    MODEL,
    among,
    data_arguments,
    refuse_unknown,
    roles_and_options,
)
from circumflex.workflows.planning import ModelSpec
from circumflex.workflows.train import train_on


def rfe(
    formula: Any = None, data: Any = None, method: Any = "rf", *, sizes: Any = None, **keywords: Any
) -> TrainedModel:
    """Recursive feature elimination, with the ranking redone inside each resample.

    The result is a trained model whose tuned parameter is `size`. Its `selected` names the
    predictors that it kept, `selection_frequency` says how often the resamples kept each, and
    `plot()` draws the profile.

    Args:
        formula: As for `train`; or `x`.
        data: As for `train`; or `y`.
        method: Ranks the predictors, as `var_imp` would, and predicts. Its parameters take their
            defaults unless `params` or `tune_grid` gives them.
        sizes: The numbers of predictors to try, besides all of them. By default 1, 2, 3, 4, 6, 8,
            12, 16 and so on.
        **keywords: The other keywords of `train`.

    >>> import circumflex as cx
    >>> cx.rfe("medv ~ rm + lstat + age", cx.load_dataset("boston"), "lm", sizes=[1, 2]).selected
    ['lstat', 'rm']
    """
    training, spec, grid, options = _read(formula, data, method, keywords)
    tried = _sizes(sizes, training)
    eliminating = Elimination(spec.method, tried)
    if training.resamples.method == "none":
        tried = tried[:-1] or tried
    crossed = [{"size": size, **candidate} for size in tried for candidate in grid]
    spec = replace(spec, method=eliminating, tune_grid=crossed)
    return train_on(training, spec, keywords.get("metric"), options)


def sbf(
    formula: Any = None,
    data: Any = None,
    method: Any = "rf",
    *,
    p_value: Any = 0.05,
    adjust: str = "none",
    **keywords: Any,
) -> TrainedModel:
    """Selection by filter: test each predictor alone, inside each resample, and fit to those that
    pass.

    The test is an analysis of variance, and a category is tested whole. The result's `selected`
    names the predictors that it kept, and `selection_frequency` says how often the resamples did.

    Args:
        formula: As for `train`; or `x`.
        data: As for `train`; or `y`.
        method: Predicts from those that pass. Its parameters take their defaults unless `params` or
            `tune_grid` gives them.
        p_value: The largest that passes, or a list of them to tune.
        adjust: `"none"`, `"bonferroni"` or `"fdr"`, for the number of predictors.
        **keywords: The other keywords of `train`.

    >>> import circumflex as cx
    >>> cx.sbf("mpg ~ wt + qsec + gear", cx.load_dataset("mtcars"), "lm", p_value=0.01).selected
    ['wt', 'gear']
    """
    training, spec, grid, options = _read(formula, data, method, keywords)
    filtering = Filtering(spec.method, match_name("adjustment", adjust, ADJUSTMENTS))
    levels = [P_VALUE.check(level) for level in np.ravel(p_value).tolist()]
    crossed = [{"p_value": level, **candidate} for level in levels for candidate in grid]
    spec = replace(spec, method=filtering, tune_grid=crossed)
    return train_on(training, spec, keywords.get("metric"), options)


def _read(
    formula: Any, data: Any, method: Any, keywords: dict[str, Any]
) -> tuple[TrainingData, ModelSpec, list[dict[str, Any]], RunOptions]:
    """The third is the candidates of the method that predicts."""
    formula, data = data_arguments(formula, data, keywords)
    inner = get_method(method)
    refuse_unknown(keywords, set(KEYWORDS) - {"tune_length"}, inner)
    spec, (roles, options) = ModelSpec(inner, **among(keywords, MODEL)), roles_and_options(keywords)
    given = spec.tune_grid
    grid = [{}] if given is None else explicit_grid(given, Vocabulary(inner, {}), {})
    return read_training_data(formula, data, roles, spec.able), spec, grid, options


def _sizes(sizes: Any, training: TrainingData) -> list[int]:
    most = len({name for term in training.formula.terms for v in term for name in v.node.sources})
    if sizes is None:
        steps = {size * 2**power for size in (1, 3) for power in range(most.bit_length())}
        return sorted({size for size in steps if size < most} | {max(most, 1)})
    read = {Parameter("size", 1, kind=int, low=1).check(size) for size in np.ravel(sizes).tolist()}
    if read and min(read) > most:
        raise CircumflexError(
            f"The formula has only {count(most, 'predictor')}. Give smaller sizes."
        )
    return sorted({size for size in read if size < most} | {most})
