"""`stack`: a blend of fits, learned from their held-out predictions."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, qr_triangle
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.notes import Note
from circumflex.core.seeds import derive_seed
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import named_metric, score_reweighted
from circumflex.results.alike import alike_fits
from circumflex.results.blend import Blend, Member, StackMethod, as_prediction, numbers
from circumflex.results.run import Run
from circumflex.results.trained import TrainedModel
from circumflex.tuning import scoring
from circumflex.tuning.chain import Chain
from circumflex.tuning.held_out import HeldOut

_N_FOLDS = 10
# Against squared errors scaled to at most one, this holds the weights' sum at one.
_FIRMLY = 1e4


def stack(fits: Any) -> TrainedModel:
    """A weighted mean of fits that share their resamples. It predicts and saves like any model.

    The weights are not negative, sum to one, and give the held-out predictions their least
    squared error. Each row is scored with weights, and with each member's candidate, chosen from
    other rows only. Give a dict from names to trained models, a list, or a comparison.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fits = {name: cx.train(f"mpg ~ {name}", cars, method="lm") for name in ("wt", "hp")}
    >>> round(float(cx.stack(fits).final_model.weights.sum()), 6)
    1.0
    """
    started, named = time.perf_counter(), alike_fits(fits, "stack")
    for name, fit in named.items():
        if fit.classes and not fit.facts.probabilities:
            raise CircumflexError(f"A stack blends probabilities, and '{name}' has none. Drop it.")
    first = next(iter(named.values()))
    data, members = _joined(named)
    experiment = replace(
        first.kept_run().experiment,
        data=data,
        method=StackMethod(named),
        candidates=[{}],
        fixed={},
        sampling=None,
    )
    chosen = np.array([numbers(fit.held_out_answers().prediction) for fit in named.values()])
    truth = first.held_out_answers()
    blend = Blend(members, _weights(chosen, truth, np.ones(len(truth), dtype=bool)))
    run = Run(experiment, _cross_fitted(list(named.values()), data), first.kept_run().index)
    return TrainedModel.assemble(
        replace(first.schema, columns=data.columns, stand_ins={}),
        Chain([], data.columns, blend, data.outcome.null_model(data)),
        _scoreboard(first, run),
        run,
        first.control,
        _notes(named),
        time.perf_counter() - started + sum(fit.facts.seconds for fit in named.values()),
        sum(fit.facts.n_fits for fit in named.values()),
    )


def _joined(fits: dict[str, TrainedModel]) -> tuple[Dataset, dict[str, Member]]:
    """Every column that some member reads, and the members."""
    columns: dict[Column, Floats] = {}
    for fit in fits.values():
        data = fit.kept_run().experiment.data
        for column, values in zip(data.columns, data.x.T, strict=True):
            wanted = column.name not in fit.schema.stand_ins
            if wanted and not np.array_equal(columns.setdefault(column, values), values, True):
                raise CircumflexError(
                    f"The column '{column.name}' differs between the models' training tables. "
                    "Train them on one table, with a name of its own for each version."
                )
    place = {column: at for at, column in enumerate(columns)}
    members = {
        name: Member(fit.schema, fit.chain, np.array([place[c] for c in fit.schema.needed], int))
        for name, fit in fits.items()
    }
    x = np.reshape(list(columns.values()), (len(columns), len(data))).T
    return data.with_x(x, list(columns)), members


def _weights(guesses: Floats, truth: Answers, used: Bools) -> Floats:
    """`guesses` is (members, entries), with a last axis for classes. Only `used` entries count."""
    from scipy.optimize import nnls

    n_classes = truth.outcome.n_classes
    target = np.eye(n_classes)[truth.observed[used]] if n_classes else truth.observed[used]
    roots = np.sqrt(truth.weights_or_ones[used])
    errors = (guesses[:, used] - target) * (roots[:, None] if n_classes else roots)
    errors = errors.reshape(len(guesses), -1)
    if not errors.any():
        return np.full(len(guesses), 1 / len(guesses))
    reduced = qr_triangle(errors.T / np.linalg.norm(errors, axis=1).max())
    system = np.vstack([reduced, np.full(len(guesses), _FIRMLY)])
    weights = nnls(system, np.append(np.zeros(len(reduced)), _FIRMLY))[0]
    return np.asarray(weights / weights.sum())


def _cross_fitted(fits: list[TrainedModel], data: Dataset) -> HeldOut:
    run, truth = fits[0].kept_run(), fits[0].held_out_answers()
    parts = list(_parts(run, data))
    guesses = [_guesses(fit, [learned for learned, _ in parts]) for fit in fits]
    blended = np.zeros(numbers(truth.prediction).shape)
    for learned, scored in parts:
        each = np.array([next(member) for member in guesses])
        blended[scored] = np.tensordot(_weights(each, truth, learned), each[:, scored], 1)
    spans = [run.held_out.span(at) for at in range(run.held_out.n_resamples)]
    store = HeldOut(data, [run.held_out.rows[span] for span in spans], 1)
    for at, span in enumerate(spans):
        store.put(at, [0], as_prediction(blended[None, span], bool(data.outcome.classes)))
    return store


def _parts(run: Run, data: Dataset) -> Iterator[tuple[Bools, Bools]]:
    """The held-out entries to learn from and to score. No row or group is on both sides."""
    units = data.units[run.held_out.rows]
    if run.experiment.resamples.method == "timeslice":
        period = run.held_out.resample_of_each_row() * _N_FOLDS // run.held_out.n_resamples
        for now in np.unique(period):
            yield (period < now) & ~np.isin(units, units[period == now]), period == now
        return
    rng = np.random.default_rng(derive_seed(run.experiment.seed, "stack"))
    fold = (rng.permutation(int(units.max()) + 1) % _N_FOLDS)[units]
    for now in np.unique(fold):
        yield fold != now, fold == now


def _guesses(fit: TrainedModel, learned: list[Bools]) -> Iterator[Floats]:
    """For each set of entries, the predictions of the candidate that those entries would choose."""
    run, metric = fit.kept_run(), fit.board.metrics[0]
    store, data, complete = run.held_out, run.experiment.data, run.held_out.complete
    if len(complete) == 1 or (fit.classes and store.probabilities(complete, slice(0)) is None):
        yield from (numbers(fit.held_out_answers().prediction) for _ in learned)
        return
    metric = metric if metric.can_score else named_metric("Brier" if fit.classes else "RMSE")
    merits = np.hstack(
        [
            score_reweighted(metric, store.answers(data, some), np.array(learned))
            for some in scoring.batches(complete, len(store.rows))
        ]
    )
    for merit in np.nan_to_num(merits if metric.maximize else -merits, nan=-np.inf):
        yield numbers(store.answers(data, complete[merit.argmax()]).prediction)


def _scoreboard(first: TrainedModel, run: Run) -> scoring.Scoreboard:
    metrics = tuple(metric for metric in first.board.metrics if metric.can_score)
    if not metrics:
        raise CircumflexError("The first model's metric was lost in saving. Train it again.")
    experiment = run.experiment
    scores = scoring.score_resamples(run.held_out, experiment.data, metrics, experiment.pooled)
    means, deviations = scoring.mean_and_deviation(scores)
    return scoring.Scoreboard([{}], metrics, first.board.resample_names, scores, means, deviations)


def _notes(fits: dict[str, TrainedModel]) -> list[Note]:
    """The members' remarks on the data, and on rows that they could not predict, hold here too."""
    notes = [(name, note) for name, fit in fits.items() for note in fit.notes]
    on_data = dict.fromkeys(note.message for _, note in notes if note.kind == "data")
    return [Note("data", message) for message in on_data] + [
        replace(note, candidate={"member": name})
        for name, note in notes
        if note.kind == "unpredicted" and note.candidate == fits[name].best_tune
    ]
