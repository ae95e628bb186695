"""`auto`: the best model for the time."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from circumflex.core.arguments import Label, MethodLike, Scheduler, TableLike, Values
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, either, fold_name, keyword, listing
from circumflex.core.files import PathLike
from circumflex.core.method import Method, Parameter
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.recipes import Adjusted, Recipe
from circumflex.engine.runner import RunOptions, Watcher
from circumflex.intake.training_data import TrainingData, with_rare_labels_pooled
from circumflex.pipeline.probabilities import Temperature
from circumflex.preprocess.recipe import read_steps
from circumflex.preprocess.text import TextStep
from circumflex.preprocess.text_plan import TextPlan
from circumflex.resampling.control import TrainControl
from circumflex.results.finishing import ignoring, record_of_run
from circumflex.results.trained import TrainedModel, trained_model
from circumflex.workflows.forecast_portfolio import ForecastLineup
from circumflex.workflows.forecasting import aimed_at, refuse_monotone
from circumflex.workflows.keywords import (
    Control,
    Groups,
    Keywords,
    Metrics,
    common_kinds,
    read_methods,
    workflow,
)
from circumflex.workflows.lineup import MOST_ENTRIES, TableLineup, seconds_of_work
from circumflex.workflows.monotone import read_rules
from circumflex.workflows.planning import ModelSpec, choose_metric
from circumflex.workflows.portfolio import resampling_for

_DEFAULT_SECONDS = 60
_N_CANDIDATES = Parameter("n_candidates", kind=int, low=1, high=1000)
#: Where a column such as a customer's number ties rows together, a few more fits at the end score
#: the model for new customers. This share of the time is kept for them.
_KEPT_FOR_A_TIE = 0.05


@workflow
def auto(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    time_limit: float | None = None,
    *,
    n_candidates: int | None = None,
    methods: str | Sequence[MethodLike] | Mapping[str, Any] | None = None,
    x: TableLike | None = None,
    y: Values | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    series: str | Sequence[str] | None = None,
    horizon: int | None = None,
    season: int | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    scheduler: Scheduler | None = None,
    watcher: Watcher | None = None,
) -> TrainedModel:
    """The best model for the time: a blend of boosting, linear models, forests and others.

    It picks the resampling and each model's steps from the table's shape, tries a portfolio of
    models until the time is up, and blends them by their held-out predictions. Ctrl-C gives the
    best so far. Its `performance` allows for all of these choices, and its `leaderboard` shows
    what each model adds.

    The other arguments are those of `train`.

    Args:
        time_limit: Seconds for everything, the refit included; 60 by default.
        n_candidates: A number of models to try, in place of a time. The result is reproducible.
        methods: Only these methods, given as for `compare`. One that the portfolio has brings its
            settings there. Any other is tuned on its grid, with the steps that it needs.
            "wordless" gives a blend that reads no words, and so can be exported.
        watcher: A `Watcher`, which sees the leaderboard as it fills, and can end the search.

    >>> import circumflex as cx
    >>> fit = cx.auto("mpg ~ .", cx.load_dataset("mtcars"), n_candidates=3)
    >>> sorted(fit.leaderboard.index)
    ['boosting', 'lasso', 'quick boosting']
    """
    if n_candidates is not None and time_limit is not None:
        raise CircumflexError("Give either time_limit or n_candidates, and not both.")
    if n_candidates is None and time_limit is None:
        time_limit = _DEFAULT_SECONDS
    call = Keywords(locals())
    most, options = _N_CANDIDATES.check(n_candidates) or MOST_ENTRIES, call.options
    methods, wordless = _without_wordless(methods)
    given = {} if methods is None else read_methods(methods, "auto()")
    named = {label: ModelSpec(**own) for label, own in given.items()}
    if any(spec.monotone is not None for spec in named.values()):
        raise CircumflexError("'monotone' must hold for the whole blend. Give it to auto() itself.")
    able = common_kinds(named.values()) if named else Method.tasks
    plan_text = functools.partial(_text_plan, named=named, wordless=wordless, options=options)

    def choose(data: Dataset) -> TrainControl:
        if data.series is not None:
            return TrainControl()
        return resampling_for(plan_text(data).with_components(data), seconds_of_work(options))

    training = call.read(able, choose)
    if training.data.series is not None:
        return _forecast(training, call, named, most)
    text = plan_text(training.data)
    training = with_rare_labels_pooled(training, text.categories)
    if text.max_length:
        training.notes.append(
            Note.remark(
                f"The time allows for only the first {text.max_length:,} characters of each text. "
                f"Raise {either('time_limit', '--time-limit')} to have more read."
            )
        )
    unread = _unread_text(training) if wordless else []
    metric = choose_metric(metric, training, probabilities=True)
    _require_resamples(training)
    if training.tie is not None and options.time_limit and options.deadline:
        options = replace(options, deadline=options.deadline - _KEPT_FOR_A_TIE * options.time_limit)
    rules = read_rules(monotone, training.schema)
    recipe: Recipe = TableLineup(training, metric, named, most, options, rules, text).as_recipe()
    if training.data.outcome.n_classes > 2:
        recipe = Adjusted(recipe, Temperature())
    fit = recipe.run(training.data, training.resamples, options)
    # The call's own deadline, which leaves the time that was kept back.
    return trained_model(ignoring(record_of_run(training, fit, call.options), unread))


def _forecast(
    training: TrainingData, call: Keywords, named: dict[str, ModelSpec], most: int
) -> TrainedModel:
    refuse_monotone(call.given["monotone"])
    _require_resamples(training)
    metric = choose_metric(call.metric, training, probabilities=False)
    training = aimed_at(training, metric)
    recipe = ForecastLineup(training, metric, named, most, call.options).as_recipe()
    fit = recipe.run(training.data, training.resamples, call.options)
    return trained_model(record_of_run(training, fit, call.options))


def _require_resamples(training: TrainingData) -> None:
    if not len(training.resamples):
        raise CircumflexError(
            "auto weighs its models by their held-out rows. Leave out control=, or give one such "
            f"as {control_of('cv')}."
        )


def _without_wordless(methods: Any) -> tuple[Any, bool]:
    """The other methods, if any, and whether "wordless" was among them."""
    given = methods.split(",") if isinstance(methods, str) else methods
    if not isinstance(given, list | tuple):
        return methods, False
    others = [m for m in given if not isinstance(m, str) or fold_name(m.strip()) != "wordless"]
    if len(others) == len(given):
        return methods, False
    return [m.strip() if isinstance(m, str) else m for m in others] or None, True


def _text_plan(
    data: Dataset, named: dict[str, ModelSpec], wordless: bool, options: RunOptions
) -> TextPlan:
    """Named methods keep a worded category as a category, unless one of them asks for words."""
    if wordless:
        return TextPlan()
    categories = not named or any(
        spec.method.text_as == "n-grams"
        or any(isinstance(s, TextStep) for s in read_steps(spec.preprocess))
        for spec in named.values()
    )
    return replace(TextPlan.of(data, options.time_limit, categories), min_rows=LEAST_ROWS)


def _unread_text(training: TrainingData) -> list[str]:
    """The columns of free text, which a note says are left out."""
    names = [column.name for column in training.data.columns if column.kind == "text"]
    if len(names) == training.data.n_columns:
        raise CircumflexError(
            f"There is no predictor but the free text of {listing(names)}, and a wordless blend "
            f"cannot read that. Leave 'wordless' out of {keyword('methods')}."
        )
    if names:
        training.notes.append(
            Note.remark(f"A wordless blend leaves out free text: {listing(names)}.")
        )
    return names
