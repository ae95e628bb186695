"""Offering `auto`'s models to its growing stack, one after another."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import listing
from circumflex.core.notes import Note
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.auto import Auto, GrowingStack
from circumflex.engine.history import require_ability
from circumflex.engine.recipes import Adjusted, Tuned
from circumflex.engine.runner import RunOptions, progress_bar
from circumflex.intake.training_data import TrainingData
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.preprocess.imputers import Imputer, MedianImpute
from circumflex.preprocess.recipe import choose_steps
from circumflex.preprocess.sampling import OutcomePooling
from circumflex.preprocess.text import Tfidf
from circumflex.preprocess.text_plan import TextPlan
from circumflex.workflows.planning import ModelSpec, naming_mends, plan
from circumflex.workflows.portfolio import (
    READABLE,
    Entry,
    Pace,
    first_entry,
    for_methods,
    openers,
    portfolio,
)

MOST_ENTRIES = 60
#: Before the first model has run. A pace changes the entries' settings, but not which there are.
_NO_PACE = Pace(0, 0, math.inf)


def seconds_of_work(options: RunOptions) -> float | None:
    """The time limit, summed over the threads."""
    return None if options.time_limit is None else options.time_limit * options.threads


@dataclass(frozen=True)
class Lineup:
    """The models that one call tries, at `most` so many. `named` has the user's `methods`."""

    training: TrainingData
    metric: Any
    named: dict[str, ModelSpec]
    most: int
    options: RunOptions

    @property
    def readable(self) -> tuple[str, ...]:
        """The labels of those whose models a person could read."""
        raise NotImplementedError

    def portfolio(self, pace: Pace) -> list[Entry]:
        raise NotImplementedError

    def plan(self, entry: Entry) -> Tuned:
        raise NotImplementedError

    def suits(self, entry: Entry) -> bool:
        lacks_strata = bool(self.training.formula.strata) and not entry.spec.method.strata
        return self.training.data.outcome.is_among(entry.spec.able) and not lacks_strata

    def as_recipe(self) -> Auto:
        """It refuses a named method that cannot work, before any fit."""
        data, resamples = self.training.data, self.training.resamples
        for first, *_ in self._by_method(_NO_PACE).values():
            with naming_mends(first.spec.method, data.outcome):
                if data.outcome.classes:
                    action = "give the probabilities that auto blends"
                    require_ability(first.spec.method, action, lambda each: each.probabilities)
                self.plan(first).start(data, resamples).history.experiment.release()
        return Auto({}, readable=self.readable, methods=tuple(self.named), offer_entries=self.offer)

    def offer(self, growing: GrowingStack) -> None:
        """Until the stack has tried enough, or the time is up."""
        limit = growing.time_limit
        total = round(limit or self.most)
        with progress_bar("auto", self.options.progress) as show_progress:
            for entry in self.in_turn(growing):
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
            growing.notes.append(Note.remark(f"Not on the leaderboard ({why}): {listing(absent)}."))

    def in_turn(self, growing: GrowingStack) -> Iterator[Entry]:
        return _waiting(self._entries(_NO_PACE), growing)

    def _entries(self, pace: Pace) -> list[Entry]:
        """Each named method has its turn before any has a second."""
        if not self.named:
            return self.portfolio(pace)
        turns = itertools.zip_longest(*self._by_method(pace).values())
        return [entry for turn in turns for entry in turn if entry is not None]

    def _by_method(self, pace: Pace) -> dict[str, list[Entry]]:
        if not self.named:
            return {}
        return for_methods(list(filter(self.suits, self.portfolio(pace))), self.named)

    def _offer(self, growing: GrowingStack, entry: Entry) -> None:
        """Pass over an entry that would be too slow, or that is not for this kind of outcome."""
        is_too_slow = growing.tried and entry.seconds >= growing.seconds_for_a_fit
        if self.suits(entry) and not is_too_slow:
            with naming_mends(entry.spec.method, self.training.data.outcome):
                growing.offer(entry.label, self.plan(entry), entry.at_once)


def _waiting(entries: list[Entry], growing: GrowingStack) -> Iterator[Entry]:
    for at, entry in enumerate(entries):
        growing.n_waiting = len(entries) - at
        yield entry


@dataclass(frozen=True)
class TableLineup(Lineup):
    """For anything but a forecast. `rules` has the directions of `monotone`."""

    rules: dict[str, int]
    text: TextPlan

    @property
    def readable(self) -> tuple[str, ...]:
        entries = self._entries(_NO_PACE)
        own = [entry for entry in entries if not isinstance(entry.method, str)]
        linear = [entry.label for entry in own if entry.spec.method.additive]
        # Components of words mean nothing to a reader.
        mixed = {entry.label for entry in entries if self.text.gives_components(entry.spec.method)}
        return tuple(label for label in (*READABLE, *linear) if label not in mixed)

    def in_turn(self, growing: GrowingStack) -> Iterator[Entry]:
        """Those up to `first_entry`, and then the others, which are sized by how that one went."""
        first = first_entry(self._shape, seconds_of_work(self.options))
        entries = self._entries(_NO_PACE)
        labels = [entry.label for entry in entries]
        n_leading = labels.index(first.label) + 1 if first.label in labels else 0
        for entry in itertools.islice(_waiting(entries, growing), n_leading):
            growing.has_fallback = entry.label != first.label
            yield entry
        reports = growing.reports.get(first.label, [])
        rounds = float(np.mean([report.get("rounds", 0) for report in reports] or 0))
        fit_limit = (growing.time_limit or math.inf) / growing.fits_in_a_row
        pace = Pace(rounds, growing.fit_seconds.get(first.label, 0), fit_limit)
        yield from _waiting(self._entries(pace)[n_leading:], growing)

    def portfolio(self, pace: Pace) -> list[Entry]:
        """An entry that comes early for this table does not come again in its usual place."""
        data, seconds = self._shape, seconds_of_work(self.options)
        rest = portfolio(data, seconds, pace, self.training.seed, self.text)
        every = [first_entry(data, seconds), *itertools.islice(rest, self.most + MOST_ENTRIES - 1)]
        once: dict[str, Entry] = {}
        for entry in (*openers(data, seconds, self.text), *every):
            once.setdefault(entry.label, entry)
        return [entry for entry in once.values() if not self.rules or entry.spec.method.monotone]

    def plan(self, entry: Entry) -> Tuned:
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
        pools = entry.keeps_outcomes or training.data.outcome.is_among(TIMES_TO_EVENT)
        last_steps = (OutcomePooling(),) if pools else ()
        tuned = plan(
            training, replace(spec, preprocess=steps, monotone=self.rules), self.metric, last_steps
        )
        if entry.adjustment is not None:
            return replace(tuned, inner=Adjusted(tuned.inner, entry.adjustment))
        return tuned

    @functools.cached_property
    def _shape(self) -> Dataset:
        return self.text.with_components(self.training.data)
