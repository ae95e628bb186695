"""`compare`: several methods on the same resamples, in one pool of jobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from circumflex.core.arguments import Label, MethodLike, Scheduler, TableLike, Values
from circumflex.core.errors import CircumflexError, control_of
from circumflex.core.files import PathLike
from circumflex.core.method import FORECAST
from circumflex.core.outcome import Outcome
from circumflex.engine.history import Unsuited
from circumflex.engine.runner import RunOptions, run
from circumflex.engine.scoring import OutOfTime
from circumflex.intake.training_data import TrainingData, with_formula
from circumflex.methods.registry import SPECIALISTS, get_method
from circumflex.preprocess.recipe import choose_steps
from circumflex.preprocess.text_plan import TextPlan
from circumflex.results.comparison import Comparison
from circumflex.results.finishing import record_of_run
from circumflex.results.trained import trained_model
from circumflex.workflows.forecasting import as_suited
from circumflex.workflows.keywords import (
    Control,
    Groups,
    Keywords,
    Metrics,
    Steps,
    common_kinds,
    read_methods,
    workflow,
)
from circumflex.workflows.monotone import read_rules
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan
from circumflex.workflows.rehearsal import compiling_ahead

_FEW_RESAMPLES = 4
# On a first run, LightGBM works while the last is compiled.
DEFAULT_METHODS = ("glmnet", "knn", "rpart", "ranger", "lightgbm", "gbm")
_DEFAULT_FOR_LAGS = ("glmnet", "lightgbm")


@workflow
def compare(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    methods: str | Sequence[MethodLike] | Mapping[str, Any] = DEFAULT_METHODS,
    *,
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_length: int | None = None,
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
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Comparison:
    """Tune several methods on the same resamples, and rank them.

    Each method gets the steps that it needs, column by column, and the leaderboard says so. A
    method that cannot take the data, or that fails, is a row with its cause.

    The other arguments are those of `train`, and hold for all.

    Args:
        methods: A list of methods, or a dict from a label to that entry's `method`, `preprocess`,
            `tune_length`, `tune_grid`, `params`, `monotone` and `formula`. An entry's own
            `preprocess` is used as it is. By default, several methods that suit the outcome.

    >>> import circumflex as cx
    >>> result = cx.compare("Species ~ .", cx.load_dataset("iris"), ["lda", "rpart"])
    >>> list(result.leaderboard.index)
    ['lda', 'rpart', 'null']
    """
    call = Keywords(locals())
    entries = read_methods(methods, "compare()", ["formula"])
    formulas = {label: own.pop("formula") for label, own in entries.items() if "formula" in own}
    specs = {label: call.spec(**own) for label, own in entries.items()}
    if call.first is None and formulas:
        call.first = next(iter(formulas.values()))
    training = call.read(common_kinds(specs.values()))
    if training.resamples.method == "none":
        raise CircumflexError(
            f"A comparison needs scores. Use a control such as {control_of('cv')}."
        )
    # A plan's amounts are for a few resamples, and each further one reads the texts again.
    to_read = time_limit and time_limit * min(_FEW_RESAMPLES / max(len(training.resamples), 1), 1)
    text = TextPlan.of(training.data, to_read)
    if methods is DEFAULT_METHODS:
        outcome = training.data.outcome
        able = [label for label, spec in specs.items() if outcome.is_among(spec.able)]
        if text.names and outcome.is_among(get_method("sparseRidge").tasks):
            able.insert(0, "sparseRidge")
        able += SPECIALISTS.get(outcome.kind, ())
        if outcome.is_among(FORECAST):
            able += _DEFAULT_FOR_LAGS
        if training.formula.strata:
            able = [label for label in able if get_method(label).strata] or able
        if read_rules(monotone, training.schema):
            able = [label for label in able if get_method(label).monotone]
        entries = read_methods(able, "compare()")
        specs = {label: call.spec(**own) for label, own in entries.items()}
    tables = dict.fromkeys(specs, training)
    for label, own_formula in formulas.items():
        tables[label] = with_formula(training, own_formula, call.second, call.about_data)
    for label, own in entries.items():
        if training.data.series is not None:
            continue
        # Out-of-bag rows would have shaped any step.
        if "preprocess" in own or training.resamples.method == "oob":
            continue
        spec, table = specs[label], tables[label]
        ruled = spec.monotone if isinstance(spec.monotone, Mapping) else ()
        own_text = text if table is training else TextPlan.of(table.data, to_read)
        steps = choose_steps(
            spec.preprocess, spec.method, table.data, table.formula, ruled, own_text
        )
        specs[label] = replace(spec, preprocess=steps)
    found = [spec.method for spec in specs.values()]
    metric = choose_metric(metric, training, all(each.probabilities for each in found))
    given_steps = {label for label, own in entries.items() if "preprocess" in own}
    with compiling_ahead(found, training.data, call.options.threads):
        return _side_by_side(tables, specs, given_steps, metric, call.options)


def _side_by_side(
    tables: dict[str, TrainingData],
    specs: dict[str, ModelSpec],
    given_steps: set[str],
    metric: Any,
    options: RunOptions,
) -> Comparison:
    """The methods in `given_steps` have their own, and no others are chosen for them."""
    plans, starts, fits, scores, failures, untried = {}, [], {}, {}, {}, {}
    for label, spec in specs.items():
        training = tables[label]
        try:
            with naming_mends(spec.method, training.data.outcome):
                suited = as_suited(training, spec, metric, label not in given_steps)
                tuned = plan(training, suited, metric)
                starts.append(tuned.start(training.data, training.resamples))
            plans[label] = tuned
        except Unsuited as error:
            failures[label] = str(error)
    for (label, tuned), history in zip(plans.items(), run(starts, options), strict=True):
        try:
            fit = tuned.finish(history, options.threads)
            fits[label] = trained_model(record_of_run(tables[label], fit, options))
            scores[label] = fit.board.oriented[fit.board.chosen]
        except OutOfTime as error:
            untried[label] = str(error)
        except CircumflexError as error:
            failures[label] = str(error)
    if not fits:
        causes = [*set(untried.values()), *(f"{label}: {why}" for label, why in failures.items())]
        raise CircumflexError(f"No method could be trained. {' '.join(causes)}")
    ranked = sorted(fits, key=lambda label: -scores[label])
    return Comparison({label: fits[label] for label in ranked}, failures, tuple(untried))
