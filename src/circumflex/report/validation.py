"""What a report says of a model on new rows: its scores, calibration, subgroups and drift."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.method import REGRESSION
from circumflex.metrics.curves import Calibration, DecisionCurve, Roc
from circumflex.metrics.evaluation import LEVEL
from circumflex.metrics.metric import named_metric
from circumflex.metrics.scored import Scored
from circumflex.metrics.uncertainty import difference_interval
from circumflex.pipeline.smearing import OriginalScale
from circumflex.report import glossary, sections
from circumflex.report.layout import cell, rounded, span
from circumflex.report.overview import Standing
from circumflex.report.pictures import picture
from circumflex.report.plots.diagnostics import observed_plot
from circumflex.report.plots.style import short
from circumflex.report.scores_text import calibration_columns, spelled, subgroup_columns
from circumflex.report.sections import Section
from circumflex.report.summary import Table
from circumflex.results.curves import usual_thresholds
from circumflex.results.drift import drift
from circumflex.results.trained import TrainedModel

_NET_BENEFIT = (
    "Net benefit is the events caught per row, less the false alarms, which count for more at a "
    "higher cut-off. The model helps where it lies above both acting on all rows and on none."
)
_CALIBRATION_TERMS = {
    "Observed / Expected": "the events that happened, over those that the model expected",
    "Intercept": "above 0, the probabilities are too low on the whole, and below 0 too high",
    "Slope": "below 1, they are too extreme, and above 1 too cautious",
}
_INTERVAL = {"95% interval": "the range in which the score on all such rows is likely to lie"}
_MOST_COLUMNS = 20
#: By chance, this many of ten bins' intervals miss their prediction about once in a hundred.
_MANY_BINS = 3


class Validation:
    """A model's showing on new rows. `findings` are for the first screen, beside its `standing`."""

    def __init__(
        self, fit: TrainedModel, new: Any, by: Any, groups: Any, original_scale: OriginalScale
    ) -> None:
        self.fit, self.new = fit, new
        self.evaluation = found = fit.evaluate(
            new, by=by, groups=groups, original_scale=original_scale
        )
        bare = replace(fit.predictor, model=fit.predictor.null, adjustments=[])
        null = replace(fit, predictor=bare).evaluate(new, original_scale=original_scale)
        metric = fit.board.metrics[0]
        if metric.name not in found.scores:
            metric = named_metric(next(iter(found)))
        rescaled = fit.rescaling(original_scale) is not None
        interval = found.intervals[metric.name]
        lead = difference_interval(metric, found.answers, null.answers, LEVEL)
        baselines = {name: each[metric.name] for name, each in found.baselines.items()}
        self.standing = Standing(
            metric, found.scores, null.scores, interval, lead, rescaled, baselines
        )
        # Scores of ranking do not move with how common the event is, so they compare best.
        ranking = [name for name in ("Concordance", "ROC") if name in found.scores]
        self.telling = (
            named_metric(ranking[0]) if ranking and fit.schema.outcome.n_classes < 3 else metric
        )
        self.findings = [short(caution, 160) for caution in found.cautions[:1]]
        if not np.ptp(found.answers.observed):
            self.findings.append("Every row has the same outcome, so these scores say little.")
        parts = (self._scores(), self._calibration(), self._subgroups(), self._drift())
        self.sections = [part for part in parts if part is not None]

    def _scores(self) -> Section:
        found, fit, standing = self.evaluation, self.fit, self.standing
        before = {}
        if fit.performance and not standing.original_scale:
            before = dict(Standing.in_training(fit).scores)
        columns = {
            "score": [spelled(name, found) for name in found],
            "on these rows": [rounded(score) for score in found.values()],
            "95% interval": [span(*found.intervals[name]) for name in found],
            "with no model": [rounded(standing.null[name]) for name in found],
        }
        terms = {spelled(name, found): text for name, text in glossary.terms(found).items()}
        for name, theirs in found.baselines.items():
            heading = f"with '{name}'"
            columns[heading] = [rounded(theirs.scores.get(each, math.nan)) for each in found]
            terms[heading] = "the score of that column's predictions, on the same rows"
        if before:
            columns["in training"] = [rounded(before[n]) if n in before else "" for n in found]
            terms["in training"] = "the score on held-out rows of the training table"
            self._set_against(before)
        pictures = []
        if fit.classes:
            draw = found.plot  # type: ignore[attr-defined]
            pictures.append(picture("Predicted against true classes", sections.CONFUSION, draw))
        elif fit.schema.outcome.is_among(REGRESSION):
            caption, answers = "True against predicted", found.answers
            pictures.append(picture(caption, sections.OBSERVED, lambda: observed_plot(answers)))
        pictures += sections.survival_pictures(fit, self.new)
        if (rows := self._scored()) is not None:
            pictures.append(picture("Telling the classes apart", sections.ROC, Roc(rows).plot))
        lead = " ".join([*["Rows count by their weights."] * found.weighted, *found.notes])
        table = Table(columns, named=True)
        return Section("Scores on the new rows", lead, None, table, terms | _INTERVAL, pictures)

    def _set_against(self, scores: dict[str, float]) -> None:
        metric = self.telling if self.telling.name in scores else self.standing.metric
        now, before = self.evaluation[metric.name], scores.get(metric.name, math.nan)
        low, high = self.evaluation.intervals[metric.name]
        if not math.isnan(before + low + high):
            way = "better than" if metric.merit(now) > metric.merit(before) else "worse than"
            self.findings.append(
                f"It scores {'about as well as' if low <= before <= high else way} in training: "
                f"{short(spelled(metric.name, self.evaluation))} {rounded(now)} here, and "
                f"{rounded(before)} there."
            )

    def _scored(self) -> Scored | None:
        answers = self.evaluation.answers
        if self.fit.positive is None or answers.prediction.probabilities is None:
            return None
        rows = Scored.from_answers(answers, answers.outcome.positive)
        return rows if rows.has_both_classes else None

    def _calibration(self) -> Section | None:
        if (rows := self._scored()) is None:
            return None
        curve = Calibration(rows)
        ratio, slope = (curve.statistics.loc[n] for n in ("observed over expected", "slope"))
        faults = {
            "too low": ratio["lower"] > 1,
            "too high": ratio["upper"] < 1,
            "too extreme": slope["upper"] < 1,
            "too cautious": slope["lower"] > 1,
        }
        found = " and ".join(fault for fault, holds in faults.items() if holds)
        bins = curve.curve
        if (
            not found
            and (~bins["predicted"].between(bins["lower"], bins["upper"])).sum() >= _MANY_BINS
        ):
            found = "too high in some ranges or too low in others"
        expected = curve.prevalence / curve.observed_over_expected
        self.findings.append(
            f"Its probabilities {f'are {found}' if found else 'show no clear fault'}: it expected "
            f"{expected:.1%} of the rows to be '{short(curve.positive)}', and "
            f"{curve.prevalence:.1%} were."
        )
        benefit = DecisionCurve({"the model": rows}, usual_thresholds())
        pictures = [
            picture("Can the probabilities be trusted?", sections.CALIBRATION, curve.plot),
            picture("Is it worth acting on?", _NET_BENEFIT, benefit.plot),
        ]
        lead = "A model is calibrated if its probabilities match how often the event happens."
        table = Table(calibration_columns(curve), named=True)
        return Section("Calibration", lead, None, table, _CALIBRATION_TERMS, pictures)

    def _subgroups(self) -> Section | None:
        found, metric = self.evaluation, self.telling
        if not found.subgroups:
            return None
        scores = {label: each[metric.name] for label, each in found.subgroups.items()}
        known = [label for label, score in scores.items() if not math.isnan(score)]
        if len(known) > 1:
            worst, *_, best = sorted(known, key=lambda label: metric.merit(scores[label]))
            self.findings.append(
                f"By {short(found.by)}, its {short(spelled(metric.name, found))} runs from "
                f"{rounded(scores[worst])} for '{short(cell(worst))}' to {rounded(scores[best])} "
                f"for '{short(cell(best))}'."
            )
        columns = {"subgroup": list(map(cell, scores)), **subgroup_columns(found)}
        lead = "In brackets are 95% intervals. Where they overlap much, a gap may be chance."
        return Section(f"Subgroups by {found.by}", lead, table=Table(columns, named=True))

    def _drift(self) -> Section | None:
        title = "Drift: how the new rows differ"
        if not self.fit.predictors:
            return None
        try:
            table = drift(self.fit, self.new)
        except CircumflexError as error:
            return Section(title, str(error))
        moved = [short(name) for name in table.index[table["drifted"]]]
        finding = (
            f"{count(len(moved), 'column')} of {len(table):,} moved since training: "
            f"{listing(moved, 3)}."
            if moved
            else "No column has clearly moved since training."
        )
        self.findings.append(finding)
        rows = [
            (str(name), f"{change:.1%}", "yes" if drifted else "no", what)
            for name, change, drifted, what in table.head(_MOST_COLUMNS).itertuples()
        ]
        terms = {
            "change": "the share of the rows that have moved",
            "drifted": "whether that is both large and more than chance would give",
        }
        lead = finding + f" These {_MOST_COLUMNS} changed most." * (len(table) > _MOST_COLUMNS)
        return Section(title, lead, None, Table.of_rows(("column", *terms, "how"), rows), terms)
