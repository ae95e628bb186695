"""What holds for every composition and kind of outcome. docs/architecture.md lists the laws."""

import io
import json
import re
import warnings
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import circumflex as cx
from circumflex import CircumflexError
from circumflex.methods.registry import get_method
from circumflex.results.trained import record_of
from tests.export.engines import DIALECTS, ONNX, assert_exports
from tests.export.equations import assert_equation_predicts
from tests.laws.cases import (
    CLASSES,
    COMPOSITIONS,
    LEVELS,
    METHODS,
    OUTCOMES,
    ROLES,
    TIMES_TO_EVENT,
    Case,
    can_work,
    covering_cases,
    is_sensible,
    partner,
)

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")


def one_line_a_row(table):
    return table.droplevel("time") if "time" in table.index.names else table


#: What can be asked of each row alone.
OF_ROWS = {
    "predict": lambda fit, new: fit.predict(new),
    "predict_proba": lambda fit, new: fit.predict_proba(new),
    "predict_survival": lambda fit, new: fit.predict_survival(new),
    "predict_risk": lambda fit, new: fit.predict_risk(new),
    "predict_risk_interval": lambda fit, new: one_line_a_row(
        fit.predict_risk_interval(new, level=0.8)
    ),
    "predict_quantiles": lambda fit, new: fit.predict_quantiles(new),
    "predict_interval": lambda fit, new: fit.predict_interval(new, 0.8),
    "predict_members": lambda fit, new: fit.predict_members(new),
    "mean": lambda fit, new: fit.predict(new, original_scale="mean"),
}
OF_THE_MODEL = {
    "printout": lambda fit, new: str(fit),
    "to_dict": lambda fit, new: json.dumps(fit.to_dict()),
    "evaluate": lambda fit, new: str(fit.evaluate(new)),
    "explain": lambda fit, new: fit.explain(new[:2]).contributions,
    "shortlist": lambda fit, new: fit.shortlist(new, 2, label=fit.classes and fit.classes[0]),
    "effect": lambda fit, new: cx.effect(fit, fit.predictors[0], new[:5]).curve,
    "drift": lambda fit, new: cx.drift(fit, new, predictions=True),
    "coefficient_table": lambda fit, new: fit.coefficient_table(),
    "contrast": lambda fit, new: fit.contrast({"a": 4.0}, {"a": 2.0}),
    "equation": lambda fit, new: fit.equation(),
    "corrected_performance": lambda fit, new: pd.Series(fit.corrected_performance()),
    "with_threshold": lambda fit, new: fit.with_threshold(0.3).predict(new),
}
QUESTIONS = OF_ROWS | OF_THE_MODEL
#: The methods and steps that docs/exporting.md says are refused.
NOT_EXPORTED = (
    *("knn", "svmLinear", "svmRadial", "svmPoly", "naive_bayes", "loess", "locpoly", "ksmooth"),
    *("tfidf", "embed", "knnImpute"),
)


@dataclass
class Run:
    """A case's model, its default file, and each question's answer or refusal."""

    case: Case
    rows: pd.DataFrame
    new: pd.DataFrame
    fit: cx.TrainedModel
    file: Path
    said_on_saving: str
    answers: dict


@pytest.fixture(scope="module", params=covering_cases(), ids=str)
def run(request, tmp_path_factory):
    case = request.param
    rows, new, file = case.rows(), case.rows(24, seed=1), tmp_path_factory.mktemp("laws") / "m.cx"
    with warnings.catch_warnings(action="ignore", category=cx.CircumflexWarning):
        fit = case.train(rows)
        answers = {name: ask(name, fit, new) for name in QUESTIONS}
    with warnings.catch_warnings(record=True, action="always") as said:
        fit.save(file)
    return Run(case, rows, new, fit, file, " ".join(str(w.message) for w in said), answers)


def ask(name, fit, new):
    try:
        return QUESTIONS[name](fit, new)
    except CircumflexError as refusal:
        return refusal


def refused(answer):
    return isinstance(answer, CircumflexError)


def assert_same(answer, expected, what, rtol=1e-7):
    assert not refused(answer), f"{what}: {answer}"
    if isinstance(expected, str):
        assert answer == expected, what
    else:
        pd.testing.assert_frame_equal(
            pd.DataFrame(answer), pd.DataFrame(expected), rtol=rtol, atol=rtol, obj=what
        )


def numbers(fit, new):
    """All that a model predicts, whatever its labels are called."""
    parts = [ask(name, fit, new) for name in ("predict_proba", "predict_risk")]
    predicted = fit.predict(new)
    parts.append(predicted.map(fit.classes.index, "ignore") if fit.classes else predicted)
    return np.column_stack([np.asarray(part, float) for part in parts if not refused(part)])


def assert_same_model(other, run, new=None, rtol=1e-7):
    new = run.new if new is None else new
    assert_allclose(numbers(other, new), numbers(run.fit, run.new), rtol, rtol)


def test_tuned_again_on_its_own_rows_it_is_the_same_model(run):
    loaded = cx.load(run.file)
    again, kept = (loaded.refit(run.rows, tune, n_jobs=1) for tune in (True, False))
    # With kept weights or rounds, the held-out predictions that teach an adjustment are others.
    relearns = record_of(run.fit).facts.learned or run.case.composition == "adjusted stack"
    for model in (again,) if relearns else (again, kept):
        assert_same_model(model, run)
        assert model.threshold == pytest.approx(run.fit.threshold)
    for model in (again, kept):
        assert (model.method, model.positive) == (run.fit.method, run.fit.positive)
        assert model.predictors == run.fit.predictors
    assert again.performance == pytest.approx(run.fit.performance, nan_ok=True)
    assert_allclose(again.baselines, run.fit.baselines)
    metric, sign = run.fit.metric, record_of(run.fit).board.sign
    gain = kept.corrected_performance()[metric] - run.fit.corrected_performance()[metric]
    assert not sign * gain > 1e-9


def test_a_default_file_answers_as_the_model_did_or_refuses(run):
    loaded = cx.load(run.file)
    for name, expected in run.answers.items():
        answer = ask(name, loaded, run.new)
        if refused(expected):
            assert refused(answer), name
        else:
            assert_same(answer, expected, name)
    mixed = pd.concat([run.rows, run.new], ignore_index=True)
    assert "trained the model" in " ".join(loaded.evaluate(mixed).cautions)
    assert "trained the model" not in " ".join(run.answers["evaluate"].split())


def test_a_rows_answer_does_not_depend_on_the_other_rows(run):
    some = run.new.iloc[[17, 1, 4]]
    for name in OF_ROWS:
        if not refused(whole := run.answers[name]):
            assert_same(ask(name, run.fit, some), whole.loc[some.index], name)
    alone = run.fit.explain(some[1:2]).contributions
    assert_same(alone, run.answers["explain"].loc[[1]], "explain")


def test_an_export_predicts_as_the_model_does_or_is_refused(run, tmp_path):
    """In onnxruntime, and in one database. The cases take turns at those."""
    case, new = run.case, pd.concat([run.new, run.rows[:12]], ignore_index=True)
    new.loc[0, "a"], new.loc[1, "colour"], new.loc[2, "colour"] = np.nan, None, "pink"
    new.loc[3, "b"], new.loc[5, "b"], new.loc[6, "exposure"], new.loc[7, "a"] = np.inf, -3, 0, 50
    new.loc[8, ["a", "b", "colour", "born"]] = None
    dialect = DIALECTS[zlib.crc32(str(case).encode()) % len(DIALECTS)]
    if case.kind in TIMES_TO_EVENT and case.method == "ranger":
        # Its query has a step for each time, and DuckDB takes seconds to plan so many.
        dialect = "sqlite"
    try:
        assert_exports(cx.load(run.file), new, tmp_path, [*ONNX, dialect], tolerance=1e-6)
    except CircumflexError as refusal:
        assert "cannot be exported as" in str(refusal) and not any(tmp_path.iterdir())
        assert case.method in NOT_EXPORTED or case.step in NOT_EXPORTED


def test_what_is_printed_is_the_model_that_predicts(run):
    fit, new, printed = run.fit, run.new, " ".join(run.answers["printout"].split())
    assert f"{fit.performance[fit.metric]:.4f}"[:-1] in printed
    chances, table = run.answers["predict_proba"], run.answers["coefficient_table"]
    if fit.positive is not None:
        assert f"Positive class: '{fit.positive}'" in printed
        assert refused(table) or f"'{fit.positive}'" in str(table)
    if threshold := re.search(r"from a probability of ([\d.e-]+\d)", printed):
        assert float(threshold[1]) == pytest.approx(fit.threshold, rel=1e-3)
        clear = (chances[fit.positive] - fit.threshold).abs() > 1e-9
        flagged = run.answers["predict"] == fit.positive
        assert (flagged == (chances[fit.positive] >= fit.threshold))[clear].all()
    if not refused(bounds := run.answers["predict_interval"]):
        assert run.answers["predict"].dropna().between(bounds["lower"], bounds["upper"]).all()
    if not refused(run.answers["equation"]):
        assert_equation_predicts(fit, new)
    if not refused(risks := run.answers["predict_risk_interval"]):
        assert risks["risk"].between(risks["lower"] - 1e-12, risks["upper"] + 1e-12).all()
    if refused(table) or run.case.kind not in ("regression", "two classes"):
        return
    design = cx.model_matrix("~ a + b + colour", new.dropna())
    if not set(table.index) <= set(design) or run.case.composition == "bounds":
        return
    score = design[table.index] @ table["estimate"].fillna(0)
    if fit.classes:
        assert_allclose(expit(score), chances[fit.positive][design.index], atol=1e-7)
        return
    if run.case.outcome == "rate":
        score += np.log(new["exposure"][design.index])
    predicted = run.answers["predict"][design.index]
    assert np.allclose(score, predicted) or np.allclose(np.exp(score), predicted)


def test_a_default_file_and_its_rows_check_the_same_assumptions(run):
    try:
        expected = run.fit.check_assumptions()
    except CircumflexError as refusal:
        assert "no tests of its assumptions" in str(refusal)
        return
    assert_same(cx.load(run.file).check_assumptions(run.rows).table, expected.table, "assumptions")


def test_renaming_labels_reordering_columns_and_scaling_weights_change_nothing(run):
    """The new labels sort the other way round, and their categories keep the old order."""

    def disguised(rows):
        labelled = {
            name: pd.Categorical(rows[name], levels).rename_categories(
                ["z", "y", "x"][: len(levels)]
            )
            for name, levels in orders.items()
        }
        return rows.assign(**labelled, weight=rows["weight"] * 1024).iloc[:, ::-1]

    kinds = LEVELS if run.case.outcome == "ordered" else sorted(LEVELS)
    orders = {"colour": ["blue", "green", "red"], "event": ["left", "stayed"]}
    orders |= {"kind": kinds, "kind_before": kinds}
    levels = {"levels": ["z", "y", "x"]} if run.case.outcome == "ordered" else {}
    other = run.case.train(disguised(run.rows), **levels)
    assert_same_model(other, run, disguised(run.new), rtol=1e-5)
    assert other.performance == pytest.approx(run.fit.performance, rel=1e-5, nan_ok=True)
    if not refused(table := run.answers["coefficient_table"]):
        assert_allclose(other.coefficient_table()["p"], table["p"], rtol=1e-4, atol=1e-9)


def test_the_command_line_gives_what_the_library_gives(run, shell, tmp_path):
    def command(*words):
        status, printed, errors = shell(*words)
        assert not status, errors
        return printed

    case, output = run.case, tmp_path / "out.parquet"
    new = tmp_path / ("new.csv" if len(str(case)) % 2 else "new.parquet")
    (run.new.to_csv if new.suffix == ".csv" else run.new.to_parquet)(new, index=False)
    bounds = run.answers["predict_risk_interval"]
    bounds = run.answers["predict_interval"] if refused(bounds) else bounds[["lower", "upper"]]
    interval = [] if refused(bounds) else ["--interval", 0.8]
    interval += ["--risk"] * (case.kind in TIMES_TO_EVENT)
    command("predict", run.file, new, "--output", output, *interval)
    names = ["predict", "predict_proba", "predict_risk", "predict_quantiles"]
    parts = [*(run.answers[name] for name in names), bounds]
    expected = pd.concat([part for part in parts if not refused(part)], axis=1)
    written = pd.read_parquet(output).set_axis(expected.columns, axis=1)
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, check_categorical=False)
    scores = json.loads(command("evaluate", run.file, new, "--json"))["scores"]
    assert scores == pytest.approx(run.fit.evaluate(run.new).to_dict()["scores"])
    if (options := COMPOSITIONS[case.composition].options) is None:
        return
    run.rows.to_parquet(tmp_path / "rows.parquet")
    keywords = case.keywords | {"preprocess": case.model["preprocess"], "method": case.method}
    for name, value in keywords.items():
        if value is not None:
            options += (f"--{name}", ",".join(map(str, np.ravel(value))))
    for name, value in case.model["params"].items():
        options += ("--param", f"{name}={value}")
    options += ("--resampling", "cv", "--number", 2, "--tune-length", 1, "--jobs", 1)
    saved = tmp_path / "trained.cx"
    command(
        "train", tmp_path / "rows.parquet", "--formula", case.formula, *options, "--save", saved
    )
    assert_same_model(cx.load(saved), run)


def test_saving_tells_when_single_rows_values_can_be_read(run):
    with zipfile.ZipFile(run.file) as archive:
        text = b"".join(map(archive.read, ("model.json", "record.json"))).decode()
        parts = [archive.read(name) for name in archive.namelist() if name.endswith(".npy")]
    arrays = [np.load(io.BytesIO(part)).ravel() for part in parts]
    held = np.concatenate([np.array(re.findall(r"\d+\.\d+", text), float), *arrays])
    columns = run.rows.drop_duplicates()[["a", "b", "amount", "days", "weight"]]
    n_values = columns.apply(lambda values: np.isin(values, held).sum())
    assert ("rows' values" in run.said_on_saving) or n_values.max() <= 20
    assert ("labels of 'shop'" in run.said_on_saving) == bool(re.search(r'"shop\d', text))
    assert ("words of 'review'" in run.said_on_saving) == bool(re.search(r"signed\d", text))
    if run.case.composition == "auto":
        assert not run.said_on_saving


def test_advice_in_a_refusal_works_when_followed(run):
    refusals = {name: answer for name, answer in run.answers.items() if refused(answer)}
    assert refusals
    for name, refusal in refusals.items():
        _, _, advice = str(refusal).partition(". ")
        assert advice, name
        for suggested in re.findall(r"(\w+)\(\)", advice):
            assert not refused(run.answers.get(suggested)), f"{name}: {refusal}"


def unworkable_cases():
    """For each pair of features that cannot work, one case in which nothing else is amiss."""
    found = {}
    for outcome in OUTCOMES:
        sound = Case(outcome, "plain", "no role", "null", "no step")
        sound = replace(sound, method=partner(sound))
        cases = [replace(sound, composition=name) for name in ("bounds", "sampling")]
        cases += [replace(sound, role=role) for role in ROLES]
        cases += [replace(sound, composition="rfe", step="pca")]
        found |= {case: case for case in cases}
        for method in METHODS:
            unweighted = replace(sound, method=method)
            weighted = replace(unweighted, role="weights")
            if can_work(unweighted):
                found[method] = weighted
            elif (
                OUTCOMES[outcome].kind not in CLASSES or get_method(method).tasks[0] not in CLASSES
            ):
                found[outcome, get_method(method).tasks] = unweighted
    return [case for case in found.values() if is_sensible(case) and not can_work(case)]


@pytest.mark.parametrize("case", unworkable_cases(), ids=str)
def test_a_pair_that_cannot_work_is_refused_before_any_fit(case, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(CircumflexError) as refusal:
        patch.setattr("circumflex.engine.recipes.run", lambda *_: pytest.fail("It trained."))
        case.train(case.rows())
    if able := re.search(r"These can: ([\w.]+)[,.]", str(refusal.value)):
        replace(case, method=able[1]).train(case.rows())
