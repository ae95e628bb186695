"""What a search has tried, and what each candidate predicted for held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count
from circumflex.core.limits import require_bytes
from circumflex.core.method import Method, Params
from circumflex.core.model import Prediction
from circumflex.core.notes import Note
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed, digest
from circumflex.core.state import require, storable
from circumflex.engine.experiment import Experiment, Job, JobResult, fit_groups
from circumflex.engine.store import PredictionStore
from circumflex.metrics.metric import Metric, score_pooled
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment, adjust, learn_in_turn
from circumflex.pipeline.pipeline import WHOLE, Pipeline
from circumflex.resampling.splits import ListedRows
from circumflex.search.base import Proposal

_ADJUSTMENT_FOLDS = 5


class Unsuited(CircumflexError):
    """A method cannot take this data. In a comparison, the other methods go on."""


class Unable(Unsuited):
    """A method lacks an ability. `can` tells whether another one has it."""

    can: Callable[[Method], bool]


def require_ability(method: Method, action: str, can: Callable[[Method], bool]) -> None:
    """`action` reads like "use weights"."""
    if not can(method):
        error = Unable(f"The method '{method.name}' cannot {action}.")
        error.can = can
        raise error


@dataclass
class Log:
    """What the jobs of a search said and cost. It is not saved; what matters becomes notes."""

    notes: dict[tuple[int, tuple[int, ...]], list[Note]] = field(default_factory=dict)
    reports: dict[int, dict[int, Params]] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)
    #: The candidates of the latest proposal, and the resamples of the latest finished one.
    wanted: list[int] = field(default_factory=list)
    reached: int = 0
    #: Whether some proposal asked for only the first resamples.
    in_rounds: bool = False
    #: The place of each candidate, by its digest.
    positions: dict[str, int] = field(default_factory=dict)
    n_fits: int = 0
    seconds: float = 0.0

    def reports_of(self, candidate: int) -> list[Params]:
        """What its fits said that they had learned, in the order of the resamples."""
        reports = self.reports.get(candidate, {})
        return [reports[resample] for resample in sorted(reports)]

    def ordered_notes(self) -> list[Note]:
        """In the plan's order, whatever order the jobs finished in."""
        return [note for key in sorted(self.notes) for note in self.notes[key]]


@storable("history")
@dataclass(eq=False)
class History:
    """An experiment's `candidates` so far, with their `held_out` predictions.

    Those are as the models gave them: `adjusted` applies what is learned from them. `in_sample`
    has the predictions for training rows, of each resample in `scores_training_rows`.
    """

    experiment: Experiment
    metrics: tuple[Metric, ...]
    candidates: list[Params]
    held_out: PredictionStore
    in_sample: PredictionStore | None = None

    @classmethod
    def begin(cls, experiment: Experiment, metrics: tuple[Metric, ...] = ()) -> History:
        held_out = [experiment.rows(each)[1] for each in range(experiment.n_resamples)]
        trained = [np.unique(experiment.rows(each)[0]) for each in experiment.scores_training_rows]
        in_sample = PredictionStore.for_rows(trained) if trained else None
        return cls(experiment, metrics, [], PredictionStore.for_rows(held_out), in_sample)

    @cached_property
    def log(self) -> Log:
        return Log()

    @property
    def data(self) -> Dataset:
        return self.experiment.data

    @property
    def pipeline(self) -> Pipeline:
        return self.experiment.pipeline

    @property
    def method(self) -> Method:
        return self.experiment.pipeline.inner

    @property
    def seed(self) -> int:
        return self.experiment.seed

    @property
    def n_resamples(self) -> int:
        return self.held_out.n_resamples

    @property
    def complete(self) -> Ints:
        """The candidates that have all of their predictions."""
        complete, more = self.held_out.complete, self.in_sample
        return complete if more is None else np.intersect1d(complete, more.complete)

    def design(self, candidate: Params | None = None) -> Dataset:
        """All the training rows, as the method sees them."""
        method, pipeline = self.method, self.pipeline.with_params(candidate or {})
        # What the steps remark on here, they say again at the refit.
        with collect_notes():
            design = self.experiment.cache.prepared(WHOLE, pipeline)[0].design
        if method.max_predictors is not None and design.n_columns > method.max_predictors:
            raise Unsuited(
                f"The method '{method.name}' takes at most {count(method.max_predictors, 'column')}"
                f", and the formula makes {design.n_columns:,}. Name fewer predictors."
            )
        return design

    def resamples_done(self) -> Ints:
        """How many resamples each candidate has been scored on; 0 if it failed in any."""
        done: Ints = self.held_out.done.sum(axis=1)
        done[sorted(self.log.failed)] = 0
        return done

    def oriented_scores(self, candidates: Ints | None = None) -> Floats:
        """(candidates, resamples): the first metric, signed so that larger is better, or NaN."""
        if candidates is None:
            candidates = np.arange(len(self.candidates))
        scores = self.adjusted(candidates).scores(self.metrics[:1], candidates)[candidates, :, 0]
        return np.asarray(self.metrics[0].oriented(scores))

    def jobs_for(self, proposal: Proposal) -> list[list[Job]]:
        """The jobs that remain of a proposal, by the fit that they share. Its candidates join."""
        positions = self.log.wanted = self._add(proposal.candidates)
        self.log.in_rounds |= proposal.n_resamples is not None
        resamples = list(range(self.n_resamples)[: proposal.n_resamples])
        whole = WHOLE in self.experiment.scores_training_rows and len(resamples) == self.n_resamples
        groups = []
        for group in fit_groups(self.pipeline, self.candidates, positions):
            done = np.asarray(self.held_out.done[list(group)].all(axis=0))
            left = [each for each in resamples if not done[each]]
            if whole:
                left.append(WHOLE)
            candidates = tuple(self.candidates[position] for position in group)
            groups.append([Job(each, candidates, group) for each in left])
        return [group for group in groups if group]

    def check_candidates(self, candidates: list[Params]) -> None:
        """Refuse, before any fit, what cannot work on the whole table or cannot be kept."""
        null = self.data.outcome.null_model(self.data).predict_dataset(self.data.take(np.arange(1)))
        each = sum(array.nbytes for array in self.data.outcome.compact(null).values())
        n_entries = len(self.held_out.rows)
        require_bytes(
            len(candidates) * n_entries * each,
            f"The run would keep {n_entries:,} held-out predictions for each of "
            f"{count(len(candidates), 'candidate')}",
            f"Use fewer candidates, or fewer resamples, as with {control_of('cv', number=5)}.",
            copies=2,
        )
        for group in fit_groups(self.pipeline, candidates, range(len(candidates))):
            design = self.design(candidates[group[0]])
            for position in group:
                params = self.pipeline.with_params(candidates[position]).method_params
                try:
                    self.pipeline.inner.check(design, params)
                except CircumflexError as error:
                    raise Unsuited(error.marked) from None

    def record(self, job: Job, result: JobResult) -> None:
        succeeded, log = [job.positions[at] for at in result.succeeded], self.log
        if result.prediction is not None:
            self._put(job.resample, succeeded, self.data.outcome.compact(result.prediction))
        if result.notes:
            log.notes[job.resample, job.positions] = result.notes
            log.failed |= set(job.positions) - set(succeeded)
        if result.report and job.resample != WHOLE:
            for position in succeeded:
                log.reports.setdefault(position, {})[job.resample] = result.report
        log.n_fits += 1
        log.seconds += result.seconds

    def predictions(
        self, candidates: Any, resample: int | None = None, outputs: bool = True
    ) -> PredictedRows:
        return self.held_out.predictions(self.data, candidates, resample, outputs)

    def in_sample_predictions(self, candidates: Any, resample: int | None = None) -> PredictedRows:
        assert self.in_sample is not None
        return self.in_sample.predictions(self.data, candidates, resample)

    def table(self, candidate: int, index: Any) -> pd.DataFrame:
        """Held-out predictions. `row` is the training row's label in the `index`."""
        predictions, experiment = self.predictions(candidate), self.experiment
        outcome = predictions.outcome
        names = np.array([experiment.resample_name(each) for each in range(self.n_resamples)])
        columns = {"predicted": outcome.column(predictions.prediction.values)}
        columns |= outcome.observed_columns(predictions.observed)
        last = {
            "row": index.to_flat_index()[predictions.rows],
            "Resample": names[self.held_out.resample_of_each_entry()],
        }
        for label, values in outcome.output_columns(predictions.prediction).items():
            columns[f"{label}_" if label in {*columns, *last} else label] = values
        return pd.DataFrame(columns | last)

    def scores(self, metrics: tuple[Metric, ...], candidates: Ints | None = None) -> Floats:
        """(candidates, resamples, metrics), NaN where none. Pooled resamples count as one.

        A metric that `is_pooled` draws on all of a candidate's resamples for each one's score.
        """
        store, pooled = self.held_out, self.experiment.pooled
        alone = [pooled or not metric.is_pooled for metric in metrics]
        some = store.scores(self.data, tuple(compress(metrics, alone)), pooled, candidates)
        if all(alone):
            return some
        scores = np.full((*store.done.shape, len(metrics)), np.nan)
        scores[..., alone] = some
        resamples = store.resample_of_each_entry()
        for candidate in range(len(scores)) if candidates is None else candidates.tolist():
            if not (done := store.done[candidate]).any():
                continue
            entries = np.flatnonzero(done[resamples])
            predictions = self.predictions(candidate).take(entries)
            parts, shares = (done.cumsum() - 1)[resamples[entries]], self.resample_shares(done)
            for at in np.flatnonzero(~np.array(alone)):
                scores[candidate, done, at] = score_pooled(metrics[at], predictions, parts, shares)
        return scores

    @cached_property
    def resample_sizes(self) -> Floats | None:
        """What each resample counts for in a mean, where groups make their sizes differ."""
        if self.data.groups is None:
            return None
        store, weights = self.held_out, self.data.weights_or_ones[self.held_out.rows]
        return np.bincount(store.resample_of_each_entry(), weights, self.n_resamples).astype(float)

    def resample_shares(self, among: Bools | slice = slice(None)) -> Floats:
        sizes = np.ones(self.n_resamples) if self.resample_sizes is None else self.resample_sizes
        return np.asarray(sizes[among] / sizes[among].sum())

    def holding(self, prediction: Prediction) -> History:
        """The same rows and resamples, with one candidate that has this for each entry."""
        store = self.held_out.emptied(1)
        store.put(None, [0], self.data.outcome.compact(prediction[np.newaxis]))
        return History(self.experiment, self.metrics, [{}], store)

    def adjusted(self, candidates: Ints | None = None) -> History:
        """The history with the experiment's adjustments, each row's learned from the other rows."""
        if not (adjustments := self.experiment.adjustments):
            return self
        adjusted = self.changed(held_out=self.held_out.copy())
        adjusted.in_sample = None if self.in_sample is None else self.in_sample.copy()
        for candidate in range(len(self.candidates)) if candidates is None else candidates.tolist():
            adjusted._adjust(candidate, adjustments)
        return adjusted

    def shortened(self, n_resamples: int) -> History:
        """The history of the first resamples only."""
        resamples, scored = self.experiment.resamples, self.experiment.scores_training_rows
        first = replace(
            resamples,
            layout=ListedRows.of(resamples[:n_resamples], resamples.n_rows),
            method="boot" if scored else resamples.method,
            description=f"The first {n_resamples:,} of: {resamples.description}",
        )
        held_out = self.held_out.copy(n_resamples)
        return self.changed(experiment=self.experiment.on(first), held_out=held_out, in_sample=None)

    def with_dropped_as_chosen(self, chosen: int) -> History:
        """The history in which a candidate that a search dropped goes on as the `chosen` one.

        It then competes on just the rows that it had, as it did in the search.
        """
        store = self.held_out
        dropped = np.setdiff1d(np.flatnonzero(self.resamples_done()), store.complete)
        if not len(dropped):
            return self
        store = store.copy()
        for candidate in dropped:
            lacking = ~store.done[candidate, store.resample_of_each_entry()]
            for array in store.arrays.values():
                array[candidate, lacking] = array[chosen, lacking]
        store.done[dropped] = True
        return self.changed(held_out=store, in_sample=None)

    def changed(self, **changes: Any) -> History:
        """As `replace`, but with the same log."""
        other = replace(self, **changes)
        vars(other)["log"] = self.log
        return other

    def steps_ahead(self) -> Ints | None:
        """How many periods after its training rows each held-out entry lies, in time slices."""
        steps = [self.experiment.resamples.steps_ahead(at) for at in range(self.n_resamples)]
        known = [each for each in steps if each is not None]
        return np.concatenate(known) if known else None

    def folds_of_entries(self, n_folds: int) -> Ints:
        """A fold for each held-out entry. A row or a group has one; with time, so has a stretch.

        The errors from one origin of a forecast go together, so each origin is a fold.
        """
        data, rows = self.data, self.held_out.rows
        if data.series is not None:
            return self.held_out.resample_of_each_entry()
        if data.time is not None and np.ptp(data.time[rows]):
            periods = np.unique(data.time[rows], return_inverse=True)[1]
            return np.asarray(periods * n_folds // (periods.max() + 1))
        rng = np.random.default_rng(derive_seed(self.seed, "folds of entries"))
        return (rng.permutation(int(data.units.max()) + 1) % n_folds)[data.units[rows]]

    def check_state(self) -> None:
        n_rows, rows = len(self.data), self.held_out.rows
        require(n_rows == self.experiment.resamples.n_rows, "the row count")
        require(((rows >= 0) & (rows < n_rows)).all(), "held-out rows")
        require(len(self.candidates) == len(self.held_out.done), "the candidates")

    def _add(self, candidates: list[Params]) -> list[int]:
        known, before = self.log.positions, len(self.candidates)
        keys = list(map(digest, candidates))
        for key, candidate in zip(keys, candidates, strict=True):
            if known.setdefault(key, len(self.candidates)) == len(self.candidates):
                self.candidates.append(candidate)
        for store in (self.held_out, self.in_sample):
            if store is not None and len(self.candidates) > before:
                store.grow(len(self.candidates) - before)
        return list(dict.fromkeys(known[key] for key in keys))

    def _put(self, resample: int, candidates: list[int], arrays: dict[str, Any]) -> None:
        """A job predicts the held-out rows first, and then any training rows."""
        n_held_out, scored = 0, self.experiment.scores_training_rows
        if resample != WHOLE:
            n_held_out = len(self.held_out.rows[self.held_out.span(resample)])
            first = {name: array[:, :n_held_out] for name, array in arrays.items()}
            self.held_out.put(resample, candidates, first)
        if self.in_sample is not None and resample in scored:
            rest = {name: array[:, n_held_out:] for name, array in arrays.items()}
            self.in_sample.put(scored.index(resample), candidates, rest)

    def _adjust(self, candidate: int, adjustments: list[Adjustment]) -> None:
        store, outcome = self.held_out, self.data.outcome
        if any(each.needs_outputs for each in adjustments) and not store.has_outputs[candidate]:
            store.done[candidate] = False
        done = store.done[candidate, store.resample_of_each_entry()]
        if not done.any():
            return
        predictions = self.predictions(candidate)
        overall = learn_in_turn(adjustments, predictions.take(np.flatnonzero(done)))
        learns = any(each.learns for each in adjustments)
        folds = self.folds_of_entries(_ADJUSTMENT_FOLDS if learns else 1)
        parts = []
        for fold in np.unique(folds[done]):
            scored, others = np.flatnonzero(done & (folds == fold)), done & (folds != fold)
            try:
                known = predictions.take(np.flatnonzero(others))
                learned = learn_in_turn(adjustments, known) if others.any() else overall
            except CircumflexError:
                # The other folds hold too little to learn from, such as one class only.
                learned = overall
            parts.append((store, scored, adjust(learned, predictions.prediction[scored], outcome)))
        if self.in_sample is not None and self.in_sample.done[candidate].all():
            trained = adjust(overall, self.in_sample_predictions(candidate).prediction, outcome)
            parts.append((self.in_sample, np.arange(len(trained.values)), trained))
        for target, entries, prediction in parts:
            for name, array in outcome.compact(prediction).items():
                target.arrays[name][candidate, entries] = array
