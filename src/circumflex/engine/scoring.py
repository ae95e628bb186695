"""From a history to each candidate's scores, and the choice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count
from circumflex.core.method import Params
from circumflex.core.notes import Note, spell_params
from circumflex.core.state import require, storable
from circumflex.engine.history import History
from circumflex.engine.optimism import APPARENT_RULES, pool_over_all_rows, with_apparent_scores
from circumflex.metrics.metric import Metric, resolve_metrics
from circumflex.search.base import choose

_NAMED_AT_MOST = 5
_POOLED_RANKS = (
    "A pooled AUC runs low: leaving a row out moves the model away from that row's class. "
    f"{control_of('cv')} scores each fold by itself."
)


class OutOfTime(CircumflexError):
    """The time limit came before a method had any complete candidate. It did not fail."""


@storable("scoreboard")
@dataclass(frozen=True, eq=False)
class Scoreboard:
    """Each candidate's scores, and which one is `chosen`.

    `by_resample` is (candidates, resamples, metrics); pooled schemes have one resample. `means`
    and `deviations` are (candidates, metrics), NaN for a candidate without a score. `extras`
    holds further columns of the results table.

    In a mean, the resamples count by their `sizes`, or else equally. With `roots_last`, a metric
    such as RMSE has its root taken after the mean, and not in each resample as caret does.
    """

    candidates: list[Params]
    metrics: tuple[Metric, ...]
    resample_names: list[str]
    by_resample: Floats
    means: Floats
    deviations: Floats
    extras: dict[str, Any] = field(default_factory=dict)
    chosen: int = 0
    sizes: Floats | None = None
    roots_last: bool = False

    @property
    def sign(self) -> int:
        """Times the first metric, this makes larger better."""
        return 1 if self.metrics[0].maximize else -1

    @property
    def oriented(self) -> Floats:
        """Each candidate's first score, in a form in which larger is better."""
        return np.asarray(self.metrics[0].oriented(self.means[:, 0]))

    def average(self, scores: Floats) -> Floats:
        """The mean of (resamples, metrics), or of a stack of such, taken as `means` are."""
        powers = np.array([2 if self.roots_last and m.is_root else 1 for m in self.metrics])
        return np.asarray(resample_mean(scores**powers, self.sizes) ** (1 / powers))

    def with_roots_last(self) -> Scoreboard:
        """The same scores, without the bias that a root has in small resamples."""
        board = replace(self, roots_last=True)
        rise = board.average(self.by_resample) - self.average(self.by_resample)
        return replace(board, means=self.means + np.nan_to_num(rise))

    def by_candidate(self) -> pd.DataFrame:
        """One row per candidate: its parameters, each metric, and each metric's spread."""
        names, columns = [metric.name for metric in self.metrics], {}
        for name in self.candidates[0]:
            values = [candidate.get(name) for candidate in self.candidates]
            # None stays None, so that whole numbers beside it stay whole.
            has_none = any(value is None for value in values)
            columns[name] = pd.Series(values, dtype=object if has_none else None)
        columns |= dict(zip(names, self.means.T, strict=True))
        columns |= {f"{name}SD": sd for name, sd in zip(names, self.deviations.T, strict=True)}
        return pd.DataFrame(columns | self.extras)

    def of_choice(self) -> pd.DataFrame:
        """One row per resample, with the chosen candidate's scores."""
        names = [metric.name for metric in self.metrics]
        table = pd.DataFrame(self.by_resample[self.chosen], columns=names)
        return table.assign(Resample=self.resample_names)

    def without_scores(self, metrics: list[bool]) -> Scoreboard:
        """A copy in which the scores of the marked `metrics` are unknown."""
        return replace(
            self,
            by_resample=np.where(metrics, np.nan, self.by_resample),
            means=np.where(metrics, np.nan, self.means),
            deviations=np.where(metrics, np.nan, self.deviations),
        )

    def check_state(self) -> None:
        shape = (len(self.candidates), len(self.resample_names), len(self.metrics))
        require(self.by_resample.shape == shape and all(shape[::2]), "the scores")
        require(self.means.shape == self.deviations.shape == shape[::2], "the mean scores")
        require(0 <= self.chosen < len(self.candidates), "the choice")
        require(self.sizes is None or self.sizes.shape == shape[1:2], "the resamples' sizes")


def score(history: History) -> tuple[Scoreboard, list[Note]]:
    """Every candidate's scores with its adjustments, and what is worth knowing of them."""
    history, log = history.adjusted(), history.log
    experiment, metrics, complete = history.experiment, history.metrics, history.complete
    scores, scheme = history.scores(metrics), experiment.resamples.method
    if history.in_sample is not None and scheme not in APPARENT_RULES:
        pool_over_all_rows(history, scores)
    names = [experiment.resample_name(each) for each in range(history.n_resamples)]
    names = [experiment.resamples.method] if experiment.pooled else names
    notes = _drop_undefined(scores, complete, metrics, names)
    if experiment.resamples.pooled:
        if not experiment.pipeline.inner.uses_predictors:
            scores[complete] = null_scores(history, history.design().offset)
        if any(metric.name == "ROC" for metric in metrics):
            notes.append(Note("warning", _POOLED_RANKS))
    sizes = None if experiment.pooled else history.resample_sizes
    means, deviations = resample_mean(scores, sizes), _deviation(scores)
    # A candidate that a search dropped keeps its scores so far. One that failed has none.
    unscored = sorted(log.failed | (set(log.wanted) - set(complete.tolist())))
    means[unscored] = deviations[unscored] = np.nan
    n_done = history.held_out.done.sum(axis=1)
    extras = {"resamples": n_done} if log.in_rounds else {}
    if history.in_sample is not None and scheme in APPARENT_RULES:
        means, columns, remarks = with_apparent_scores(history, means)
        extras, notes = columns | extras, notes + [Note("data", text) for text in remarks]
    board = Scoreboard(history.candidates, metrics, names, scores, means, deviations, extras)
    return replace(board, sizes=sizes), notes


def score_and_choose(history: History, selection: str) -> tuple[Scoreboard, list[Note]]:
    """Refuses if no candidate is complete."""
    if not len(complete := history.complete):
        raise why_none_is_complete(history)
    board, notes = score(history)
    notes = [*history.log.ordered_notes(), *_untried(history), *notes]
    if not board.resample_names:
        return board, notes
    oriented = np.full(len(board.candidates), np.nan)
    oriented[complete] = board.oriented[complete]
    if np.isnan(oriented).all():
        raise CircumflexError(
            f"{board.metrics[0].name} is undefined in every resample, as when the held-out rows "
            "have one class or one value. Use fewer folds, LOOCV or another metric."
        )
    n_scored = (~np.isnan(board.by_resample[:, :, 0])).sum(axis=1)
    error = board.deviations[:, 0] / np.sqrt(n_scored.clip(1))
    return replace(board, chosen=choose(oriented, error, simplest_first(history), selection)), notes


def rescored(board: Scoreboard, history: History) -> Scoreboard:
    """The same choice, with the scores of `history`. A metric without its function has none."""
    scorable = np.array([metric.can_score for metric in board.metrics])
    blank = board.without_scores([True] * len(scorable))
    if not history.n_resamples or not scorable.any():
        return blank
    scores, _ = score(history.changed(metrics=tuple(m for m in board.metrics if m.can_score)))
    if board.roots_last:
        scores = scores.with_roots_last()
    blank.by_resample[..., scorable] = scores.by_resample
    blank.means[:, scorable], blank.deviations[:, scorable] = scores.means, scores.deviations
    return replace(blank, extras=board.extras | scores.extras)


def usual_metrics(data: Dataset, probabilities: bool) -> tuple[Metric, ...]:
    names, _ = data.outcome.default_metrics(data.y, probabilities)
    return resolve_metrics(names, data.outcome, probabilities)


def simplest_first(history: History) -> list[int]:
    """The complete candidates, in the order in which ties are settled."""
    pipeline, candidates = history.pipeline, history.candidates
    return sorted(history.complete.tolist(), key=lambda at: pipeline.complexity(candidates[at]))


def null_scores(history: History, offset: Floats | None) -> Floats:
    """(resamples, metrics) for the null model. `offset` is that of every training row.

    Leaving a row out moves the null model away from it, so that pooled predictions would rank all
    rows backwards. There, only losses come from those, and other scores from one fit to all rows.
    """
    experiment, metrics = history.experiment, history.metrics
    bare = replace(history.data.select([]), offset=offset)
    whole = [bare.outcome.null_model(bare)] if experiment.pooled else []
    store = history.held_out.emptied(1 + len(whole))
    for at in range(store.n_resamples):
        own = bare.outcome.null_model(bare.take(experiment.rows(at)[0]))
        test = bare.take(store.rows[store.span(at)]).without_outcome()
        for position, model in enumerate([own, *whole]):
            store.put(at, [position], bare.outcome.compact(model.predict_dataset(test)[np.newaxis]))
    scores = store.scores(bare, metrics, experiment.pooled)
    return np.asarray(np.where([metric.maximize for metric in metrics], scores[-1], scores[0]))


def resample_mean(scores: Floats, sizes: Floats | None = None) -> Floats:
    """Of (..., resamples, metrics), over the resamples that have a score."""
    weights = ~np.isnan(scores) * (1.0 if sizes is None else sizes[:, None])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.nansum(scores * weights, axis=-2) / weights.sum(axis=-2))


def _deviation(scores: Floats) -> Floats:
    n = (~np.isnan(scores)).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = np.nansum((scores - resample_mean(scores)[:, None]) ** 2, axis=1)
        return np.where(n > 1, np.sqrt(squares / (n - 1)), np.nan)


def _drop_undefined(
    scores: Floats, complete: Ints, metrics: Sequence[Metric], names: Sequence[str]
) -> list[Note]:
    """Where a metric is undefined for one complete candidate, blank it for all, in place."""
    notes = []
    for position, metric in enumerate(metrics):
        undefined = np.isnan(scores[complete, :, position])
        # A candidate that is never scored cannot win, and takes no resample with it.
        scored = ~undefined.all(axis=1)
        left_out = np.flatnonzero(undefined[scored if scored.any() else slice(None)].any(axis=0))
        scores[:, left_out, position] = np.nan
        message = (
            f"{metric.name} is undefined in {len(left_out)} of {count(len(names), 'resample')}, "
            "left out of its mean for all candidates."
        )
        notes += [Note("warning", message, names[resample]) for resample in left_out.tolist()]
    return notes


def why_none_is_complete(history: History) -> CircumflexError:
    if set(history.log.wanted) - history.log.failed:
        return OutOfTime(
            "The time limit came before any candidate had all of its resamples. Raise "
            "time_limit, use fewer resamples, or give a checkpoint to carry on from."
        )
    failures = [note for note in history.log.ordered_notes() if note.kind == "failure"]
    cause = Counter(note.message for note in failures).most_common(1)[0][0]
    where = list(dict.fromkeys(note.resample for note in failures if note.message == cause))
    return CircumflexError(
        f"No candidate of '{history.method.name}' could be fitted in every resample. "
        f"In {where[0] if len(where) == 1 else count(len(where), 'resample')}: {cause}"
    )


def _untried(history: History) -> list[Note]:
    log = history.log
    if not (untried := sorted(set(log.wanted) - set(history.complete.tolist()) - log.failed)):
        return []
    named = [spell_params(history.candidates[at]) for at in untried[:_NAMED_AT_MOST]]
    rest = f"; and {len(untried) - len(named):,} more" if len(untried) > len(named) else ""
    total = count(len(history.candidates), "candidate")
    message = f"At the time limit, {len(untried):,} of {total} were not tried in full: "
    return [Note("warning", f"{message}{'; '.join(named)}{rest}.")]
