"""What a report says of a model on new rows: its scores, calibration, subgroups and drift."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.layout import Table, cell, rounded, short, span
from circumflex.core.privacy import LEAST_ROWS
from circumflex.intake import new_rows
from circumflex.metrics.calibration import RATIO
from circumflex.metrics.censored import scored_at
from circumflex.metrics.centres import CentreCalibration
from circumflex.metrics.curves import Calibration, DecisionCurve, Roc
from circumflex.metrics.evaluation import Evaluation, difference_intervals, evaluate_predictions
from circumflex.metrics.inference import LEVEL
from circumflex.metrics.metric import named_metric
from circumflex.metrics.predicted_rows import ScoredRows
from circumflex.metrics.risk_calibration import RisksAt
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.pipeline.intervals import OriginalScale
from circumflex.pipeline.threshold import costs_among
from circumflex.report import drift, sections
from circumflex.report.counts import tally_basis, tally_sentences
from circumflex.report.opening import tally_on
from circumflex.report.overview import (
    NO_MODEL,
    Panel,
    Standing,
    glossary,
    in_words,
    plainest,
    quality,
)
from circumflex.report.printouts import (
    BY_CENTRE,
    ON_TAU,
    WEIGHTED,
    calibration_columns,
    paired_columns,
    pooled_columns,
    spelled,
    subgroup_columns,
)
from circumflex.report.sections import Section, Sections, picture
from circumflex.report.wording import event_name
from circumflex.results.curves import usual_thresholds
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, trained_model
from circumflex.results.validating import column_drifts, metrics_on_new_rows

_NET_BENEFIT = (
    "Net benefit is the events caught per row, less the false alarms, which count for more at a "
    "higher cut-off. The model helps where it lies above both acting on all rows and on none."
)
_CALIBRATION_TERMS = {
    "Observed / Expected": "the events that happened, over those that the model expected",
    "by one curve": "the same, if drop-out does not depend on the predicted risk",
    "Intercept": "above 0, the probabilities are too low on the whole, and below 0 too high",
    "Slope": "below 1, they are too extreme, and above 1 too cautious",
}
_POOLED_TERMS = {"I2": "the share of the differences between them that is more than chance"}
_FOREST = (
    "A square is a subgroup, and is larger with more events. The diamond is their pooled mean, and "
    "the bar beneath it is what to expect in a new one."
)
_INTERVAL = {"95% interval": "the range in which the score on all such rows is likely to lie"}
_PAIRED_TERMS = {
    "difference": "this model's score less the other's, on the same rows",
    "95% interval": "the range in which the difference on all such rows is likely to lie",
    "better": "the model with the better score, if that interval leaves out 0",
}
_AGAINST = {
    "this": "It clearly beats the other model.",
    "other": "It is clearly worse than the other model.",
    "unclear": "These rows do not show that it is better or worse than the other model.",
}
_SLOPES = {
    "too extreme": "the high ones are too high, and the low ones too low",
    "too cautious": "the high ones are too low, and the low ones too high",
    "the wrong way round": "the higher they are, the less often it happens",
}
#: By chance, this many of ten bins' intervals miss their prediction about once in a hundred.
_MANY_BINS = 3
#: Probabilities that are clearly off by this factor are a reservation.
_FAR_OFF = 1.25


class Validation:
    """How a model does on new rows. `findings` open the report, beside its `standing`.

    `reservations` are the faults that are grave enough to be said with the verdict.
    """

    def __init__(
        self,
        model: Sections,
        new: Any,
        by: Any,
        groups: Any,
        original_scale: OriginalScale,
        against: TrainedModel | None,
    ) -> None:
        fit, record = model.fit, model.record
        self.model, self.new = model, new
        found = fit.evaluate(
            new, by=by, groups=groups, original_scale=original_scale, against=against
        )
        self.evaluation = found
        null, self.no_model = _without_model(record, new, found, original_scale)
        metric = record.board.metrics[0]
        if metric.name not in found.scores:
            metric = named_metric(next(iter(found)))
        rescaled = record.rescaling(original_scale) is not None
        interval = found.intervals[metric.name]
        (lead,) = difference_intervals(
            [metric], found.predictions, null.predictions, LEVEL
        ).values()
        baselines = {name: each[metric.name] for name, each in found.baselines.items()}
        self.standing = Standing(
            metric, found.scores, null.scores, interval, lead, rescaled, baselines
        )
        self.tally = tally_on(record, found, rescaled)
        # Scores of ranking come first, since they do not move with how common the event is.
        plain = plainest(found.scores, fit)
        self.compared_by = metric if plain is None else named_metric(plain)
        self.findings: list[str] = []
        self.reservations: list[str] = []
        if not np.ptp(found.predictions.observed):
            self.findings.append("Every row has the same outcome, so these scores say little.")
        if (costs := costs_among(record.predictor.adjustments)) is not None:
            self.findings.append(costs.sentence(found.predictions))
        basis = f"These are the new rows. {WEIGHTED if found.weighted else ''}".strip()
        gains = model.gains(found.predictions, found.n_rows, basis)
        calibrated = self._rows_to_calibrate()
        parts = (
            self._against(),
            self._scores(),
            gains,
            *map(self._calibration, calibrated),
            *self._subgroups(by, calibrated),
            self._drift(),
        )
        self.sections = [part for part in parts if part is not None]

    def quality(self) -> Panel:
        record, rows = self.model.record, count(self.evaluation.n_rows, "row")
        return quality(
            self.standing.verdict(*self.reservations[:1]),
            [*tally_sentences(self.tally, record), *self.standing.sentences(self.model.fit)],
            f"These figures are from the {rows} given.",
            tally_basis(self.tally, record),
            self.no_model,
        )

    def _scores(self) -> Section:
        found, fit, standing = self.evaluation, self.model.fit, self.standing
        before = {}
        if fit.performance and not standing.original_scale:
            before = dict(Standing.in_training(fit).scores)
        columns = {
            "score": [spelled(name, found) for name in found],
            "on these rows": [rounded(score) for score in found.values()],
            "95% interval": [span(*found.intervals[name]) for name in found],
            "with no model": [rounded(standing.null[name]) for name in found],
        }
        terms = {spelled(name, found): text for name, text in glossary(found).items()}
        for name, theirs in found.baselines.items():
            heading = f"with '{name}'"
            columns[heading] = [rounded(theirs.scores.get(each, math.nan)) for each in found]
            terms[heading] = "the score of that column's predictions, on the same rows"
        if before:
            columns["in training"] = [rounded(before[n]) if n in before else "" for n in found]
            terms["in training"] = "the score on held-out rows of the training table"
            self._set_against(before)
        pictures = self.model.prediction_pictures(self.new, found.predictions)
        if (rows := self._scored()) is not None:
            pictures.append(picture("Telling the classes apart", sections.ROC, Roc(rows).plot))
        notes = [WEIGHTED, *found.notes] if found.weighted else found.notes
        lead = " ".join([standing.in_figures(fit), *notes])
        terms |= _INTERVAL
        return Section("Scores on the new rows", lead, None, Table(columns), terms, pictures)

    def _against(self) -> Section | None:
        if (paired := self.evaluation.against) is None:
            return None
        self.findings.append(_AGAINST[paired.better])
        lead = " ".join([paired.verdict, *paired.notes])
        table = Table(paired_columns(self.evaluation))
        return Section("Against the other model", lead, None, table, _PAIRED_TERMS)

    def _set_against(self, scores: dict[str, float]) -> None:
        metric = self.compared_by if self.compared_by.name in scores else self.standing.metric
        now, before = self.evaluation[metric.name], scores.get(metric.name, math.nan)
        low, high = self.evaluation.intervals[metric.name]
        if not math.isnan(before + low + high):
            way = "better than" if metric.oriented(now) > metric.oriented(before) else "worse than"
            what, here, there = in_words(metric.name, now, before)
            self.findings.append(
                f"It scores {'about as well as' if low <= before <= high else way} in training: "
                f"{what} is {here} here, and was {there} there."
            )

    def _scored(self) -> ScoredRows | None:
        predictions = self.evaluation.predictions
        if self.model.fit.positive is None or predictions.prediction.probabilities is None:
            return None
        rows = ScoredRows.from_predictions(predictions, predictions.outcome.positive)
        return rows if rows.has_both_classes else None

    def _rows_to_calibrate(self) -> list[ScoredRows | RisksAt]:
        """Those of two classes, or the risks by up to three times."""
        outcome, predictions = self.model.record.schema.outcome, self.evaluation.predictions
        if (rows := self._scored()) is not None:
            return [rows]
        if not isinstance(outcome, Survival):
            return []
        at = {}
        for time in outcome.times:
            with contextlib.suppress(CircumflexError):
                scored_at(predictions, time)
                at[time] = time in outcome.eval_times
        # Where these rows can score none of the `eval_times`, another time stands in.
        times = [time for time, asked in at.items() if asked] or list(at)[len(at) // 2 :][:1]
        if not times:
            self.findings.append(
                "These rows have too few events, or end too soon, to check its risks."
            )
        some = dict.fromkeys([*times[:1], *times[len(times) // 2 :][:1], *times[-1:]])
        return [RisksAt(predictions, time) for time in some]

    def _calibration(self, given: ScoredRows | RisksAt) -> Section:
        if isinstance(given, RisksAt):
            rows, risks = scored_at(given.predictions, given.time, by_risk=True), given
            noun, event, happened = "risks", f"have the {rows.positive}", "did"
            title = f"Calibration at time {spell_time(given.time)}"
        else:
            rows, risks, title = given, None, "Calibration"
            noun, event, happened = (
                "probabilities",
                f"be cases of {event_name(self.model.record)}",
                "were",
            )
        curve = Calibration(rows, n_bins=sections.n_bins(len(rows)), risks=risks)
        statistics, bins = curve.statistics, curve.curve
        ratio = statistics.loc[RATIO]
        slope, expected = statistics.loc["slope"], np.average(given.score, weights=given.weights)
        totals = (
            f"it expected {expected:.1%} of the rows to {event}, and "
            f"{expected * ratio['estimate']:.1%} {happened}"
        )
        faults = {}
        if ratio["lower"] > 1 or ratio["upper"] < 1:
            way = "too low" if ratio["lower"] > 1 else "too high"
            faults[way] = totals
            if (factor := max(ratio["estimate"], 1 / ratio["estimate"])) >= _FAR_OFF:
                self.reservations.append(
                    f"Its {noun} are {way}, by a factor of {rounded(factor, 2)}."
                )
        if slope["upper"] < 1 or slope["lower"] > 1:
            way = "too cautious" if slope["lower"] > 1 else "too extreme"
            way = "the wrong way round" if slope["upper"] < 0 else way
            faults[way] = _SLOPES[way]
        n_missed = int((~bins["predicted"].between(bins["lower"], bins["upper"])).sum())
        if not faults and n_missed >= _MANY_BINS:
            faults["too high in some ranges or too low in others"] = (
                f"they clearly miss in {n_missed} of {len(bins)} ranges"
            )
        self.findings += [f"Its {noun} are {fault}: {shown}." for fault, shown in faults.items()]
        if not faults:
            self.findings.append(f"Its {noun} show no clear fault: {totals}.")
        benefit = DecisionCurve({"the model": rows}, usual_thresholds())
        pictures = [
            picture(f"Can the {noun} be trusted?", sections.CALIBRATION, curve.plot),
            picture("Is it worth acting on?", _NET_BENEFIT, benefit.plot),
        ]
        lead = f"A model is calibrated if its {noun} match how often the event happens."
        columns = calibration_columns(curve)
        terms = {k: text for k, text in _CALIBRATION_TERMS.items() if k in " ".join(columns[""])}
        return Section(title, lead, None, Table(columns), terms, pictures)

    def _subgroups(self, by: Any, calibrated: list[ScoredRows | RisksAt]) -> list[Section]:
        found, metric = self.evaluation, self.compared_by
        if not found.subgroups:
            return []
        lead = "In brackets are 95% intervals. Where they overlap much, a difference may be chance."
        values = new_rows.column_beside(self.new, self.model.record.schema, by, "by")
        names = self.model.discretion.bands(list(found.subgroups), values)
        least = 1 if self.model.discretion.show_rows else LEAST_ROWS
        named = zip(names, found.subgroups.values(), strict=True)
        members = zip(names, found.members.values(), strict=True)
        found = copy.copy(found)
        found.subgroups = {name: each for name, each in named if each.n_rows >= least}
        if n_small := len(names) - len(found.subgroups):
            lead += f" Not shown, for having under {least} rows: {count(n_small, 'subgroup')}."
        scores = {label: each[metric.name] for label, each in found.subgroups.items()}
        known = [label for label, score in scores.items() if not math.isnan(score)]
        if len(known) > 1:
            worst, *_, best = sorted(known, key=lambda label: metric.oriented(scores[label]))
            what, least_good, most_good = in_words(metric.name, scores[worst], scores[best])
            self.findings.append(
                f"By {short(found.by)}, {what} runs from {least_good} for '{short(cell(worst))}' "
                f"to {most_good} for '{short(cell(best))}'."
            )
        columns = {"subgroup": list(map(cell, scores)), **subgroup_columns(found)}
        parts = [Section(f"Subgroups by {found.by}", lead, table=Table(columns))]
        shown = {name: rows for name, rows in members if name in found.subgroups}
        if calibrated and len(shown) > 1:
            parts.append(_pooled(CentreCalibration(calibrated[-1], str(found.by), shown)))
        return parts

    def _drift(self) -> Section | None:
        if not self.model.fit.predictors:
            return None
        record = self.model.record
        try:
            drifts = list(column_drifts(record, record.schema.frame(self.new)))
        except CircumflexError as error:
            return Section(drift.TITLE, str(error))
        finding, section = drift.drift_section(drifts)
        self.findings.append(finding)
        return section


def _pooled(found: CentreCalibration) -> Section:
    pictures = [
        picture(f"{BY_CENTRE[name]} in each", _FOREST, functools.partial(found.plot, name))
        for name in found.statistics.index
        if name != "intercept"
    ]
    lead = f"The subgroups' figures for '{short(found.positive)}' are pooled by random effects."
    lead, table = " ".join([lead, ON_TAU, *found.notes]), Table(pooled_columns(found))
    return Section(f"Calibration by {found.by}", lead, None, table, _POOLED_TERMS, pictures)


def _without_model(
    record: Record, new: Any, found: Evaluation, original_scale: OriginalScale
) -> tuple[Evaluation, str]:
    """The scores of having no model, and what that means."""
    if not record.schema.outcome.classes and not isinstance(record.schema.outcome, Survival):
        bare = replace(record.predictor, model=record.predictor.null, adjustments=[])
        no_model = replace(record, shipped=replace(record.shipped, predictor=bare))
        null = trained_model(no_model).evaluate(new, original_scale=original_scale)
        return null, f"{NO_MODEL}, from the training rows."
    # With the training rows' rates, it would share any fault in the level of the model's.
    rows = new_rows.read_new_rows(new, record.schema)[0]
    offset = record.predictor.transform(rows).offset
    rows = replace(rows, offset=None if offset is None else np.nan_to_num(offset))
    prediction = rows.outcome.null_model(rows).predict_dataset(rows)
    null = evaluate_predictions(
        replace(found.predictions, prediction=prediction), metrics_on_new_rows(record)
    )
    return null, f"{NO_MODEL}, from how often the outcome happened in these rows."
