"""An outcome that is the time to an event, which for some rows is known only to be later."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, either, keyword, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.limits import MAX_EVAL_TIMES
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Outcome, OutcomeKind, OutcomeRequest, Task
from circumflex.core.privacy import pooled_values
from circumflex.core.state import require, storable
from circumflex.outcomes.event_columns import (
    event_labels,
    read_follow_up,
    read_times,
    time_and_status,
)
from circumflex.outcomes.kaplan_meier import (
    CENSORED,
    FollowUp,
    RiskSets,
    StepCurve,
    follow_up,
    pseudo_values,
)

SURVIVAL: tuple[OutcomeKind, ...] = ("survival",)
DELAYED_ENTRY: tuple[OutcomeKind, ...] = ("delayed entry",)
COMPETING_RISKS: tuple[OutcomeKind, ...] = ("competing risks",)
TIMES_TO_EVENT = (
    *SURVIVAL,
    *DELAYED_ENTRY,
    *COMPETING_RISKS,
    "competing risks with delayed entry",
)

_FROM_ZERO = (
    "Risks run from time 0, with a row's predictors held. Where those change over time, the scores "
    "are of each person's latest values, and not of a first visit."
)
_N_STEPS = 20
#: The share of rows whose follow-up ends within the horizon. Later, too few are left to judge by.
_WITHIN_HORIZON = 0.9


@storable("survival_outcome")
@dataclass(frozen=True)
class Survival(Outcome):
    """A right-censored time to an event. The columns of `y` are those of a `FollowUp`.

    A model predicts the mean time within the `horizon` as its values, and the chance of no event
    by each of `times` as `survival`. Those are `eval_times` and even steps up to the horizon,
    unless `asking` has changed them. `labels_of_status` spell censoring, the event, and any that
    compete with it. A row that has had one of those has not had the event, and never will.
    """

    task: ClassVar[Task] = "survival"
    outputs: ClassVar[tuple[str, ...]] = ("survival",)
    metrics: ClassVar[tuple[str, ...]] = ("Concordance", "IntegratedBrier")
    parts: ClassVar[tuple[str, ...]] = ("time", "event")
    keywords: ClassVar[tuple[str, ...]] = ("eval_times",)

    labels_of_status: tuple[str, ...] = ("0", "1")
    last_time: float = 0.0
    horizon: float = 0.0
    eval_times: tuple[float, ...] = ()
    times: tuple[float, ...] = ()
    #: Whether the user chose the `eval_times`, and so wants to see the scores at them.
    chosen_times: bool = False
    #: Whether each row has a start of its own.
    has_entry: bool = False

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        return request.values.ndim == 2 or request.task == cls.task

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        if request.task not in (None, cls.task):
            raise CircumflexError(
                f"'{request.name}' is a time to an event. Leave out {keyword('task')}."
            )
        time, status = time_and_status(request.values, request.name)
        if np.isin(read_times(time), (0, 1)).all():
            raise CircumflexError(
                f"The times in '{time.name}' are all 0 or 1. Give the time first and the event "
                "second, as in Surv(time, event)."
            )
        labels = event_labels(status, request.positive, request.computed)
        has_entry = request.values.shape[1] == 3
        outcome = cls(request.name, labels_of_status=labels, has_entry=has_entry)
        return outcome._for_training(request.values, request.keywords.get("eval_times"))

    def read_new(self, values: Any) -> tuple[Self, Array]:
        followed = read_follow_up(values, self.name, self.labels_of_status)
        if (followed.entry is not None) != self.has_entry:
            parts = "a start, a stop and an event" if self.has_entry else "a time and an event"
            raise CircumflexError(f"The outcome '{self.name}' is {parts}. Give those columns.")
        return self, followed.as_y()

    def read_predictions(self, values: Any) -> Prediction:
        raise CircumflexError(
            f"{keyword('baseline')} is one column, and a prediction of a time to an event is a "
            f"whole curve. To judge an existing score, train 'coxph' on '{self.name} ~ "
            f"{values.name}', and set the two side by side with resamples()."
        )

    def read_again(self, values: Any) -> tuple[Self, Array]:
        return self._for_training(values, self.eval_times if self.chosen_times else None)

    @staticmethod
    def of(data: Dataset) -> Survival:
        assert isinstance(data.outcome, Survival)
        return data.outcome

    @property
    def has_competing(self) -> bool:
        return len(self.labels_of_status) > 2

    @property
    def kind(self) -> OutcomeKind:
        return TIMES_TO_EVENT[self.has_entry + 2 * self.has_competing]

    @property
    def noun(self) -> str:
        return "a time to an event" + (
            "" if self.kind in SURVIVAL else f" with {self.kind.replace('with', 'and')}"
        )

    @property
    def what_to_ask(self) -> str:
        return either("Use predict() or predict_risk().", "Use the predict command, with --times.")

    @property
    def steps(self) -> Floats:
        """The times over which the Brier score is integrated."""
        return np.linspace(0, self.horizon, _N_STEPS + 1)[1:]

    @property
    def places(self) -> list[Any]:
        return [int(time) if time.is_integer() else time for time in self.times]

    def asking(self, output: str, places: Any) -> Self:
        if output not in self.outputs:
            return super().asking(output, places)
        times = self.eval_times if places is None else self._checked(places, "times")
        return replace(self, times=times)

    def scored_at(self, times: Any) -> Self:
        return self._with_eval_times(self._checked(times, keyword("times")))

    def counts(self, y: Array) -> tuple[int, ...]:
        return tuple(np.bincount(self.strata(y), minlength=len(self.labels_of_status)).tolist())

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        _, event, *others = self.labels_of_status
        ends = f"{count(counts[1], 'event')} (coded '{event}')"
        if others:
            ends += f", {sum(counts[2:]):,} competing ({listing(others)})"
        return [
            f"Outcome: {self.name}, {self.noun}: {ends} and {counts[0]:,} censored",
            f"Follow-up ends at {spell_time(self.last_time)}. {self._spelled_times}",
            *([_FROM_ZERO] if self.has_entry else []),
        ]

    def strata(self, y: Array) -> Array:
        return follow_up(y).status.astype(np.int64)

    def effective_size(self, y: Array) -> int:
        return min(len(y), 2 * int(follow_up(y).event.sum()))

    def pooled(self, y: Array) -> Array:
        followed = follow_up(y)
        if followed.entry is None:
            return replace(followed, time=pooled_values(followed.time)).as_y()
        # Together, so that no row comes to end before it began.
        time, entry = np.split(pooled_values(np.append(followed.time, followed.entry)), 2)
        entry = np.minimum(entry, np.nextafter(time, -np.inf))
        return FollowUp(time, followed.status, entry).as_y()

    def for_imputation(self, y: Array) -> Floats:
        """Each kind of event, with its cumulative hazard (White and Royston 2009)."""
        columns = []
        for status in range(1, len(self.labels_of_status)):
            followed = follow_up(y).of_cause(status)
            sets = RiskSets.of(followed.as_y())
            before = 0 if followed.entry is None else sets.cumulative_hazard(followed.entry)
            columns += [followed.event, sets.cumulative_hazard(followed.time) - before]
        return np.column_stack(columns)

    def null_model(self, data: Dataset) -> Model:
        return KaplanMeier(RiskSets.of(data.y, data.usable_weights).curve)

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        return (*self.metrics, *self.side_metrics) if self.chosen_times else self.metrics, ""

    @property
    def side_metrics(self) -> tuple[str, ...]:
        return ("Brier", "ROC")

    def facets(self) -> dict[str, Self]:
        times = self.eval_times if len(self.eval_times) > 1 else ()
        return {f"at {spell_time(time)}": replace(self, eval_times=(time,)) for time in times}

    def scoring_notes(self, y: Array) -> list[str]:
        notes, last = [self._spelled_times], follow_up(y).time.max()
        if not follow_up(y).event.any():
            notes.append("These rows have no events, so nothing can be ranked.")
        if last < max(self.eval_times[-1], self.steps[-2]):
            notes.append(
                f"These rows' follow-up ends at {spell_time(last)}, and can score no later time."
            )
        return notes

    def smooth_metric(self, prediction: Prediction) -> str:
        return "IntegratedBrier"

    def as_numbers(self, prediction: Prediction) -> Floats:
        share = prediction.values[..., None] / self.horizon
        return np.concatenate([share, prediction.arrays["survival"]], axis=-1)

    def from_numbers(self, numbers: Floats) -> Prediction:
        return Prediction(numbers[..., 0] * self.horizon, survival=numbers[..., 1:])

    def express(self, numbers: list[Expression]) -> Answer:
        return Answer(numbers[0] * self.horizon, numbers)

    def targets(self, y: Array) -> Floats:
        numbers = pseudo_values(y, np.array(self.times), self.horizon)
        numbers[:, 0] /= self.horizon
        return numbers

    def explained(self, prediction: Prediction) -> dict[Any, Floats]:
        return {f"the mean time up to {spell_time(self.horizon)}": prediction.values}

    def compact(self, prediction: Prediction) -> dict[str, Array]:
        arrays = prediction.arrays
        return {k: a if k == "values" else a.astype(np.float32) for k, a in arrays.items()}

    def expand(self, arrays: dict[str, Array]) -> Prediction:
        return Prediction(**arrays).map(lambda array: array.astype(np.float64, copy=False))

    def observed_columns(self, y: Array) -> dict[str, Any]:
        followed = follow_up(y)
        columns = {"time": followed.time, "event": followed.event > 0}
        if self.has_competing:
            columns["competing"] = followed.competing
        return columns if followed.entry is None else {"start": followed.entry, **columns}

    def output_columns(self, prediction: Prediction) -> dict[Any, Array]:
        if (curves := prediction.arrays.get("survival")) is None:
            return {}
        places = {spell_time(time): self.times.index(time) for time in self.eval_times}
        if self.has_competing:
            return {f"risk_{time}": 1 - curves[:, at] for time, at in places.items()}
        return {f"survival_{time}": curves[:, at] for time, at in places.items()}

    def check_state(self) -> None:
        require(len(self.labels_of_status) >= 2 and self.horizon > 0, "the follow-up")
        require({*self.eval_times, *self.steps.tolist()} <= set(self.times), "the times")

    @property
    def _spelled_times(self) -> str:
        which = "means over the times" if len(self.eval_times) > 1 else "at time"
        return (
            f"Predicted mean times and IntegratedBrier run to {spell_time(self.horizon)}. Brier "
            f"and ROC are {which} {', '.join(map(spell_time, self.eval_times))}."
        )

    def _for_training(self, values: Any, eval_times: Any) -> tuple[Self, Array]:
        y = self.read_new(values)[1]
        if not follow_up(y).event.any():
            raise CircumflexError(
                f"'{values.columns[-1]}' has no events: every row is censored, so there is nothing "
                "to learn. Give rows that had the event, or name its label with "
                f"{keyword('positive')}."
            )
        return self._with_times(y, eval_times), y

    def _with_times(self, y: Floats, eval_times: Any) -> Self:
        time, events = follow_up(y).time, np.sort(follow_up(y).event_times)
        last, early = float(time.max()), events[events < time.max()]
        if not len(early):
            raise CircumflexError(
                f"Every event of '{self.name}' is at the last time, {spell_time(last)}, so the "
                "times tell nothing. Predict the event itself, as two classes."
            )
        middle = _tidied(early[len(early) // 2], events[0], last)
        horizon = _tidied(np.quantile(time, _WITHIN_HORIZON, method="higher"), middle, last)
        outcome = replace(self, last_time=last, horizon=horizon if horizon > middle else last)
        chosen: tuple[float, ...] = (middle,)
        if eval_times is not None:
            chosen = outcome._checked(eval_times, keyword("eval_times"))
        # Those who were censored at the last time are known to have been free of the event then.
        ends_open = (follow_up(y).status[time == last] == CENSORED).any()
        is_late = np.greater if ends_open else np.greater_equal
        if outside := [spell_time(t) for t in chosen if t < events[0] or is_late(t, last)]:
            raise CircumflexError(
                f"Nothing can be scored at {', '.join(outside[:3])}, because a score needs both "
                "rows that have had the event and rows still followed. Give "
                f"{keyword('eval_times')} from {spell_time(events[0])} to "
                f"{'' if ends_open else 'below '}{spell_time(last)}."
            )
        return replace(outcome._with_eval_times(chosen), chosen_times=eval_times is not None)

    def _with_eval_times(self, chosen: tuple[float, ...]) -> Self:
        if len(chosen) > MAX_EVAL_TIMES:
            raise CircumflexError(
                f"Scores are given for at most {MAX_EVAL_TIMES} times. To score the whole curve, "
                "use IntegratedBrier."
            )
        times = tuple(sorted({*chosen, *self.steps.tolist()}))
        return replace(self, eval_times=tuple(sorted(set(chosen))), times=times, chosen_times=True)

    def _checked(self, times: Any, what: str) -> tuple[float, ...]:
        try:
            typed = pd.Series(times if np.ndim(times) else [times], name=what)
            # The command line gives text, and whole numbers in text would be read as labels.
            given = read_times(pd.to_numeric(typed) if typed.dtype.kind == "O" else typed)
        except (ValueError, TypeError):
            given = np.empty(0)
        if not len(given):
            raise CircumflexError(
                f"{what} must be a time or a list of them, none negative, in the units of "
                f"'{self.name}', such as [{spell_time(self.horizon)}]."
            )
        if late := [spell_time(each) for each in given[given > self.last_time]]:
            raise CircumflexError(
                f"The last follow-up in training was at {spell_time(self.last_time)}, so nothing "
                f"is known of {listing(late, 3)}. Give {what} within the follow-up, in the units "
                f"of '{self.name}'."
            )
        return tuple(given.tolist())


@storable("kaplan_meier")
@dataclass(frozen=True, eq=False)
class KaplanMeier(Model):
    """The null model of a time to an event: one `curve` for every row.

    Under competing risks, that is 1 less the cumulative incidence of Aalen and Johansen.
    """

    curve: StepCurve

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome = Survival.of(data)
        chances = np.tile(self.curve.at(np.array(outcome.times)), (len(data), 1))
        return Prediction(np.full(len(data), self.curve.area(outcome.horizon)), survival=chances)

    def express(self, row: Row) -> Answer:
        return row.answer(row.data.outcome.as_numbers(self.predict_dataset(row.data))[0].tolist())

    def __str__(self) -> str:
        halved = self.curve.times[self.curve.heights <= 0.5 + 1e-12]
        median = spell_time(halved[0]) if len(halved) else "not reached"
        return f"Always predicts the curve of all the rows. Its median time is {median}"


def spell_time(time: float) -> str:
    return f"{time:.0f}" if time >= 1e7 else f"{time:.7g}"


def _tidied(time: float, low: float, high: float) -> float:
    """A time that users can type again: whole, or of three digits where that is within bounds."""
    short = float(f"{time:.3g}")
    return short if time % 1 and low <= short < high else float(time)
