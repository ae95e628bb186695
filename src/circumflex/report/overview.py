"""A report's plain sentences: how good a model is, and what its scores mean."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.core.layout import Table, rounded, short
from circumflex.metrics.inference import LEVEL, corrected_test
from circumflex.metrics.metric import Metric
from circumflex.pipeline.threshold import costs_among
from circumflex.report.counts import rows_tested, tally_basis, tally_sentences
from circumflex.report.wording import event_name, subject
from circumflex.results.trained import TrainedModel, record_of, shipped_part, trained_model

#: Scores that read well as a sentence, the most telling first.
_SENTENCES = {
    "ROC": "Given a case of {event} and a row that is not one, it tells which is which {value} of "
    "the time{range}{against}.",
    "Concordance": "Of two rows, it tells which has the event first {value} of the "
    "time{range}{against}.",
    "Accuracy": "It is right about {outcome} for {value} of the rows{range}{against}.",
    "MAE": "On average, its prediction of {outcome} is off by {value}{range}{against}.",
    "R2": "It accounts for {value} of the variation between rows{range}.",
}
_OTHERWISE = "Its {name} is {value}{range}{against}. That is {meaning}."
#: The same scores, as they are set side by side.
_PHRASES = {
    "ROC": "the share of pairs of rows that it puts in the right order",
    "Concordance": "the share of pairs of rows that it puts in the right order",
    "Accuracy": "the share of rows that it gets right",
    "MAE": "its average miss",
}
NO_MODEL = "Having no model means giving every row the same prediction"
_CLEARLY_BETTER = "It does clearly better than having no model."
_SHARES = ("ROC", "Concordance", "Accuracy", "R2")
_BY_SCALE = ("RMSE", "MAE", "MAPE", "Pinball", "R2", "Rsquared", "Deviance")
_LOGARITHMS = ("log", "log2", "log10")

_MEANINGS = {
    "Accuracy": "the share of rows whose class is predicted rightly",
    "Kappa": "accuracy beyond chance, where 0 is guessing and 1 is perfect",
    "WeightedKappa": "agreement beyond chance that forgives near misses, from 0 up to a perfect 1",
    "ROC": "how often a row of the class gets a higher probability than a row outside it (the "
    "area under the ROC curve), where 0.5 is a coin toss",
    "Sens": "the share of a class's rows that the model finds",
    "Recall": "the share of a class's rows that the model finds",
    "Spec": "the share of the other rows that it rightly passes over",
    "Precision": "the share of the rows that it flags that do belong to the class",
    "F1": "a balance of precision and sensitivity, from 0 up to a perfect 1",
    "BalancedAccuracy": "accuracy as if the classes were equally common",
    "PRAUC": "precision averaged over all cut-offs, from the class's share up to a perfect 1",
    "logLoss": "the error of the probabilities, which is hard on confident mistakes; 0 is perfect",
    "Brier": "the mean squared error of the probabilities; 0 is perfect",
    "IntegratedBrier": "the mean squared error of the probabilities, over time; 0 is perfect",
    "MASE": "the mean error, over that of repeating the last season in the training periods; 0 is "
    "perfect",
    "WAPE": "the misses added up, as a share of the total; 0 is perfect",
    "RPS": "the error of the probabilities, which forgives near misses; 0 is perfect",
    "CalibrationSlope": "ideally 1, and less where the probabilities are too extreme",
    "Concordance": "how often, of two rows, it tells which has the event first; 0.5 is a coin toss",
    "RMSE": "the usual size of an error, with large ones counting more; 0 is perfect",
    "MAE": "the mean size of an error; 0 is perfect",
    "MAPE": "the mean error as a share of the true value; 0 is perfect",
    "R2": "the share of the variation that the model accounts for; 1 is perfect",
    "Rsquared": "the squared correlation of predictions and true values; 1 is perfect",
    "Deviance": "the error in a form that suits counts and amounts; 0 is perfect",
    "Pinball": "the error of the predicted quantiles; 0 is perfect",
    "CostPerRow": "the mean cost of its false alarms and misses, at the costs that were given",
    "CostActingOnAll": "the mean cost if every row is acted on, which is that of the false alarms",
    "CostActingOnNone": "the mean cost if no row is acted on, which is that of the misses",
    "seconds": "the time that its fits took",
    "p": "how often chance alone would leave a model this far behind the best",
    "weight": "a model's share in the blend",
    "adds": "how much worse the blend would score without it",
}


@dataclass(frozen=True)
class Panel:
    """A box on the first screen, with any of these in this order. `named` lines start in bold."""

    name: str
    title: str
    verdict: str = ""
    named: list[tuple[str, str]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    table: Table | None = None
    note: str = ""


@dataclass(frozen=True)
class Standing:
    """A model's `scores` beside the `null` model's.

    `interval` is that of the `metric`, and `lead` that of its difference from the null model's.
    `baselines` has the `metric` of the user's own predictions.
    """

    metric: Metric
    scores: Mapping[str, float]
    null: Mapping[str, float]
    interval: tuple[float, float]
    lead: tuple[float, float]
    original_scale: bool = False
    baselines: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def in_training(cls, fit: TrainedModel) -> Standing:
        # The interval is the corrected score's, so the scores beside it are averaged as that is.
        record = replace(record_of(fit), board=record_of(fit).board.with_roots_last())
        fit = trained_model(record)
        board, scores = record.board, record.side_scores() | fit.performance
        try:
            corrected, low, high = fit.corrected_performance().values()
        except CircumflexError:
            corrected, low, high = scores[fit.metric], math.nan, math.nan
        optimism = scores[fit.metric] - corrected if record.chose else 0.0
        scores[fit.metric] -= optimism
        # A score and the null model's rise and fall together, so their difference is the surer.
        own, null = board.by_resample[board.chosen, :, 0], record.baseline_by_resample()[:, 0]
        lead = low - fit.baseline[fit.metric], high - fit.baseline[fit.metric]
        if len(own) > 1 and (ratio := record.held_out_ratio()) is not None:
            paired = corrected_test(own - optimism, null, ratio).interval(LEVEL)
            lead = paired if math.isnan(low) or np.ptp(paired) < np.ptp(lead) else lead
        baselines = fit.baselines[fit.metric].iloc[1:].to_dict()
        return cls(board.metrics[0], scores, fit.baseline, (low, high), lead, baselines=baselines)

    def verdict(self, reservation: str = "") -> str:
        """A `reservation` is a sentence on a grave fault, beside which no model is praised."""
        found = self._finding()
        if found == _CLEARLY_BETTER and reservation:
            return f"It tells the rows apart, but {reservation[0].lower()}{reservation[1:]}"
        return f"{found} {reservation}".strip()

    @property
    def beats_no_model(self) -> bool:
        """Clearly; or at all, where its scores allow no test."""
        name, oriented = self.metric.name, self.metric.oriented
        is_behind = oriented(self.scores[name]) <= oriented(self.null.get(name, math.nan))
        return not is_behind and (self._leads_clearly or math.isnan(self.lead[0]))

    @property
    def _leads_clearly(self) -> bool:
        null, oriented = self.null.get(self.metric.name, math.nan), self.metric.oriented
        return all(oriented(null + end) > oriented(null) for end in self.lead)

    def _finding(self) -> str:
        name, oriented = self.metric.name, self.metric.oriented
        score, null = self.scores[name], self.null.get(name, math.nan)
        if math.isnan(score - null):
            return f"Its {name} cannot be set against having no model."
        if oriented(score) <= oriented(null):
            return "It does no better than having no model."
        for rival, theirs in self.baselines.items():
            if oriented(score) <= oriented(theirs):
                way = "worse" if oriented(score) < oriented(theirs) else "no better"
                return f"It does {way} than the baseline, '{short(rival)}'."
        if self._leads_clearly:
            return _CLEARLY_BETTER
        return "It scores better than having no model, but that could be chance."

    def sentences(self, fit: TrainedModel) -> list[str]:
        """The plainest scores; or, where there is none, the one that the model was chosen by."""
        known = [name for name, score in self.scores.items() if not math.isnan(score)]
        # A share of the variation that is below zero is no plain figure.
        telling = [name for name in known if name != "R2" or self.scores[name] > 0]
        plain = [name for name in _sentences_for(fit) if name in telling][:2]
        if plain == ["ROC", "Accuracy"] and self.metric.name != "Accuracy":
            # It would mislead for a rare class, and the counts tell more.
            plain = ["ROC"]
        if not plain and self.metric.name in known:
            plain = [self.metric.name]
        own, oriented = self.scores[self.metric.name], self.metric.oriented
        return [self._sentence(name, fit) for name in plain] + [
            f"It scores {'better' if oriented(own) > oriented(theirs) else 'worse'} than the "
            f"predictions in '{short(rival)}'."
            for rival, theirs in self.baselines.items()
            if abs(own - theirs) > 0
        ]

    def in_figures(self, fit: TrainedModel) -> str:
        """The score that the verdict rests on, for below the first screen."""
        name = self.metric.name
        if math.isnan(self.scores[name]):
            return ""
        rivals = (
            f"The {short(name)} of '{short(rival)}' is {rounded(theirs)}."
            for rival, theirs in self.baselines.items()
        )
        return " ".join(
            [f"The verdict rests on {short(name)}.", self._sentence(name, fit), *rivals]
        )

    def _sentence(self, name: str, fit: TrainedModel) -> str:
        shipped = shipped_part(fit)
        term, scaled = shipped.schema.term, shipped.on_other_scale and not self.original_scale
        is_logarithm = term.node.kind in _LOGARITHMS and term.node.arguments[0].kind == "column"
        as_ratio = scaled and is_logarithm and name == "MAE"

        def spell(score: float) -> str:
            if as_ratio:
                ratio = float(term.invert(np.array([score]))[0])
                return f"{ratio - 1:.0%}" if ratio < 2 else f"a factor of {rounded(ratio, 2)}"
            return f"{score:z.1%}" if name in _SHARES else rounded(score)

        low, high = self.interval
        ranged = name == self.metric.name and low < high
        better = "Higher" if self.metric.maximize else "Lower"
        null = self.null.get(name, 0.5 if name == "ROC" and self.null else math.nan)
        template = _sentences_for(fit).get(name, _OTHERWISE)
        sentence = template.format(
            name=short(name),
            value=spell(self.scores[name]),
            against="" if math.isnan(null) else f", against {spell(null)} with no model",
            range=f" (likely {spell(low)} to {spell(high)})" if ranged else "",
            meaning=meaning(name) or f"a score of your own. {better} is better",
            event="" if fit.positive is None else event_name(record_of(fit)),
            outcome=short(term.label, 48) if scaled and not as_ratio else subject(record_of(fit)),
        )
        if scaled and name in _BY_SCALE and "{outcome}" not in template:
            return f"On the scale of {short(term.label)}, {sentence[0].lower()}{sentence[1:]}"
        return sentence


def quality(verdict: str, lines: list[str], *basis: str) -> Panel:
    """How good a model is: in one sentence, then in its figures, and what those rest on."""
    return Panel(
        "quality", "How good is it?", verdict, [], lines, None, " ".join(filter(None, basis))
    )


def quality_in_training(fit: TrainedModel) -> Panel:
    record = record_of(fit)
    if not fit.performance:
        mend = "Train it with resampling, or report on new rows."
        return quality("It has not been tested on rows that it never saw.", [], mend)
    standing, tally = Standing.in_training(fit), record.tally()
    lines = [*tally_sentences(tally, record), *standing.sentences(fit)]
    costs = costs_among(record.predictor.adjustments)
    if costs is not None and record.has_held_out_chances:
        lines.append(costs.sentence(record.held_out_or_binned()))
    source = "In these tests, each row was predicted by a fit that had not seen it."
    if record.facts.scheme in ("boot632", "optimism_boot"):
        source = "The scores are estimates for new rows, and draw on the training rows' too."
    counted = tally_basis(tally, record)
    if record.chose and tally is not None and tally.confusion is not None:
        counted += " The best of several models was kept, which flatters the counts a little."
    basis = source, rows_tested(tally, record), counted.strip(), f"{NO_MODEL}."
    if (found := record.estimates.new_value) is not None and found.clearly_worse:
        column = short(found.column)
        verdict = f"It does clearly worse for a new '{column}' than for one that it has met."
        known = f"What follows is for a '{column}' that it has met. {standing.verdict()}"
        return quality(verdict, [known, *lines], *basis)
    return quality(standing.verdict(), lines, *basis)


def plainest(names: Container[str], fit: TrainedModel) -> str | None:
    """Of these scores, the one that reads best beside itself on other rows."""
    return next((n for n in _PHRASES if n in names and n in _sentences_for(fit)), None)


def in_words(name: str, *scores: float) -> list[str]:
    """What a score is, and then each of these values of it."""
    spelled = (f"{score:z.1%}" if name in _SHARES else rounded(score) for score in scores)
    return [_PHRASES.get(name, f"its {short(name)}"), *spelled]


def meaning(name: str) -> str:
    """Empty for a name that is not ours, such as that of a user's own metric."""
    if name.endswith("SD") and name[:-2] in _MEANINGS:
        return f"how much {name[:-2]} varies between the resamples"
    return _MEANINGS.get(name, "")


def glossary(names: Iterable[str]) -> dict[str, str]:
    """What each of these scores means, for a reader who has never met it."""
    return {name: meaning(name) for name in names if meaning(name)}


def _sentences_for(fit: TrainedModel) -> dict[str, str]:
    """Only with two classes is the AUC that of one plain question."""
    return {k: v for k, v in _SENTENCES.items() if k != "ROC" or fit.positive is not None}
