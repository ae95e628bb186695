"""What `auto` and `compare` make of free text, and of categories with many worded levels."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.methods.registry import get_method
from circumflex.preprocess.text_plan import TextPlan
from circumflex.tables.encoding import encode
from tests.export.engines import ONNX, assert_exports
from tests.support import cv

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

RANKS = {"Trainee": -20, "Junior": -10, "Senior": 10, "Chief": 30}
TRADES = {"Clerk": 30, "Driver": 35, "Nurse": 45, "Teacher": 50, "Analyst": 60, "Lawyer": 80}
UNSEEN = {"Chief Lawyer": 110, "Trainee Clerk": 10, "senior analist": 70}


def staff(n_rows, seed):
    rng = np.random.default_rng(seed)
    rank, trade = rng.choice(list(RANKS), n_rows), rng.choice(list(TRADES), n_rows)
    words = rng.choice(["works", "well", "with", "others", "often", "late"], (n_rows, 7))
    table = pd.DataFrame(
        {"title": np.char.add(np.char.add(rank, " "), trade), "age": rng.normal(size=n_rows)}
    )
    table["pay"] = [RANKS[r] + TRADES[t] for r, t in zip(rank, trade, strict=True)] + table["age"]
    table["remark"] = [" ".join(each) for each in words]
    table.loc[:2, "title"] += [" (Zanzibar)", " (Quito)", " (Quito)"]
    return table[~table["title"].isin(UNSEEN)].reset_index(drop=True)


TABLE, NEW = staff(300, 0), staff(300, 1)
ASKED = pd.DataFrame({"title": list(UNSEEN), "age": 0.0, "remark": "works well"})


@pytest.fixture(scope="module")
def fit():
    return cx.auto("pay ~ .", TABLE, n_candidates=2, control=cv(3), n_jobs=1)


@pytest.fixture(scope="module")
def file(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("words") / "model.cx")
    return path


def assert_reads_titles(fit):
    """A ridge gives a part of each effect to the whole titles, which a new one does not share."""
    mean = TABLE["pay"].mean()
    shares = (fit.predict(ASKED) - mean) / (np.array([*UNSEEN.values()]) - mean)
    assert shares.between(0.5, 1).all()


def test_an_unseen_title_is_predicted_from_its_words(fit, file):
    assert fit.leaderboard.index[0] == "word ridge"
    loaded = cx.load(file)
    assert loaded.predict(ASKED).equals(fit.predict(ASKED))
    for model in (fit, loaded.refit(NEW, tune=False, n_jobs=1)):
        assert_reads_titles(model)
    other = cx.auto("pay ~ .", TABLE, methods="wordless,glmnet", n_candidates=1, control=cv(3))
    assert other.predict(ASKED).nunique() == 1
    assert_reads_titles(cx.stack([fit, other]))


def test_the_file_holds_no_rare_label_word_or_run(file):
    with zipfile.ZipFile(file) as archive:
        text = b"".join(map(archive.read, ("model.json", "record.json"))).decode().lower()
    assert "senior nurse" in text and "[nurs]" in text
    assert not re.search(r"zanz|quito|\[ \(q", text)


def test_saving_tells_of_a_rare_pair_or_run(tmp_path):
    table = pd.DataFrame(
        {"t": ["aa bb"] * 9 + ["bb aa"] * 2 + ["aa bb!"] * 2, "y": np.arange(0.5, 13)}
    )
    for option in ("pairs", "characters"):
        steps = cx.Preprocess({"tfidf": "t"}, **{option: True})
        fit = cx.train("y ~ t", table, "sparseRidge", preprocess=steps, control="none")
        with pytest.warns(cx.CircumflexWarning, match="words of 't' that fewer than 5"):
            fit.save(tmp_path / "model.cx")


def test_a_worded_category_is_still_one_column_to_the_user(fit, file, tmp_path):
    loaded = cx.load(file)
    parts = loaded.explain(ASKED).contributions
    assert parts["title"][0] > 30 > -30 > parts["title"][1]
    assert cx.var_imp(loaded, NEW).importance.idxmax() == "title"
    curve = cx.effect(fit, "title").curve.set_index("value")["prediction"]
    assert curve["Senior Lawyer"] - curve["Junior Driver"] == pytest.approx(65, abs=10)
    assert not cx.drift(loaded, NEW)["drifted"].any()
    moved = NEW.assign(title=NEW["title"].mask(NEW.index % 3 == 0, "Astronaut"))
    assert cx.drift(loaded, moved).query("drifted").index.tolist() == ["title"]
    assert "trained the model" in " ".join(loaded.evaluate(TABLE).cautions)
    fit.report(tmp_path / "report.html")
    assert "zanzibar" not in (tmp_path / "report.html").read_text().lower()


def test_the_advice_of_a_refused_export_gives_a_blend_that_exports(fit, file, shell, tmp_path):
    with pytest.raises(cx.CircumflexError, match=r"auto\(methods=\['wordless'\]\)"):
        fit.to_onnx(tmp_path / "model.onnx")
    status, _, errors = shell("export", file, "--output", tmp_path / "model.sql")
    assert status and "auto --methods wordless" in " ".join(errors.split())
    TABLE.to_csv(rows := tmp_path / "rows.csv", index=False)
    options = "--methods", "wordless", "--candidates", 1, "--save", tmp_path / "plain.cx"
    _, printed, _ = shell("auto", rows, "--target", "pay", *options)
    assert "leaves out free text: 'remark'" in printed
    plain, new = cx.load(tmp_path / "plain.cx"), NEW[:40].drop(columns="remark")
    assert plain.performance["R2"] > 0.8
    assert_exports(plain, new, tmp_path, [*ONNX, "sqlite"])
    with pytest.raises(cx.CircumflexError, match="no predictor but the free text"):
        cx.auto("pay ~ remark", TABLE, methods=["wordless"])


def test_named_methods_keep_a_worded_category_unless_one_asks_for_words():
    keywords = {"n_candidates": 1, "control": cv(2)}
    assert "CASE" in cx.auto("pay ~ title", TABLE, methods=["glmnet"], **keywords).to_sql("t")
    assert_reads_titles(cx.auto("pay ~ title", TABLE, methods=["sparseRidge"], **keywords))
    own = {"own": {"method": "sparseRidge", "preprocess": {"tfidf": "title"}}}
    two = cx.auto("pay ~ title", TABLE, methods=own, **keywords).predict(ASKED)[:2]
    assert two[0] - two[1] > 60


def test_compare_adds_the_sparse_model_and_gives_trees_components():
    result = cx.compare("pay ~ title + age", TABLE, control=cv(2), tune_length=1, n_jobs=1)
    assert_reads_titles(result.fits["sparseRidge"])
    assert "components of the weights" in " ".join(str(result.fits["ranger"]).split())
    assert (
        "sparseRidge" not in cx.compare("pay ~ age", TABLE[:40], control=cv(2), tune_length=1).fits
    )


def test_less_time_reads_less_of_each_text():
    data, method = (
        encode(pd.DataFrame({"remark": TABLE["remark"] * 200})),
        get_method("sparseRidge"),
    )
    steps = [TextPlan.of(data, limit).step(method, ("remark",), True) for limit in (None, 5, 1)]
    assert [step.characters for step in steps] == [True, False, False]
    assert [step.max_length for step in steps[:2]] == [None, None]
    assert 0.8e6 < steps[2].max_length * len(TABLE) <= 1e6
