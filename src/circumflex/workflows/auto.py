"""`auto`: the best model for the time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arguments import Label, MethodLike, Scheduler, TableLike, Values
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, either, fold_name, keyword, listing
from circumflex.core.files import PathLike
from circumflex.core.method import Method, Parameter
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.auto import Auto, GrowingStack
from circumflex.engine.history import require_ability
from circumflex.engine.recipes import Adjusted, Recipe, Tuned
from circumflex.engine.runner import RunOptions, progress_bar
from circumflex.intake.training_data import TrainingData, with_rare_labels_pooled
from circumflex.outcomes.survival import SURVIVAL
from circumflex.pipeline.probabilities import Temperature
from circumflex.preprocess.imputers import Imputer, MedianImpute
from circumflex.preprocess.recipe import choose_steps, read_steps
from circumflex.preprocess.sampling import OutcomePooling
from circumflex.preprocess.text import TextStep, Tfidf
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
from circumflex.workflows.monotone import read_rules
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan
from circumflex.workflows.portfolio import (
    READABLE,
    Entry,
    Pace,
    first_entry,
    for_methods,
    openers,
    portfolio,
    resampling_for,
)

_DEFAULT_SECONDS = 60
_MOST_ENTRIES = 60
_N_CANDIDATES = Parameter("n_candidates", kind=int, low=1, high=1000)
#: Where a column such as a customer's number ties rows together, a few more fits at the end score
#: the model for new customers. This share of the time is kept for them.
_KEPT_FOR_A_TIE = 0.05
#: Before the first model has run. A pace changes the entries' settings, but not which there are.
_NO_PACE = Pace(0, 0, math.inf)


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
    most, options = _N_CANDIDATES.check(n_candidates) or _MOST_ENTRIES, call.options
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
        return resampling_for(plan_text(data).with_components(data), _seconds_of_work(options))

    training = call.read(able, choose)
    if training.data.series is not None:
        return _forecast(training, call, named, most)
    text = plan_text(training.data)
    training = with_rare_labels_pooled(training, text.categories)
    if text.max_length:
        training.notes.append(
            f"The time allows for only the first {text.max_length:,} characters of each text. "
            f"Raise {either('time_limit', '--time-limit')} to have more read."
        )
    unread = _unread_text(training) if wordless else []
    metric = choose_metric(metric, training, probabilities=True)
    _require_resamples(training)
    if training.tie is not None and options.time_limit and options.deadline:
        options = replace(options, deadline=options.deadline - _KEPT_FOR_A_TIE * options.time_limit)
    rules = read_rules(monotone, training.schema)
    lineup = _Lineup(training, metric, named, rules, most, options, text)
    lineup.check()
    recipe: Recipe = Auto(
        {}, readable=lineup.readable, methods=tuple(named), offer_entries=lineup.offer
    )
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
    lineup = ForecastLineup(training, metric, named, most, _seconds_of_work(call.options))
    lineup.check()
    recipe = Auto({}, readable=lineup.readable, methods=tuple(named), offer_entries=lineup.offer)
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
        training.notes.append(f"A wordless blend leaves out free text: {listing(names)}.")
    return names


def _seconds_of_work(options: RunOptions) -> float | None:
    """The time limit, summed over the threads."""
    return None if options.time_limit is None else options.time_limit * options.threads


@dataclass(frozen=True)
class _Lineup:
    """The models that one call tries, at `most` so many.

    `named` has the user's `methods`, and `rules` the directions of `monotone`.
    """

    training: TrainingData
    metric: Any
    named: dict[str, ModelSpec]
    rules: dict[str, int]
    most: int
    options: RunOptions
    text: TextPlan

    @property
    def readable(self) -> tuple[str, ...]:
        entries = self._entries(_NO_PACE)
        own = [entry for entry in entries if not isinstance(entry.method, str)]
        linear = [entry.label for entry in own if entry.spec.method.additive]
        # Components of words mean nothing to a reader.
        mixed = {entry.label for entry in entries if self.text.gives_components(entry.spec.method)}
        return tuple(label for label in (*READABLE, *linear) if label not in mixed)

    def check(self) -> None:
        """Refuse a named method that cannot work, before any fit."""
        data, resamples = self.training.data, self.training.resamples
        for first, *_ in self._by_method(_NO_PACE).values():
            with naming_mends(first.spec.method, data.outcome):
                if data.outcome.classes:
                    action = "give the probabilities that auto blends"
                    require_ability(first.spec.method, action, lambda each: each.probabilities)
                self._plan(first).start(data, resamples).history.experiment.release()

    def offer(self, growing: GrowingStack) -> None:
        """Until the stack has tried enough, or the time is up."""
        limit = growing.time_limit
        total = round(limit or self.most)
        with progress_bar("auto", self.options.progress) as show_progress:
            for entry in self._paced_entries(growing):
                if len(growing.tried) >= self.most:
                    break
                with growing.leaving_out(entry.label):
                    self._offer(growing, entry)
                done = total - growing.seconds_left if limit else len(growing.tried)
                show_progress(min(round(done), total), total)
        if absent := [
            label
            for label, entries in self._by_method(_NO_PACE).items()
            if not any(entry.label in growing.tried for entry in entries)
        ]:
            why = "too slow for the time, or for what they add" if limit else "too few candidates"
            growing.notes.append(
                Note("data", f"Not on the leaderboard ({why}): {listing(absent)}.")
            )

    def _paced_entries(self, growing: GrowingStack) -> Iterator[Entry]:
        """Those up to `first_entry`, and then the others, which are sized by how that one went."""
        first = first_entry(self._shape, _seconds_of_work(self.options))
        entries = self._entries(_NO_PACE)
        labels = [entry.label for entry in entries]
        n_leading = labels.index(first.label) + 1 if first.label in labels else 0
        for at, entry in enumerate(entries[:n_leading]):
            growing.n_waiting, growing.has_fallback = len(entries) - at, at < n_leading - 1
            yield entry
        reports = growing.reports.get(first.label, [])
        rounds = float(np.mean([report.get("rounds", 0) for report in reports] or 0))
        fit_limit = (growing.time_limit or math.inf) / growing.fits_in_a_row
        pace = Pace(rounds, growing.fit_seconds.get(first.label, 0), fit_limit)
        others = self._entries(pace)[n_leading:]
        for at, entry in enumerate(others):
            growing.n_waiting = len(others) - at
            yield entry

    def _entries(self, pace: Pace) -> list[Entry]:
        """Each named method has its turn before any has a second."""
        if not self.named:
            return self._portfolio(pace)
        turns = itertools.zip_longest(*self._by_method(pace).values())
        return [entry for turn in turns for entry in turn if entry is not None]

    def _by_method(self, pace: Pace) -> dict[str, list[Entry]]:
        if not self.named:
            return {}
        return for_methods(self._portfolio(pace), self.named, self.training.data)

    @functools.cached_property
    def _shape(self) -> Dataset:
        return self.text.with_components(self.training.data)

    def _portfolio(self, pace: Pace) -> list[Entry]:
        """An entry that comes early for this table does not come again in its usual place."""
        data, seconds = self._shape, _seconds_of_work(self.options)
        rest = portfolio(data, seconds, pace, self.training.seed, self.text)
        every = [first_entry(data, seconds), *itertools.islice(rest, self.most + _MOST_ENTRIES - 1)]
        once: dict[str, Entry] = {}
        for entry in (*openers(data, seconds, self.text), *every):
            once.setdefault(entry.label, entry)
        return [entry for entry in once.values() if not self.rules or entry.spec.method.monotone]

    def _offer(self, growing: GrowingStack, entry: Entry) -> None:
        """Pass over an entry that would be too slow, or that is not for this kind of outcome."""
        spec, outcome = entry.spec, self.training.data.outcome
        if not outcome.is_among(spec.able):
            return
        if growing.tried and entry.seconds >= growing.seconds_for_a_fit:
            return
        with naming_mends(spec.method, outcome):
            growing.offer(entry.label, self._plan(entry), entry.at_once)

    def _plan(self, entry: Entry) -> Tuned:
        training, spec = self.training, entry.spec
        steps = [
            each.with_values(min_rows=LEAST_ROWS) if isinstance(each, Tfidf) else each
            for each in choose_steps(
                spec.preprocess, spec.method, training.data, training.formula, self.rules, self.text
            )
        ]
        # A new row may lack a value that no training row lacked. Boosting would predict it, and
        # the blend must too, whichever members it comes to have.
        method, has_imputer = spec.method, any(isinstance(each, Imputer) for each in steps)
        if not (
            method.missing_values or method.own_columns or has_imputer or training.data.is_sparse
        ):
            steps.append(MedianImpute())
        # Some models would keep single rows' outcomes, as a survival curve keeps the events' times.
        # They are fitted to means of neighbouring outcomes, so that the file reveals none.
        pools = entry.keeps_outcomes or training.data.outcome.is_among(SURVIVAL)
        last_steps = (OutcomePooling(),) if pools else ()
        tuned = plan(
            training, replace(spec, preprocess=steps, monotone=self.rules), self.metric, last_steps
        )
        if entry.adjustment is not None:
            return replace(tuned, inner=Adjusted(tuned.inner, entry.adjustment))
        return tuned
