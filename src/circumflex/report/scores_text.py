"""Printouts of scores: the confusion matrix in caret's layout, test scores and curves."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from circumflex.core.errors import count
from circumflex.metrics.confusion import ConfusionMatrix
from circumflex.metrics.curves import Calibration, Curve, Lift, PrecisionRecall, Roc, RocTest
from circumflex.metrics.evaluation import ClassEvaluation, Evaluation

_WIDTH = 100
_LABEL_WIDTH = 23
_MOST_CLASSES = 30
_LEAST_P_VALUE = 2.2e-16
_WEIGHTED = "Rows count by their weights."

Pairs = Iterable[tuple[str, str]]


def confusion_text(matrix: ConfusionMatrix) -> str:
    return _paragraphs(*_confusion_parts(matrix), _WEIGHTED * matrix.weighted)


def evaluation_text(evaluation: Evaluation) -> str:
    title = f"Scores for {evaluation.outcome} on {count(evaluation.n_rows, 'row')}"
    notes = "\n".join([*([_WEIGHTED] * evaluation.weighted), *evaluation.notes])
    if not isinstance(evaluation, ClassEvaluation):
        columns = [[name, _figure(score)] for name, score in evaluation.scores.items()]
        return _paragraphs(title, _grid(["", ""], columns, gap="  "), notes)
    own = [(name, _figure(evaluation[name])) for name in evaluation.own_metrics]
    return _paragraphs(
        title,
        *_confusion_parts(evaluation.confusion_matrix),
        _labelled(_probability_scores(evaluation)),
        _labelled(own),
        notes,
    )


def curve_text(curve: Curve) -> str:
    match curve:
        case Roc():
            title, body = "ROC curve", _roc_body(curve)
        case PrecisionRecall():
            pairs = [("PR AUC", _share(curve.auc)), ("Prevalence", _share(curve.prevalence))]
            title, body = "Precision-recall curve", _labelled(pairs)
        case Lift():
            title, body = "Lift curve", _lift_body(curve)
        case Calibration():
            title, body = "Calibration", _calibration_body(curve)
    averaged = "Each row's held-out probabilities are averaged."
    return _paragraphs(
        f"{title} for '{curve.positive}' on {count(curve.n_rows, 'row')}",
        body,
        averaged * (curve.unaveraged is not None),
    )


def roc_test_text(test: RocTest) -> str:
    kind = "Group bootstrap" if test.grouped else "DeLong's"
    pairs = [
        ("First AUC", _share(test.auc[0])),
        ("Second AUC", _share(test.auc[1])),
        ("Difference", _share(test.difference)),
        (f"{test.level * 100:g}% CI", _interval(test.ci)),
        ("t" if test.grouped else "Z", _share(test.statistic)),
        ("P-Value", _p_value(test.p_value)),
    ]
    title = f"{kind} test of two ROC curves for '{test.positive}' on {count(test.n_rows, 'row')}"
    return _paragraphs(title, _labelled(pairs))


def _confusion_parts(matrix: ConfusionMatrix) -> list[str]:
    overall = matrix.overall
    accuracy = [
        ("Accuracy", _share(overall["Accuracy"])),
        ("95% CI", _interval((overall["AccuracyLower"], overall["AccuracyUpper"]))),
        ("No Information Rate", _share(overall["AccuracyNull"])),
        ("P-Value [Acc > NIR]", _p_value(overall["AccuracyPValue"])),
    ]
    summary = [
        _labelled(accuracy),
        _labelled([("Kappa", _share(overall["Kappa"]))]),
        _labelled([("Mcnemar's Test P-Value", _p_value(overall["McnemarPValue"]))]),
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
        _labelled((name, _share(value)) for name, value in matrix.by_class.items()),
        _labelled([("'Positive' Class", str(matrix.positive))]),
    ]


def _counts(matrix: ConfusionMatrix) -> str:
    labels = [str(label) for label in matrix.table.index]
    width = max(len("Prediction"), *map(len, labels))
    show = _figure if matrix.weighted else str
    columns = [
        [label, *map(show, counts)]
        for label, counts in zip(labels, matrix.table.to_numpy().T.tolist(), strict=True)
    ]
    stubs = [stub.rjust(width) for stub in ["Prediction", *labels]]
    return f"{' ' * width} Reference\n{_grid(stubs, columns)}"


def _by_class(table: pd.DataFrame) -> str:
    columns = [[f"Class: {label}", *map(_share, row)] for label, row in table.iterrows()]
    return _grid(["", *table.columns], columns)


def _probability_scores(evaluation: ClassEvaluation) -> Pairs:
    if "logLoss" not in evaluation.scores:
        return
    mean = "Mean " if evaluation.positive is None else ""
    yield f"{mean}AUC", _share(evaluation["ROC"])
    if evaluation.auc_ci is not None:
        yield "AUC 95% CI", _interval(evaluation.auc_ci)
    yield f"{mean}PR AUC", _share(evaluation["PRAUC"])
    yield "Log Loss", _share(evaluation["logLoss"])
    yield "Brier Score", _share(evaluation["Brier"])
    if evaluation.calibration_slope is not None:
        yield "Calibration Slope", _share(evaluation.calibration_slope)


def _roc_body(curve: Roc) -> str:
    source = "DeLong" if curve.rows.groups is None else "bootstrap of groups"
    pairs = [
        ("AUC", _share(curve.auc)),
        (f"{curve.level * 100:g}% CI", f"{_interval(curve.ci)}, {source}"),
    ]
    if curve.unaveraged is not None:
        pairs.append(("AUC before averaging", _share(curve.unaveraged_auc)))
    return _labelled(pairs)


def _lift_body(curve: Lift) -> str:
    found = {tested: curve.found_at(tested) for tested in (0.05, 0.1, 0.2, 0.3, 0.5, 0.75)}
    columns = [
        ["Rows tested", *(f"{tested:.0%}" for tested in found)],
        ["Events found", *(f"{share:.1%}" for share in found.values())],
        ["Lift", *(f"{share / tested:.2f}" for tested, share in found.items())],
    ]
    return _grid([""] * (len(found) + 1), columns, gap="  ")


def _calibration_body(curve: Calibration) -> str:
    bins = curve.curve.to_string(index=False, float_format="{:.3f}".format)
    scores = {"Slope": curve.slope, "Intercept": curve.intercept, "Brier Score": curve.brier}
    return _paragraphs(bins, _labelled((name, _share(value)) for name, value in scores.items()))


def _grid(stubs: Sequence[str], columns: Sequence[Sequence[str]], gap: str = " ") -> str:
    """Right-aligned `columns` beside `stubs`, continued below where they get too wide."""
    margin = [stub.ljust(max(map(len, stubs))) for stub in stubs]
    blocks = [margin]
    for column in columns:
        width = max(map(len, column))
        if blocks[-1] != margin and len(blocks[-1][0] + gap) + width > _WIDTH:
            blocks.append(margin)
        cells = zip(blocks[-1], column, strict=True)
        blocks[-1] = [line + gap + cell.rjust(width) for line, cell in cells]
    return _paragraphs(*("\n".join(block) for block in blocks))


def _labelled(pairs: Pairs) -> str:
    return "\n".join(f"{label:>{_LABEL_WIDTH}} : {value}" for label, value in pairs)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def _share(value: Any) -> str:
    return "NA" if math.isnan(value) else f"{value:z.4f}"


def _figure(value: float) -> str:
    return "NA" if math.isnan(value) else f"{value:.7g}"


def _interval(bounds: tuple[float, float]) -> str:
    return f"({_share(bounds[0])}, {_share(bounds[1])})"


def _p_value(value: float) -> str:
    if math.isnan(value):
        return "NA"
    return f"< {_LEAST_P_VALUE}" if value < _LEAST_P_VALUE else f"{value:.4g}"
