"""`rfe`: choosing how many predictors to keep, and which."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Parameter
from circumflex.intake.training_data import TrainingData, read_training_data
from circumflex.methods.elimination import Elimination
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
    predictors that it kept, and `plot()` draws the profile.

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
    formula, data = data_arguments(formula, data, keywords)
    inner = get_method(method)
    refuse_unknown(keywords, set(KEYWORDS) - {"tune_length"}, inner)
    spec, (roles, options) = ModelSpec(inner, **among(keywords, MODEL)), roles_and_options(keywords)
    training = read_training_data(formula, data, roles, spec.able)
    tried = _sizes(sizes, training)
    eliminating = Elimination(inner, tried)
    grid: list[dict[str, Any]] = [{}]
    if spec.tune_grid is not None:
        grid = explicit_grid(spec.tune_grid, Vocabulary(inner, {}), {})
    if training.resamples.method == "none":
        tried = tried[:-1] or tried
    crossed = [{"size": size, **candidate} for size in tried for candidate in grid]
    spec = replace(spec, method=eliminating, tune_grid=crossed)
    return train_on(training, spec, keywords.get("metric"), options)


def _sizes(sizes: Any, training: TrainingData) -> list[int]:
    most = len({name for term in training.formula.terms for v in term for name in v.node.sources})
    if sizes is None:
        steps = {size * 2**power for size in (1, 3) for power in range(most.bit_length())}
        return sorted({size for size in steps if size < most} | {max(most, 1)})
    read = {Parameter("size", 1, kind=int, low=1).check(size) for size in np.ravel(sizes).tolist()}
    if read and min(read) > most:
        raise CircumflexError(f"There are only {count(most, 'predictor')}. Give smaller sizes.")
    return sorted({size for size in read if size < most} | {most})
