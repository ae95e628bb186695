"""`compare`: several methods on the same resamples, in one pool of jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.core.outcome import OutcomeKind
from circumflex.methods.registry import get_method
from circumflex.preprocess.catalog import with_needed_steps
from circumflex.results.alike import distinct_labels
from circumflex.results.comparison import Comparison
from circumflex.results.trained import TrainedModel
from circumflex.tuning.trial import Trial
from circumflex.workflows.finishing import finish
from circumflex.workflows.keywords import Keywords, data_arguments, refuse_unknown
from circumflex.workflows.planning import Choice, Unsuited, plan
from circumflex.workflows.train import KEYWORDS
from circumflex.workflows.training_data import TrainingData, read_training_data

DEFAULT_METHODS = ("glmnet", "knn", "rpart", "ranger", "gbm")
_PER_METHOD = ("method", "preprocess", "tune_length", "tune_grid", "params")
_ONLY_PER_METHOD = ("method", "tune_grid", "params")


def compare(
    formula: Any = None, data: Any = None, methods: Any = DEFAULT_METHODS, **keywords: Any
) -> Comparison:
    """Tune several methods on the same resamples, and rank them.

    Each method gets the scaling or imputation that it needs, and the leaderboard says so. A
    method that cannot take the data, or that fails, is a row with its cause.

    Args:
        formula: As for `train`; or `x`.
        data: As for `train`; or `y`.
        methods: A list of methods, or a dict from a label to that entry's `method`, `preprocess`,
            `tune_length`, `tune_grid` and `params`. An entry's own `preprocess` is used as it is.
        **keywords: The other keywords of `train`, which hold for all.

    >>> import circumflex as cx
    >>> result = cx.compare("Species ~ .", cx.load_dataset("iris"), ["lda", "rpart"])
    >>> list(result.leaderboard.index)
    ['lda', 'rpart', 'null']
    """
    formula, data = data_arguments(formula, data, keywords)
    if misplaced := [name for name in _ONLY_PER_METHOD if name in keywords]:
        raise CircumflexError(
            f"'{misplaced[0]}' belongs to one method. Give methods as a list, or as a dict such as "
            "{'knn': {'tune_grid': {'k': [3, 9]}}, 'lda': {}}."
        )
    given, entries = Keywords.read(keywords, KEYWORDS), _entries(methods)
    options = given.options()
    choices = {
        label: Keywords({**given.values, **own}).choice(own["method"])
        for label, own in entries.items()
    }
    study = read_training_data(formula, data, given.roles(), _common_tasks(choices.values()))
    if study.resamples.method == "none":
        raise CircumflexError(
            "A comparison needs scores. Use a control such as TrainControl('cv')."
        )
    trials: dict[str, Trial] = {}
    failures: dict[str, str] = {}
    for label, choice in choices.items():
        try:
            as_given = "preprocess" in entries[label]
            trials[label] = plan(study, choice if as_given else _helped(choice, study))
        except Unsuited as error:
            failures[label] = str(error)
    given.run(list(trials.values()), options)
    fits = {}
    for label in list(trials):
        try:
            fits[label] = finish(study, trials.pop(label), options.threads)
        except CircumflexError as error:
            failures[label] = str(error)
    if not fits:
        causes = " ".join(f"{label}: {cause}" for label, cause in failures.items())
        raise CircumflexError(f"No method could be trained. {causes}")
    return Comparison(dict(sorted(fits.items(), key=lambda item: _shortfall(item[1]))), failures)


def _entries(methods: Any) -> dict[str, dict[str, Any]]:
    """Each label's own keywords, with its method looked up."""
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    if not isinstance(methods, Collection) or not len(methods):
        raise CircumflexError("methods must be a list, such as ['glm', 'ranger'], or a dict.")
    if not isinstance(methods, Mapping):
        found = [get_method(method) for method in methods]
        labels = distinct_labels(method.name or type(method).__name__ for method in found)
        return {label: {"method": method} for label, method in zip(labels, found, strict=True)}
    entries = {}
    for label, own in methods.items():
        own = dict(own) if isinstance(own, Mapping) else {"method": label if own is None else own}
        own["method"] = get_method(own.get("method", label))
        if shared := [name for name in own if name in KEYWORDS and name not in _PER_METHOD]:
            raise CircumflexError(
                f"'{shared[0]}' must be the same for every method. Give it to compare() itself."
            )
        refuse_unknown(own, _PER_METHOD, own["method"])
        entries[str(label)] = own
    return entries


def _common_tasks(choices: Iterable[Choice]) -> set[OutcomeKind]:
    abilities = [set(choice.able) for choice in choices]
    return set.intersection(*abilities) or set.union(*abilities)


def _helped(choice: Choice, study: TrainingData) -> Choice:
    method, gaps = choice.method, bool(np.isnan(study.data.x).any())
    steps = with_needed_steps(choice.preprocess, gaps, method.missing_values, method.needs_scaling)
    return replace(choice, preprocess=steps)


def _shortfall(fit: TrainedModel) -> float:
    return -fit.board.sign * fit.performance[fit.metric]
