"""Printouts of scores: the confusion matrix in caret's layout, test scores and curves."""

import numpy as np
import pandas as pd

from circumflex.core.errors import count, either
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
from circumflex.metrics.evaluation import Evaluation
from circumflex.report.layout import (
    cell,
    figure,
    figures,
    grid,
    labelled,
    p_value,
    paragraphs,
    rounded,
    share,
    wrapped,
)

_MOST_CLASSES = 30
_IN_THE_MATRIX = ("Accuracy", "Recall")
_SPELLED = {
    "ROC": "{}AUC",
    "PRAUC": "{}PR AUC",
    "Sens": "{}Sensitivity",
    "Spec": "{}Specificity",
    "logLoss": "Log Loss",
    "Brier": "Brier Score",
    "BalancedAccuracy": "Balanced Accuracy",
    "CalibrationSlope": "Calibration Slope",
}
_BY_SUBGROUP = ("Concordance", "ROC", "Accuracy", "Brier", "RMSE", "MAE", "R2")
_CALIBRATION = (
    "Observed / Expected",
    "Intercept, with the slope at 1",
    "Slope",
    "Intercept beside that slope",
)
_USUAL_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9)
_WEIGHTED = "Rows count by their weights."


def confusion_text(matrix: ConfusionMatrix) -> str:
    return paragraphs(*_confusion_parts(matrix), _WEIGHTED * matrix.weighted)


def evaluation_text(evaluation: Evaluation) -> str:
    title = f"Scores for {evaluation.outcome} on {count(evaluation.n_rows, 'row')}"
    notes = wrapped([*([_WEIGHTED] * evaluation.weighted), *evaluation.remarks])
    matrix = getattr(evaluation, "confusion_matrix", None)
    counts = [] if matrix is None else _confusion_parts(matrix)
    in_matrix = () if matrix is None or evaluation.baselines else _IN_THE_MATRIX
    shown = [name for name in evaluation if name not in in_matrix]
    title = paragraphs(title, wrapped(evaluation.cautions, "! "))
    return paragraphs(title, *counts, _estimates(evaluation, shown), _subgroups(evaluation), notes)


def _estimates(evaluation: Evaluation, names: list[str]) -> str:
    rows = [figures([evaluation[name], *evaluation.intervals[name]]) for name in names]
    stubs = [spelled(name, evaluation) for name in names]
    columns = [
        ["", *(row[0] for row in rows)],
        ["95% interval", *(f"{b} to {c}" for _, b, c in rows)],
    ]
    for baseline, theirs in evaluation.baselines.items():
        cells = (figures([theirs.scores.get(name, np.nan)])[0] for name in names)
        columns.append([f"baseline '{baseline}'", *cells])
    return grid(["", *stubs], columns, gap="  ") if names else ""


def subgroup_columns(evaluation: Evaluation) -> dict[str, list[str]]:
    """The size of each subgroup, and its main scores with their intervals."""
    parts = evaluation.subgroups.values()
    names = [name for name in _BY_SUBGROUP if name in evaluation.scores] or list(evaluation)
    columns = {"rows": [f"{each.n_rows:,}" for each in parts]}
    for name in names[:3]:
        cells = ([rounded(v) for v in (each[name], *each.intervals[name])] for each in parts)
        columns[spelled(name, evaluation)] = [
            a if "NA" in (a, b) else f"{a} ({b} to {c})" for a, b, c in cells
        ]
    return columns


def spelled(name: str, evaluation: Evaluation) -> str:
    mean = "Mean " * (len(evaluation.predictions.outcome.classes) > 2)
    metric, *facet = name.partition(" at ")
    return _SPELLED[metric].format(mean) + "".join(facet) if metric in _SPELLED else name


def _subgroups(evaluation: Evaluation) -> str:
    if not evaluation.subgroups:
        return ""
    columns = [[name, *cells] for name, cells in subgroup_columns(evaluation).items()]
    body = grid([str(evaluation.by), *map(cell, evaluation.subgroups)], columns, gap="  ")
    return f"By subgroup, with 95% intervals; {either('.table', '--json')} has every score:\n{body}"


def decision_text(curve: DecisionCurve) -> str:
    table = curve.curve
    if len(table) > len(_USUAL_THRESHOLDS):
        distances = np.abs(table[["threshold"]].to_numpy() - _USUAL_THRESHOLDS)
        table = table.iloc[np.unique(distances.argmin(axis=0))]
    stubs = ["threshold", *(f"{cut:g}" for cut in table["threshold"])]
    return paragraphs(
        f"Net benefit for '{curve.positive}' on {count(curve.n_rows, 'row')}",
        grid(stubs, [[name, *map(share, table[name])] for name in table.columns[1:]], gap="  "),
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
    return paragraphs(
        f"{title} for '{curve.positive}' on {count(curve.n_rows, 'row')}",
        body,
        averaged * (curve.unaveraged is not None),
    )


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
    title = f"{kind} test of two ROC curves for '{test.positive}' on {count(test.n_rows, 'row')}"
    return paragraphs(title, labelled(pairs))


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
    labels = [str(label) for label in matrix.table.index]
    width = max(len("Prediction"), *map(len, labels))
    show = figure if matrix.weighted else str
    columns = [
        [label, *map(show, counts)]
        for label, counts in zip(labels, matrix.table.to_numpy().T.tolist(), strict=True)
    ]
    stubs = [stub.rjust(width) for stub in ["Prediction", *labels]]
    return f"{' ' * width} Reference\n{grid(stubs, columns)}"


def _by_class(table: pd.DataFrame) -> str:
    columns = [[f"Class: {label}", *map(share, row)] for label, row in table.iterrows()]
    return grid(["", *table.columns], columns)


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
    columns = [
        ["Rows tested", *(f"{tested:.0%}" for tested in found)],
        ["Events found", *(f"{part:.1%}" for part in found.values())],
        ["Lift", *(f"{part / tested:.2f}" for tested, part in found.items())],
    ]
    return grid([""] * (len(found) + 1), columns, gap="  ")


def calibration_columns(curve: Calibration) -> dict[str, list[str]]:
    table = curve.statistics
    ends = zip(table["lower"], table["upper"], strict=True)
    return {
        "": list(_CALIBRATION),
        "estimate": [share(value) for value in table["estimate"]],
        f"{curve.level * 100:g}% interval": [f"{share(a)} to {share(b)}" for a, b in ends],
        "ideal": ["1", "0", "1", "0"],
    }


def _calibration_body(curve: Calibration) -> str:
    bins = curve.curve.to_string(index=False, float_format="{:.3f}".format)
    stubs, *columns = ([name, *cells] for name, cells in calibration_columns(curve).items())
    return paragraphs(bins, grid(stubs, columns, gap="  "), f"Brier Score: {share(curve.brier)}")


def _interval(bounds: tuple[float, float]) -> str:
    return f"({share(bounds[0])}, {share(bounds[1])})"
