"""Printouts of scores: the confusion matrix in caret's layout, test scores and curves."""

import pandas as pd

from circumflex.core.errors import count
from circumflex.metrics.confusion import ConfusionMatrix
from circumflex.metrics.curves import Calibration, Curve, Lift, PrecisionRecall, Roc, RocTest
from circumflex.metrics.evaluation import ClassEvaluation, Evaluation
from circumflex.report.layout import Pairs, figure, grid, labelled, p_value, paragraphs, share

_MOST_CLASSES = 30
_WEIGHTED = "Rows count by their weights."


def confusion_text(matrix: ConfusionMatrix) -> str:
    return paragraphs(*_confusion_parts(matrix), _WEIGHTED * matrix.weighted)


def evaluation_text(evaluation: Evaluation) -> str:
    title = f"Scores for {evaluation.outcome} on {count(evaluation.n_rows, 'row')}"
    notes = "\n".join([*([_WEIGHTED] * evaluation.weighted), *evaluation.notes])
    if not isinstance(evaluation, ClassEvaluation):
        columns = [[name, figure(score)] for name, score in evaluation.scores.items()]
        return paragraphs(title, grid(["", ""], columns, gap="  "), notes)
    own = [(name, figure(evaluation[name])) for name in evaluation.own_metrics]
    return paragraphs(
        title,
        *_confusion_parts(evaluation.confusion_matrix),
        labelled(_probability_scores(evaluation)),
        labelled(own),
        notes,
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


def _probability_scores(evaluation: ClassEvaluation) -> Pairs:
    if "logLoss" not in evaluation.scores:
        return
    mean = "Mean " if evaluation.positive is None else ""
    yield f"{mean}AUC", share(evaluation["ROC"])
    if evaluation.auc_ci is not None:
        yield "AUC 95% CI", _interval(evaluation.auc_ci)
    yield f"{mean}PR AUC", share(evaluation["PRAUC"])
    yield "Log Loss", share(evaluation["logLoss"])
    yield "Brier Score", share(evaluation["Brier"])
    if evaluation.calibration_slope is not None:
        yield "Calibration Slope", share(evaluation.calibration_slope)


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


def _calibration_body(curve: Calibration) -> str:
    bins = curve.curve.to_string(index=False, float_format="{:.3f}".format)
    scores = {"Slope": curve.slope, "Intercept": curve.intercept, "Brier Score": curve.brier}
    return paragraphs(bins, labelled((name, share(value)) for name, value in scores.items()))


def _interval(bounds: tuple[float, float]) -> str:
    return f"({share(bounds[0])}, {share(bounds[1])})"
