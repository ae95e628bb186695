"""Printouts: of models, of explanations, and of scores and curves in caret's layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from circumflex.core.errors import count, either
from circumflex.core.layout import (
    Table,
    cell,
    figures,
    grid,
    labelled,
    number,
    p_value,
    paragraphs,
    right_aligned,
    rounded,
    score,
    share,
    wrapped,
)
from circumflex.metrics.calibration import RATIO
from circumflex.metrics.centres import CentreCalibration
from circumflex.metrics.confusion import ConfusionMatrix
from circumflex.metrics.curves import (
    Calibration,
    Curve,
    DecisionCurve,
    Lift,
    PrecisionRecall,
    Roc,
    RocTest,
)
from circumflex.metrics.evaluation import ClassEvaluation, Evaluation
from circumflex.metrics.risk_calibration import PLAIN_RATIO
from circumflex.report.summary import unsaid
from circumflex.results.assumptions import Assumptions
from circumflex.results.effects import Effect, Importance
from circumflex.results.explanation import Explanation

_MOST_PREDICTORS, _MOST_POINTS = 20, 10

_MOST_CLASSES = 30
_MEANS_OF_CLASSES = ("ROC", "Sens", "Spec", "Precision", "Recall", "F1", "PRAUC")
#: These are no scores of the model, and the sentence on its costs gives them.
_COSTS_OF_NO_MODEL = ("CostActingOnAll", "CostActingOnNone")
_SPELLED = {
    "ROC": "{}AUC",
    "PRAUC": "{}PR AUC",
    "Sens": "{}Sensitivity",
    "Spec": "{}Specificity",
    "logLoss": "Log Loss",
    "Brier": "Brier Score",
    "BalancedAccuracy": "Balanced Accuracy",
    "CalibrationSlope": "Calibration Slope",
    "CostPerRow": "Cost Per Row",
    "CostActingOnAll": "Cost, Acting on Everyone",
    "CostActingOnNone": "Cost, Acting on Nobody",
}
_BY_SUBGROUP = ("Concordance", "ROC", "Accuracy", "Brier", "RMSE", "MAE", "R2")
_CALIBRATION = {
    RATIO: "Observed / Expected",
    PLAIN_RATIO: "The same, by one curve",
    "intercept": "Intercept, with the slope at 1",
    "slope": "Slope",
    "joint intercept": "Intercept beside that slope",
}
BY_CENTRE = {
    RATIO: "O/E",
    "intercept": "Intercept",
    "slope": "Slope",
    "AUC": "AUC",
    "concordance": "Concordance",
}
_USUAL_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9)
WEIGHTED = "Rows count by their weights."
ON_TAU = (
    "The prediction interval is what to expect in a new one. Tau is the spread of their true "
    "values: on the log scale for O/E, and on the logit scale for the AUC or concordance."
)


def importance_text(result: Importance) -> str:
    top = result.importance.head(_MOST_PREDICTORS)
    title = f"Importance for {result.method}, by {result.measure}"
    if len(top) < len(result.importance):
        title += f", the top {len(top)} of {len(result.importance):,}"
    cells = [f"{value:.2f}" for value in top] if top.max() == 100 else figures(top.tolist())
    return paragraphs(title, grid([("", list(top.index)), ("", cells)]) if cells else "")


def effect_text(effect: Effect) -> str:
    """A row for each point, or for some of a number's, and a column for each class."""
    curve, keys = effect.curve, ["value", "value2"][: len(effect.columns)]
    labels = list(curve["class"].unique()) if "class" in curve else ["prediction"]
    points = curve[keys].iloc[:: len(labels)]
    shown = np.ones(len(points), dtype=bool)
    for key in (key for key in keys if points[key].dtype.kind in "fM"):
        values = points[key].unique()
        some = np.linspace(0, len(values) - 1, _MOST_POINTS // len(keys)).round().astype(int)
        shown &= points[key].isin(values[some]).to_numpy()
    predictions = curve["prediction"].to_numpy().reshape(len(points), -1)[shown]
    columns = [
        (name, list(map(cell, points[key][shown])))
        for name, key in zip(effect.columns, keys, strict=True)
    ]
    for label, values in zip(labels, predictions.T, strict=True):
        columns.append((str(label), figures(values.tolist())))
    if effect.level and len(labels) == 1:
        ends = figures(curve[["lower", "upper"]].to_numpy()[shown].ravel().tolist())
        spans = [f"{low} to {high}" for low, high in zip(ends[::2], ends[1::2], strict=True)]
        columns.append((f"{effect.level * 100:g}% interval", spans))
    title = f"Effect of {' and '.join(effect.columns)} on {effect.measure}, by {effect.way}"
    rest = f"{either('.curve has', '--output writes')} all {len(points):,} points."
    return paragraphs(title, grid(columns), "" if shown.all() else rest)


def assumptions_text(checked: Assumptions) -> str:
    parts = []
    for test, table in checked.table.groupby("test", sort=False):
        columns = [
            (str(test).capitalize(), list(table["term"])),
            (
                "chi-squared" if np.isinf(table["df2"]).all() else "F",
                _two_places(*table["statistic"]),
            ),
            ("df", list(map(str, table["df"]))),
            ("p", [p_value(each, 2) for each in table["p"]]),
        ]
        parts.append(grid(columns))
    if not parts:
        return "This model has no term with an assumption to test."
    closing = "A small p speaks against the assumption, or for a spline's bends."
    advice = wrapped(checked.advice, "! ") if checked.advice else "None clearly fails."
    return paragraphs(*parts, closing, advice)


def explanation_text(result: Explanation) -> str:
    table = result.contributions
    sizes = table.abs().mean().sort_values(ascending=False, kind="stable").head(_MOST_PREDICTORS)
    if len(table) == 1:
        given = [cell(value) for value in result.values.iloc[0][sizes.index]]
        columns = [("value", given), ("adds", figures(table.iloc[0][sizes.index].tolist()))]
        base, whole = figures([float(np.mean(result.base)), result.prediction.iloc[0]])
        closing = [f"They take it from the background's {base} to {whole}."]
    else:
        columns, closing = [("mean size", figures(sizes.tolist()))], []
    error = f"Sampled, with standard errors of at most {result.errors.max().max():.2g}."
    return paragraphs(
        f"Contributions to {result.measure_of(slice(None))}, in {count(len(table), 'row')}",
        grid([("", list(sizes.index)), *columns]),
        wrapped([*closing, "They are exact for the background." if result.exact else error]),
    )


def confusion_text(matrix: ConfusionMatrix) -> str:
    return paragraphs(*_confusion_parts(matrix), WEIGHTED if matrix.weighted else "")


def evaluation_text(evaluation: Evaluation) -> str:
    title = f"Scores for {evaluation.outcome} on {count(evaluation.n_rows, 'row')}"
    if (positive := evaluation.predictions.outcome.positive_label) is not None:
        title += f", with '{positive}' as the positive class"
    return _scores_text(evaluation, title, evaluation.remarks, "--confusion-matrix")


def holdout_text(evaluation: Evaluation, printed: str) -> str:
    """A test that follows its model's `printed` text, and repeats none of it."""
    title = f"Hold-out test, on {count(evaluation.n_rows, 'row')} that the model never saw"
    return _scores_text(evaluation, title, unsaid(evaluation.remarks, printed), "--json")


def spelled(name: str, evaluation: Evaluation) -> str:
    """A score's name on a page."""
    mean = "Mean " if len(evaluation.predictions.outcome.classes) > 2 else ""
    metric, *facet = name.partition(" at ")
    return _SPELLED[metric].format(mean) + "".join(facet) if metric in _SPELLED else name


def _as_typed(name: str, evaluation: Evaluation) -> str:
    """A score's name in a printout: that of the tuning table, and of `metric=`."""
    return name


def paired_columns(
    evaluation: Evaluation, spell: Callable[[str, Evaluation], str] = spelled
) -> dict[str, list[str]]:
    """Each score beside that of the other model."""
    assert evaluation.against is not None
    table = evaluation.against.table
    table = table.loc[_shown_scores(table.index, evaluation)]
    cells = [figures(row) for row in table.drop(columns="better").to_numpy().tolist()]
    this, other, difference, lower, upper = map(list, zip(*cells, strict=True))
    return {
        "score": [spell(name, evaluation) for name in table.index],
        "this model": this,
        "the other": other,
        "difference": difference,
        "95% interval": [f"{low} to {high}" for low, high in zip(lower, upper, strict=True)],
        "better": table["better"].tolist(),
    }


def subgroup_columns(
    evaluation: Evaluation, spell: Callable[[str, Evaluation], str] = spelled
) -> dict[str, list[str]]:
    """The size of each subgroup, and its main scores with their intervals."""
    parts = evaluation.subgroups.values()
    names = [name for name in _BY_SUBGROUP if name in evaluation.scores] or list(evaluation)
    columns = {"rows": [f"{each.n_rows:,}" for each in parts]}
    for name in names[:3]:
        cells = ([rounded(v) for v in (each[name], *each.intervals[name])] for each in parts)
        columns[spell(name, evaluation)] = list(map(_with_interval, cells))
    if evaluation.against is not None:
        name = evaluation.against.metric
        tables = [each.against.table for each in parts if each.against is not None]
        cells = (list(map(rounded, t.loc[name, ["difference", "lower", "upper"]])) for t in tables)
        columns[f"{spell(name, evaluation)} less the other's"] = list(map(_with_interval, cells))
    return columns


def _with_interval(cells: list[str]) -> str:
    estimate, low, high = cells
    return estimate if "NA" in (estimate, low) else f"{estimate} ({low} to {high})"


def decision_text(curve: DecisionCurve) -> str:
    table = curve.curve
    if len(table) > len(_USUAL_THRESHOLDS):
        distances = np.abs(table[["threshold"]].to_numpy() - _USUAL_THRESHOLDS)
        table = table.iloc[np.unique(distances.argmin(axis=0))]
    columns = {name: list(map(share, values)) for name, values in table.items()}
    columns["threshold"] = [f"{cut:g}" for cut in table["threshold"]]
    return paragraphs(
        _titled("Net benefit", curve),
        grid(columns.items()),
        "A model helps at a threshold where it beats acting on all rows, and on none.",
    )


def curve_text(curve: Curve) -> str:
    match curve:
        case Roc():
            title, body = "ROC curve", _roc_body(curve)
        case PrecisionRecall():
            pairs = [("PR AUC", share(curve.auc)), ("Prevalence", share(curve.prevalence))]
            title, body = "Precision-recall curve", labelled(pairs)
        case Lift():
            title, body = "Lift curve", _lift_body(curve)
        case Calibration():
            title, body = "Calibration", _calibration_body(curve)
    averaged = "Each row's held-out probabilities are averaged."
    return paragraphs(_titled(title, curve), body, "" if curve.unaveraged is None else averaged)


def roc_test_text(test: RocTest) -> str:
    kind = "Group bootstrap" if test.grouped else "DeLong's"
    pairs = [
        ("First AUC", share(test.auc[0])),
        ("Second AUC", share(test.auc[1])),
        ("Difference", share(test.difference)),
        (f"{test.level * 100:g}% CI", _interval(test.ci)),
        ("t" if test.grouped else "Z", share(test.statistic)),
        ("P-Value", p_value(test.p_value)),
    ]
    return paragraphs(_titled(f"{kind} test of two ROC curves", test), labelled(pairs))


def calibration_columns(curve: Calibration) -> dict[str, list[str]]:
    table = curve.statistics
    ends = zip(table["lower"], table["upper"], strict=True)
    return {
        "": [_CALIBRATION[name] for name in table.index],
        "estimate": [share(value) for value in table["estimate"]],
        f"{curve.level * 100:g}% interval": [f"{share(a)} to {share(b)}" for a, b in ends],
        "ideal": ["0" if "intercept" in name else "1" for name in table.index],
    }


def centres_text(found: CentreCalibration) -> str:
    columns = {name: [f"{n:,}" for n in sizes] for name, sizes in found.centres.items()}
    for name in found.statistics.index:
        columns[BY_CENTRE[name]] = [
            _with_interval(_two_places(*row, name=name)) + (" " if is_pooled else "*")
            for *row, is_pooled in found.table.loc[name].itertuples(index=False)
        ]
    starred = "" if found.table["pooled"].all() else "* Not pooled."
    return paragraphs(
        f"{_titled('Calibration', found)}, by {found.by}, with {found.level * 100:g}% intervals",
        grid([(found.by, list(map(cell, found.centres.index))), *columns.items()]),
        f"Pooled by random effects:\n{grid(pooled_columns(found).items())}",
        wrapped([starred, *found.notes, ON_TAU]),
    )


def pooled_columns(found: CentreCalibration) -> dict[str, list[str]]:
    table = found.statistics

    def spans(lower: str, upper: str) -> list[str]:
        ends = (_two_places(*row, name=name) for name, *row in table[[lower, upper]].itertuples())
        return ["NA" if low == "NA" else f"{low} to {high}" for low, high in ends]

    return {
        "": [BY_CENTRE[name] for name in table.index],
        "estimate": [_two_places(value, name=name)[0] for name, value in table["estimate"].items()],
        f"{found.level * 100:g}% interval": spans("lower", "upper"),
        "prediction interval": spans("new_lower", "new_upper"),
        "tau": _two_places(*table["tau"]),
        "I2": ["NA" if np.isnan(value) else f"{value:.0%}" for value in table["I2"]],
        "pooled": [f"{n:,} of {len(found.centres):,}" for n in table["centres"]],
    }


def _two_places(*values: float, name: str = "") -> list[str]:
    """Or three, for a score of ranking."""
    places = 3 if name in ("AUC", "concordance") else 2
    return ["NA" if np.isnan(value) else f"{value:z.{places}f}" for value in values]


def _scores_text(evaluation: Evaluation, title: str, remarks: list[str], option: str) -> str:
    """`option` is the command's way to the rest of caret's statistics."""
    names = _shown_scores(evaluation, evaluation)
    counts, on_classes = "", []
    if isinstance(evaluation, ClassEvaluation):
        matrix = evaluation.confusion_matrix
        counts = _counts(matrix) if len(matrix.table) <= _MOST_CLASSES else ""
        on_classes = _class_remarks(matrix, names, option)
    return paragraphs(
        title,
        wrapped(evaluation.cautions, "! "),
        _estimates(evaluation, names),
        counts,
        wrapped([WEIGHTED if evaluation.weighted else "", *remarks, *on_classes]),
        _subgroups(evaluation),
        _against(evaluation),
    )


def _shown_scores(names: Iterable[str], evaluation: Evaluation) -> list[str]:
    """The main ones come first. Sens and Recall are one score, so only the first is kept."""
    given = [name for name in names if name not in _COSTS_OF_NO_MODEL]
    ordered = dict.fromkeys([*(name for name in evaluation.main_scores if name in given), *given])
    repeats = [name for name in ordered if name in ("Sens", "Recall")][1:]
    return [name for name in ordered if name not in repeats]


def _class_remarks(matrix: ConfusionMatrix, names: list[str], option: str) -> list[str]:
    commonest, accuracy = matrix.table.sum().idxmax(), share(matrix.overall["AccuracyNull"])
    lines = [f"Always saying '{commonest}' would give Accuracy {accuracy}."]
    rest = "caret's other statistics"
    if len(matrix.table) > 2:
        *others, last = (name for name in names if name in _MEANS_OF_CLASSES)
        lines.append(f"{', '.join(others)} and {last} are means over the classes.")
        rest = f"each class's scores, and {rest}"
    return [*lines, f"{either('.confusion_matrix', option)} gives {rest}."]


def _estimates(evaluation: Evaluation, names: list[str]) -> str:
    rows = [figures([evaluation[name], *evaluation.intervals[name]]) for name in names]
    columns = [
        ("", names),
        ("", [estimate for estimate, _, _ in rows]),
        ("95% interval", [f"{low} to {high}" for _, low, high in rows]),
    ]
    for baseline, theirs in evaluation.baselines.items():
        cells = [score(theirs.scores.get(name, np.nan)) for name in names]
        columns.append((f"baseline '{baseline}'", cells))
    return grid(columns)


def _against(evaluation: Evaluation) -> str:
    if (paired := evaluation.against) is None:
        return ""
    body = grid(paired_columns(evaluation, _as_typed).items())
    closing = wrapped([*paired.notes, paired.verdict])
    return paragraphs(f"Against the other model, on the same rows:\n{body}", closing)


def _subgroups(evaluation: Evaluation) -> str:
    if not evaluation.subgroups:
        return ""
    names = list(map(cell, evaluation.subgroups))
    body = grid([(str(evaluation.by), names), *subgroup_columns(evaluation, _as_typed).items()])
    return f"By subgroup, with 95% intervals; {either('.table', '--json')} has every score:\n{body}"


def _confusion_parts(matrix: ConfusionMatrix) -> list[str]:
    overall = matrix.overall
    accuracy = [
        ("Accuracy", share(overall["Accuracy"])),
        ("95% CI", _interval((overall["AccuracyLower"], overall["AccuracyUpper"]))),
        ("No Information Rate", share(overall["AccuracyNull"])),
        ("P-Value [Acc > NIR]", p_value(overall["AccuracyPValue"])),
    ]
    summary = [
        labelled(accuracy),
        labelled([("Kappa", share(overall["Kappa"]))]),
        labelled([("Mcnemar's Test P-Value", p_value(overall["McnemarPValue"]))]),
    ]
    title, n_classes = "Confusion Matrix and Statistics", len(matrix.table)
    if n_classes > _MOST_CLASSES:
        return [
            title,
            f"For each of the {n_classes:,} classes, see .table and .by_class.",
            *summary,
        ]
    if n_classes > 2:
        by_class = ["Statistics by Class:", _by_class(matrix.by_class)]
        return [title, _counts(matrix), "Overall Statistics", *summary, *by_class]
    return [
        title,
        _counts(matrix),
        *summary,
        labelled((name, share(value)) for name, value in matrix.by_class.items()),
        labelled([("'Positive' Class", str(matrix.positive))]),
    ]


def _counts(matrix: ConfusionMatrix) -> str:
    heading, *labels = right_aligned(["Prediction", *map(str, matrix.table.index)])
    columns = [(str(k), [number(n, 7) for n in counts]) for k, counts in matrix.table.items()]
    return f"{' ' * len(heading)} Reference\n{grid([(heading, labels), *columns], ' ')}"


def _by_class(table: pd.DataFrame) -> str:
    columns = [(f"Class: {label}", list(map(share, row))) for label, row in table.iterrows()]
    return grid([("", list(table.columns)), *columns], " ")


def _roc_body(curve: Roc) -> str:
    source = "DeLong" if curve.rows.groups is None else "bootstrap of groups"
    pairs = [
        ("AUC", share(curve.auc)),
        (f"{curve.level * 100:g}% CI", f"{_interval(curve.ci)}, {source}"),
    ]
    if curve.unaveraged is not None:
        pairs.append(("AUC before averaging", share(curve.unaveraged_auc)))
    return labelled(pairs)


def _lift_body(curve: Lift) -> str:
    found = {tested: curve.found_at(tested) for tested in (0.05, 0.1, 0.2, 0.3, 0.5, 0.75)}
    columns = {
        "Rows tested": [f"{tested:.0%}" for tested in found],
        "Events found": [f"{part:.1%}" for part in found.values()],
        "Lift": [f"{part / tested:.2f}" for tested, part in found.items()],
    }
    return str(Table(columns, named=False))


def _calibration_body(curve: Calibration) -> str:
    bins = curve.curve.to_string(index=False, float_format="{:.3f}".format)
    statistics = grid(calibration_columns(curve).items())
    return paragraphs(bins, statistics, f"Brier: {share(curve.brier)}")


def _interval(bounds: tuple[float, float]) -> str:
    return f"({share(bounds[0])}, {share(bounds[1])})"


def _titled(title: str, curve: Curve | DecisionCurve | RocTest | CentreCalibration) -> str:
    return f"{title} for '{curve.positive}' on {count(curve.n_rows, 'row')}"
