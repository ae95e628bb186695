"""An exported model predicts as `predict` does, in each real engine.

The laws try every method, step and composition. These are the cases that they do not reach.
"""

import sqlite3
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core import graph
from circumflex.export import sql
from circumflex.formula.expressing import express_calendar_part
from tests.export.engines import (
    DIALECTS,
    EACH_DIALECT,
    EACH_ENGINE,
    assert_exports,
    assert_same_table,
    exported,
    predicted,
    run_onnx,
    run_query,
)

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")


def table(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "a": rng.uniform(0.5, 6, n_rows).round(1),
            "b": rng.normal(size=n_rows),
            "n": rng.integers(0, 5, n_rows),
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "shop": rng.choice([f"shop {at}" for at in range(40)], n_rows),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "member": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2019-11-01")
            + pd.to_timedelta(rng.integers(0, 20_000, n_rows), "h"),
        }
    )
    score = np.sin(rows["a"]) + rows["b"] + (rows["colour"] == "red") + rows["member"]
    score += rows["shop"].str[5:].astype(int) % 3 + rng.normal(size=n_rows) / 2
    kind = pd.qcut(score, 3, labels=["low", "middle", "high"]).astype(str)
    return rows.assign(
        y=score,
        price=np.exp(score / 3),
        event=np.where(score > score.median(), "yes", "no"),
        kind=kind,
        days=rng.exponential(np.exp(2 - score / 3)),
        died=rng.random(n_rows) < 0.7,
    )


def with_missing(rows, share=0.1, seed=1):
    rng, rows = np.random.default_rng(seed), rows.astype({"member": "boolean"})
    for name in ("a", "b", "n", "colour", "shop", "size", "member", "day"):
        rows[name] = rows[name].mask(rng.random(len(rows)) < share)
    return rows


@pytest.fixture(scope="module")
def new():
    """With missing values, unseen levels, zeros, far-out values, and some training rows."""
    rows = with_missing(pd.concat([table(80, seed=1), table()[:40]], ignore_index=True))
    rows.loc[0:3, "colour"], rows.loc[2:7, "shop"] = "pink", "new shop"
    rows.loc[8:13, "a"], rows.loc[14:16, "n"] = [0, -1, -2.5, 40, 1, np.inf], [9, -3, 0]
    return rows


def trained(formula, method, rows=None, **keywords):
    keywords = {"control": "none", "tune_length": 1, "n_jobs": 1} | keywords
    return cx.train(formula, table() if rows is None else rows, method, **keywords)


TERMS = [
    "log(a) + log(a, 2):colour + log10(a + 1) + log2(a + 2) + log1p(n) + sqrt(a) + exp(b) + abs(b)",
    "sin(a) + cos(a) + tan(b / 9) + floor(a) + ceiling(b) + round(a) + round(b, 1) + I(-b^2)",
    "I(a^0.5) + I(a^-1) + I(2^b) + I(a %% 0.1) + I(n %% 2) + I(b %/% 0.3) + I(b / a)",
    "pmin(a / (n - 1)^2, 10, 8) + pmax(log(n), -1) + ifelse(n > 0, log(n), 0)",
    "I(a > 3) + I(colour == 'red') + I(colour != 'blue' & b <= 0) + I(!member | size >= 'M')",
    "poly(a, 3) + poly(b, 2, raw = TRUE) + scale(n) + as.numeric(size) + I(day < '2021-01-01')",
    "bs(a, df = 6) + ns(b, 4) + ns(n, 1):member",
    "cut(a, c(0, 2, 4, 6)) + cut(b, 3) + cut(n, c(0, 2, 4), right = FALSE, include.lowest = TRUE)",
    "factor(n) + relevel(colour, ref = 'red') * size + shop",
    "year(day) + month(day) + hour(day) + weekday(day) + day - 1",
]


@pytest.mark.parametrize("terms", TERMS)
def test_formula_terms(terms, new, tmp_path):
    assert_exports(trained(f"y ~ {terms}", "lm"), new, tmp_path)


@pytest.mark.parametrize(
    ("outcome", "method", "params"),
    [
        ("kind", "rpart", {"cp": 0.0, "min_split": 4}),
        ("y", "ctree", {}),
        ("event", "cforest", {"n_trees": 5}),
        ("y", "lightgbm", {"num_iterations": 60, "min_data_in_leaf": 2, "cat_smooth": 1.0}),
        ("kind", "gbm", {"n_trees": 10}),
        ("kind", "xgbTree", {"nrounds": 5}),
        ("kind", "C5.0", {"trials": 3, "model": "rules"}),
        ("event", "C5.0", {"trials": 3, "model": "tree"}),
        ("y", "cubist", {"committees": 3, "neighbors": 0}),
    ],
)
@pytest.mark.parametrize("share", [0, 0.15], ids=["complete", "incomplete"])
def test_trees_route_missing_values_and_unseen_levels(
    outcome, method, params, share, new, tmp_path
):
    formula = f"{outcome} ~ log(a + 3) + b + colour + shop + size + member + day"
    fit = trained(formula, method, with_missing(table(), share, seed=2), params=params)
    assert_exports(fit, new, tmp_path)


def test_a_split_of_the_missing_from_all_the_known(new, tmp_path):
    rows = with_missing(table())
    fit = trained(
        "y ~ a + b", "gbm", rows.assign(y=rows["y"] + 9 * rows["b"].isna()), tune_length=1
    )
    assert np.isinf(fit.final_model.trees_.values).any()
    assert_exports(fit, new, tmp_path)


@pytest.mark.parametrize(
    ("formula", "method", "keywords"),
    [
        ("y ~ a + b", "gam", {}),
        ("kind ~ a + b + colour", "earth", {"params": {"degree": 2}}),
        (
            "kind ~ a + b",
            "polr",
            {"params": {"method": "probit"}, "levels": ["low", "middle", "high"]},
        ),
        (
            "kind ~ a + b",
            "polr",
            {"params": {"method": "loglog"}, "levels": ["low", "middle", "high"]},
        ),
        ("Surv(days, died) ~ a + b", "survreg", {"params": {"dist": "lognormal"}}),
        ("kind ~ a + b", cx.bag("lda", 4, "median"), {}),
        ("kind ~ a + b + shop + size", "multinom", {"preprocess": "bagImpute"}),
        ("y ~ a + colour", "lm", {"preprocess": cx.Preprocess("medianImpute", add_indicator=True)}),
        ("y ~ 1 + a", "null", {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_forms_of_a_method(formula, method, keywords, new, tmp_path):
    rows = with_missing(table()) if "preprocess" in keywords else table()
    assert_exports(trained(formula, method, rows, **keywords), new, tmp_path)


def test_isotonic_recalibration_and_a_threshold(new, tmp_path):
    fit = trained("event ~ a + b", "ranger", params={"n_trees": 10}, control="cv")
    assert_exports(fit.calibrated("isotonic").with_threshold(0.3), new, tmp_path)


@pytest.mark.parametrize("left", ["log(price)", "sqrt(price)", "log1p(price)", "I(1 / price)"])
@pytest.mark.parametrize("scale", [True, "mean"])
def test_the_original_scale(left, scale, new, tmp_path):
    fit = trained(f"{left} ~ b + colour", "lm", control="cv")
    assert_exports(fit, new, tmp_path, original_scale=scale)


def test_quantiles_on_the_original_scale_and_survival_at_other_times(new, tmp_path):
    fit = trained("I(1 / price) ~ b", "rq", quantiles=[0.1, 0.3, 0.6, 0.9])
    assert_exports(fit, new[new["b"].abs() < 1], tmp_path, original_scale=True)
    assert_exports(trained("Surv(days, died) ~ b", "coxph"), new, tmp_path, times=[0.001, 2, 9])


def test_auto_predicts_a_missing_value_that_training_never_had(new, tmp_path):
    fit = cx.auto("y ~ a + b + colour", table(), methods=["glmnet", "avNNet"], n_candidates=2)
    lacking = new[new["b"].isna() & new["a"].between(1, 5)]
    assert len(lacking) and fit.predict(lacking).notna().all()
    assert_exports(fit, new, tmp_path)


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_no_row_changes_sides_at_a_cut(engine, tmp_path):
    """Single precision would merge all of these values."""
    x = 1.7e9 + np.arange(60) / 7
    rows = pd.DataFrame({"x": x, "y": np.arange(60) % 7 + 0.5})
    fit = trained("y ~ x", "rpart", rows, params={"cp": 0.0, "min_split": 2})
    middles = x[:-1] / 2 + x[1:] / 2
    near = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    found = exported(engine, fit, pd.DataFrame({"x": near}), tmp_path)["predicted"]
    assert found.tolist() == np.concatenate([rows["y"][1:], rows["y"][:-1], rows["y"][1:]]).tolist()


@pytest.mark.parametrize("dialect", EACH_DIALECT)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_a_database_reads_each_number_of_a_query_exactly(dialect, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=200) * 10.0 ** rng.integers(-20, 20, 200)
    outputs = {str(at): graph.column("number", "one") * each for at, each in enumerate(numbers)}
    found = run_query(
        dialect, sql.query(outputs, ["new"], dialect, []), pd.DataFrame({"one": [1.0]})
    )
    assert found.iloc[0].tolist() == numbers.tolist()


@settings(max_examples=200)
@given(st.datetimes(pd.Timestamp("1700-01-01"), pd.Timestamp("2250-01-01")))
def test_the_calendar_is_the_gregorian_one(moment):
    moment = pd.Timestamp(moment).floor("s")
    days = graph.constant(moment.timestamp() / 86_400)
    for part in ("year", "month", "dayofyear", "hour"):
        assert express_calendar_part(part, days).detail == getattr(moment, part)
    assert express_calendar_part("weekday", days).detail == moment.weekday()


def test_zones_durations_and_levels_that_are_no_texts(tmp_path):
    def retyped(rows):
        return rows.assign(
            day=rows["day"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
            wait=pd.to_timedelta(rows["a"] * 3600, "s").round("s"),
            n=rows["n"].astype("category"),
            member=rows["member"].astype("category"),
        )

    fit = trained("y ~ day + wait + n + member", "lm", retyped(table()), preprocess="dateParts")
    new = retyped(table(60, seed=1))
    assert_exports(fit, new, tmp_path)
    for dialect in DIALECTS:
        plain = new.astype({"n": float, "member": bool})
        assert_same_table(exported(dialect, fit, plain, tmp_path), predicted(fit, new), dialect)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (0.5, 2.0)])
def test_classes_that_are_no_texts(labels, new, tmp_path):
    rows = table().assign(event=lambda rows: np.where(rows["event"] == "yes", *labels))
    assert_exports(trained("event ~ a + b", "glm", rows), new, tmp_path)


AWKWARD = ["it's", 'say "x"', "'); DROP TABLE new; --", "back\\slash\\", "{x}", "two\nlines", "é%?"]


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_names_and_labels_stay_text(engine, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({name: rng.choice(AWKWARD, 150) for name in [*AWKWARD[:5], "t0", "v1"]})
    fit = cx.train(
        x=x, y=rng.choice(AWKWARD, 150), method="multinom", control="none", tune_length=1
    )
    assert_exports(fit, x, tmp_path, [engine])


@pytest.mark.parametrize("dialect", EACH_DIALECT)
@pytest.mark.parametrize("name", ['x"; DROP TABLE new; --', "step1", "a.b", "given"])
def test_a_table_and_its_kept_columns_may_have_any_name(dialect, name):
    fit, rows = trained("y ~ a", "lm"), table(3).rename(columns={"b": "predicted", "shop": name})
    found = run_query(dialect, fit.to_sql([name], dialect, keep=[name, "predicted"]), rows, name)
    assert list(found) == [name, "predicted", "predicted_"]
    assert found[name].tolist() == rows[name].tolist()
    assert found["predicted_"].tolist() == pytest.approx(fit.predict(rows).tolist())


def test_a_dotted_name_has_a_schema_and_other_dialects_parse():
    fit = trained("event ~ log(a) + shop + day + member", "gbm", params={"n_trees": 3})
    assert 'FROM "sales"."customers"' in fit.to_sql("sales.customers", "PostgreSQL")
    for dialect in ("bigquery", "snowflake", "spark"):
        (statement,) = sqlglot.parse(fit.to_sql("new", dialect), dialect)
        assert statement.named_selects == ["predicted", "probability_no", "probability_yes"]
    with pytest.raises(CircumflexError, match="Did you mean 'duckdb'"):
        fit.to_sql("new", "duck_bd")
    with pytest.raises(CircumflexError, match="name of a table in the database"):
        fit.to_sql(table())


def test_sqlite_gives_no_prediction_for_text_that_is_no_number():
    fit, database = (
        trained("y ~ a + b", "lm", preprocess="medianImpute"),
        sqlite3.connect(":memory:"),
    )
    database.execute("CREATE TABLE new (a TEXT, b TEXT)")
    database.executemany("INSERT INTO new VALUES (?, '1')", [["2.5"], [""], ["NA"], ["$2"]])
    found = [value for (value,) in database.execute(fit.to_sql("new", "sqlite"))]
    assert found[:3] == pytest.approx(fit.predict({"a": [2.5, None, None], "b": [1] * 3}).tolist())
    assert found[3] is None
    database.execute("ALTER TABLE new RENAME b TO other")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.execute(fit.to_sql("new", "sqlite"))


def test_a_tree_that_is_deeper_than_sqlite_could_nest(tmp_path):
    rows = pd.DataFrame({"x": np.arange(29.0), "y": 1.7 ** np.arange(29)})
    fit = trained("y ~ x", "rpart", rows, params={"cp": 0.0, "min_split": 2})
    assert_exports(fit, rows, tmp_path)


def test_an_onnx_file_is_valid_and_has_the_inputs_that_the_manual_says(tmp_path):
    fit = trained("event ~ a + shop + member + day", "lightgbm", params={"num_iterations": 5})
    fit.to_onnx(tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    double, string = onnx.TensorProto.DOUBLE, onnx.TensorProto.STRING
    kinds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    assert kinds == {"a": double, "shop": string, "member": double, "day": double}
    assert {len(each.type.tensor_type.shape.dim) for each in model.graph.input} == {1}
    assert {each.key: each.value for each in model.metadata_props}["positive"] == "yes"
    for n_rows in (0, 1):
        assert len(run_onnx(tmp_path / "m.onnx", table()[:n_rows])) == n_rows


def test_no_root_has_two_children_of_one_number(tmp_path):
    """onnxruntime 1.21 to 1.23 would take it for a leaf, even if only one of them is."""
    fit = trained("kind ~ a + b + shop", "multinom", with_missing(table()), preprocess="bagImpute")
    fit.to_onnx(tmp_path / "m.onnx")
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    ensembles = [node for node in nodes if node.op_type == "TreeEnsemble"]
    assert ensembles
    for node in ensembles:
        lists = {each.name: np.array(each.ints) for each in node.attribute}
        differ = lists["nodes_truenodeids"] != lists["nodes_falsenodeids"]
        assert differ[lists["tree_roots"]].all()


class Doubling(cx.Step):
    def transform(self, data):
        return data.with_x(2 * data.x)


class Rounding(cx.Adjustment):
    def apply(self, prediction, outcome):
        return prediction.with_arrays(values=prediction.values.round())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: trained("y ~ a", "knn"), "comparing a row with the training rows.*auto"),
        (lambda: trained("y ~ a", ExtraTreesRegressor(2)), "ExtraTreesRegressor predicts only in"),
        (lambda: trained("y ~ a", "lm", preprocess=Doubling()), "'Doubling' runs Python code"),
        (lambda: trained("y ~ a + b", "lm", preprocess="knnImpute"), "Train with 'bagImpute'"),
        (lambda: trained("y ~ a", "cubist", params={"neighbors": 3}), "neighbors at 0"),
        (lambda: trained("y ~ a", "lm", control="cv").adjusted(Rounding()), "adjustment Rounding"),
        (lambda: trained("y ~ a", cx.bag("lm", 2, lambda m: m.max(0))), "a Python function"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(make, message, tmp_path):
    fit, path = make(), tmp_path / "model.onnx"
    path.write_text("the last model")
    with pytest.raises(CircumflexError, match=f"cannot be exported as ONNX.*{message}"):
        fit.to_onnx(path)
    with pytest.raises(CircumflexError, match=f"cannot be exported as SQL.*{message}"):
        fit.to_sql("new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the last model"]


def test_a_subclass_with_its_own_transform_does_not_inherit_an_expression():
    from circumflex.preprocess.scaling import Centering

    class Shifted(Centering):
        def transform(self, data):
            return data.with_x(data.x + 1)

    with pytest.raises(CircumflexError, match="runs Python code"):
        trained("y ~ a", "lm", preprocess=Shifted()).to_sql("new")


def test_a_query_past_a_limit_is_refused(monkeypatch):
    fit, engine = trained("y ~ a + b", "ranger", params={"n_trees": 5}), sql.ENGINES["sqlite"]
    monkeypatch.setitem(sql.ENGINES, "sqlite", replace(engine, most_branches=100))
    with pytest.raises(
        CircumflexError, match="branches and terms, and the limit for sqlite is 100"
    ):
        fit.to_sql("new", "sqlite")
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1700))).add_prefix("x")
    with pytest.raises(CircumflexError, match=r"in one step.*1,664. Train on fewer predictors"):
        trained("x0 ~ .", "pls", wide).to_sql("new", "postgres")


def test_without_the_extra_it_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(CircumflexError, match=r'pip install "\.\[onnx\]"'):
        trained("y ~ a", "lm").to_onnx(tmp_path / "m.onnx")


def test_the_command_writes_what_the_library_does(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = trained("event ~ a + colour", "glm", control="cv")
    fit.save("m.cx")
    status, _, said = shell(
        *[
            "export",
            "m.cx",
            "--output",
            "q.sql",
            "--dialect",
            "sqlite",
            "--table",
            "new",
            "--keep",
            "b,n",
        ]
    )
    assert (status, said) == (0, "Wrote the query to q.sql\n")
    assert (tmp_path / "q.sql").read_text() == fit.to_sql("new", "sqlite", keep=["b", "n"]) + "\n"
    assert shell(*["export", "m.cx"])[1] == fit.to_sql("new_rows") + "\n"
    assert shell(*["export", "m.cx", "--output", "m.onnx", "--threshold", "0.2"])[0] == 0
    assert_same_table(run_onnx("m.onnx", table()), predicted(fit.with_threshold(0.2), table()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--output m.pmml", "End it in .sql or .onnx"),
        ("--output m.onnx --table new", "are for a query"),
        ("--output m.sql", "auto --methods lightgbm,glmnet"),
    ],
)
def test_the_command_refuses_before_it_writes(options, message, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained("y ~ a", "knn").save("m.cx")
    status, _, said = shell(*f"export m.cx {options}".split())
    assert status == 2 and message in said
    assert [each.name for each in tmp_path.iterdir()] == ["m.cx"]


def test_a_level_of_minus_zero_is_that_of_zero(tmp_path):
    rows = pd.DataFrame({"s": np.resize([-0.0, 1.0, 0.0, -1.0], 40), "y": np.arange(40.0) % 4})
    assert_exports(cx.train("y ~ factor(s)", rows, "lm", control="none"), rows, tmp_path)
