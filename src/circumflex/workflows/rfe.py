"""`rfe`: choosing how many predictors to keep, and which."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Parameter
from circumflex.methods.elimination import Elimination
from circumflex.methods.registry import get_method
from circumflex.preprocess.catalog import reads_across_columns
from circumflex.results.trained import TrainedModel
from circumflex.tuning.grids import Vocabulary, explicit_grid
from circumflex.workflows.finishing import finish
from circumflex.workflows.keywords import Keywords, data_arguments
from circumflex.workflows.planning import plan
from circumflex.workflows.train import KEYWORDS
from circumflex.workflows.training_data import TrainingData, read_training_data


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
    given = Keywords.read(
        keywords, {k: v for k, v in KEYWORDS.items() if k != "tune_length"}, inner
    )
    choice, options = given.choice(inner), given.options()
    study = read_training_data(formula, data, given.roles(), choice.able)
    tried = _sizes(sizes, study)
    eliminating = Elimination(inner, tried)
    grid: list[dict[str, Any]] = [{}]
    if choice.tune_grid is not None:
        grid = explicit_grid(choice.tune_grid, Vocabulary(inner, {}), {})
    if study.resamples.method == "none":
        tried = tried[:-1] or tried
    crossed = [{"size": size, **candidate} for size in tried for candidate in grid]
    trial = plan(study, replace(choice, method=eliminating, tune_grid=crossed))
    given.run([trial], options)
    fit = finish(study, trial, options.threads)
    if reads_across_columns(choice.preprocess):
        return fit
    return replace(fit, schema=replace(fit.schema, stand_ins=_stand_ins(study, fit.selected)))


def _sizes(sizes: Any, study: TrainingData) -> list[int]:
    most = len({name for term in study.formula.terms for v in term for name in v.node.sources})
    if sizes is None:
        steps = {size * 2**power for size in (1, 3) for power in range(most.bit_length())}
        return sorted({size for size in steps if size < most} | {max(most, 1)})
    read = {Parameter("size", 1, kind=int, low=1).check(size) for size in np.ravel(sizes).tolist()}
    if read and min(read) > most:
        raise CircumflexError(f"There are only {count(most, 'predictor')}. Give smaller sizes.")
    return sorted({size for size in read if size < most} | {most})


def _stand_ins(study: TrainingData, selected: list[str]) -> dict[str, float]:
    """A real value of each dropped column, so that new rows need not have it."""
    needed = {*selected, *(name for each in study.formula.offsets for name in each.node.sources)}
    x = study.data.x
    values = x[np.isnan(x).argmin(axis=0), np.arange(x.shape[1])].tolist()
    return {n: v for n, v in zip(study.data.names, values, strict=True) if n not in needed}
