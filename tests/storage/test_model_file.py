import hashlib
import io
import json
import pickle
import re
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import circumflex as cx
from circumflex import CircumflexError
from tests.storage.kept import FORMAT_1
from tests.storage.saved_models import MAKERS, NEW, TABLE, answers, train
from tests.support import ROOT

IN_A_NEW_PROCESS = """
import json, pathlib, sys
import circumflex as cx
fits = {path.stem: cx.load(path) for path in pathlib.Path(sys.argv[1]).iterdir()}
from tests.storage.saved_models import answers
print(json.dumps({k: [answers(fit), str(fit), str(fit.final_model)] for k, fit in fits.items()}))
"""


def test_every_method_and_step_predicts_the_same_in_a_new_process(tmp_path):
    expected = {}
    for name, make in MAKERS.items():
        fit = make()
        for suffix in ("", " slim"):
            fit.save(tmp_path / f"{name}{suffix}.cx", slim=bool(suffix))
            expected[name + suffix] = [answers(fit), str(fit), str(fit.final_model)]
        assert answers(pickle.loads(pickle.dumps(fit))) == answers(fit)
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert not done.returncode, done.stderr
    assert json.loads(done.stdout) == expected


LOADING = """
import sys
import circumflex as cx
fit = cx.load(sys.argv[1])
fit.predict({"a": [1.0], "b": [2.0], "colour": ["red"]})
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("outcome", "method"), [("amount", "lm"), ("event", "glm"), ("amount", "glmnet")]
)
def test_a_linear_model_loads_and_predicts_without_the_rest(outcome, method, tmp_path):
    fit = train(f"{outcome} ~ a + b + colour", method, preprocess=["medianImpute", "scale"])
    fit.save(tmp_path / "model")
    command = [sys.executable, "-c", LOADING, tmp_path / "model"]
    imported = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    libraries = {"numba", "matplotlib", "lightgbm", "sklearn", "scipy.stats", "formulaic"}
    assert "circumflex.pipeline.predictor" in imported and not imported & libraries
    assert not imported & {"circumflex.engine", "circumflex.results.record"}


def test_the_file_is_json_and_plain_arrays(tmp_path):
    MAKERS["gbm-regression"]().save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert json.loads(archive.read("manifest.json"))["format"] == 3
        for name in set(archive.namelist()) - {"manifest.json", "model.json", "record.json"}:
            assert np.load(io.BytesIO(archive.read(name)), allow_pickle=False).dtype.kind in "biuf"


def test_a_slim_file_holds_no_training_rows(tmp_path):
    secret = TABLE.assign(a=TABLE["a"] + 0.123456789)
    fit = train("amount ~ a", "lm", secret.set_axis([f"patient {i}" for i in secret.index]))
    held = {}
    for slim in (False, True):
        fit.save(tmp_path / "model", slim=slim)
        with zipfile.ZipFile(tmp_path / "model") as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        held[slim] = [secret["a"][5].tobytes() in content, b"patient 5" in content]
    assert held == {False: [True, True], True: [False, False]}
    loaded = cx.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_interval(NEW), fit.predict_interval(NEW))
    with pytest.raises(CircumflexError, match="slim=False"):
        loaded.predict()


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=48, tz="Europe/Paris", name="when")._with_freq(None),
        pd.MultiIndex.from_product([list("abcd"), range(12)], names=["site", None]),
        pd.Index(np.arange(48)[::-1] * 1.5),
    ],
)
def test_row_labels_are_kept(index, tmp_path):
    train("amount ~ a", "lm", TABLE.set_axis(index)).save(tmp_path / "model", slim=False)
    pd.testing.assert_index_equal(cx.load(tmp_path / "model").predict().index, index)


def test_a_custom_metric_saves_its_scores_and_not_its_function(tmp_path):
    bias = cx.Metric("Bias", lambda r: abs((r.predicted - r.observed).mean()), maximize=False)
    fit = train("amount ~ a", "knn", metric=bias, tune_length=3)
    fit.save(tmp_path / "model")
    joblib.dump(fit, tmp_path / "pickle")
    for loaded in (cx.load(tmp_path / "model"), joblib.load(tmp_path / "pickle")):
        assert str(loaded) == str(fit)
        assert "Bias" not in loaded.evaluate(TABLE)


def test_a_users_estimator_needs_trust_only_outside_the_list(tmp_path):
    listed = train("amount ~ a + b", Ridge(), preprocess=StandardScaler())
    listed.save(tmp_path / "model")
    assert answers(cx.load(tmp_path / "model")) == answers(listed)
    forest = train("amount ~ a + b", RandomForestRegressor(3))
    forest.save(tmp_path / "model")
    with pytest.raises(CircumflexError, match=r"'sklearn.tree._tree.Tree'.*trusted="):
        cx.load(tmp_path / "model")
    assert answers(cx.load(tmp_path / "model", trusted=["sklearn.tree._tree.Tree"])) == answers(
        forest
    )


def test_a_users_own_method_predicts_without_its_code(tmp_path):
    class Own(cx.Method):
        name = "own"

        def build(self, params, task):
            return Ridge()

    (fit := train("amount ~ a", Own())).save(tmp_path / "model")
    assert answers(cx.load(tmp_path / "model")) == answers(fit)


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("the old one")
    with pytest.raises(CircumflexError, match="lambda"):
        train("amount ~ a", "lm", preprocess=FunctionTransformer(lambda x: x)).save(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(CircumflexError, match="No space left"):
        train("amount ~ a", "lm").save(path)
    assert path.read_text() == "the old one" and list(tmp_path.iterdir()) == [path]


def rewritten(name, path, edit, resign=True, folder=FORMAT_1):
    """A kept file after `edit` has changed its parts; by default, with digests to match."""
    with zipfile.ZipFile(folder / f"{name}.cx") as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    edit(parts)
    manifest = json.loads(parts.pop("manifest.json"))
    if resign:
        manifest["sha256"] = {k: hashlib.sha256(v).hexdigest() for k, v in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for part, content in (parts | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(part, content)
    return path


def replacing(part, old, new):
    def edit(parts):
        assert old in parts[part]
        parts[part] = parts[part].replace(old, new)

    return edit


def test_a_truncated_edited_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(CircumflexError, match="No such file"):
        cx.load(path)
    path.write_bytes((FORMAT_1 / "lm-regression.cx").read_bytes()[:-30])
    with pytest.raises(CircumflexError, match="damaged"):
        cx.load(path)
    with pytest.raises(CircumflexError, match="changed after it was saved"):
        cx.load(rewritten("lm-regression", path, replacing("model.json", b"red", b"rod"), False))
    with pytest.raises(CircumflexError, match=r"format 4.*Upgrade"):
        cx.load(rewritten("lm-regression", path, replacing("manifest.json", b't": 1', b't": 4')))


def test_an_edited_record_is_refused_at_once_and_a_forged_one_when_it_is_read(tmp_path):
    train("amount ~ a", "lm").save(tmp_path / "lm.cx")
    edit, path = replacing("record.json", b'"n_fits"', b'"n_hits"'), tmp_path / "model"
    with pytest.raises(CircumflexError, match="changed after it was saved"):
        cx.load(rewritten("lm", path, edit, False, tmp_path))
    forged = cx.load(rewritten("lm", path, edit, True, tmp_path))
    assert len(forged.predict(NEW)) == len(NEW)
    with pytest.raises(CircumflexError, match="has no field 'n_hits'"):
        str(forged)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"kind":"log"', b'"kind":"eval"'), (b'"object":"chain"', b'"object":"os.system"')],
)
def test_a_file_cannot_name_code_to_run(old, new, tmp_path):
    with pytest.raises(CircumflexError):
        cx.load(rewritten("terms", tmp_path / "model", replacing("model.json", old, new)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"blended":false', b'"muddled":false', "'column' has no field 'muddled'"),
        (b',"blended":false', b"", "'column' lacks the field 'mixed'"),
        (b'"blended":false', b'"blended":"no"', "'column' needs bool in 'mixed', not str"),
        (b'"kind":"number"', b'"kind":"colour"', "'column' needs 'number' | "),
        (b'"n_features_in_":1,', b"", "'svm_classifier' lacks the field 'n_features_in_'"),
    ],
)
def test_a_field_that_is_unknown_missing_or_of_another_type_is_refused(old, new, cause, tmp_path):
    with pytest.raises(CircumflexError, match=re.escape(cause)):
        cx.load(rewritten("threshold", tmp_path / "model", replacing("model.json", old, new)))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda state: state.update(remark="mine"), "has no field 'remark'"),
        (lambda state: state.pop("points_"), "lacks the field 'points_'"),
        (lambda state: state.update(copies_=np.ones(3)), "needs Ints in 'copies_'"),
    ],
)
def test_a_model_that_could_not_be_opened_is_not_saved(edit, cause, tmp_path):
    fit = train("amount ~ a", "knn")
    edit(vars(fit.final_model))
    with pytest.raises(CircumflexError, match=cause):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["rpart-many", "ranger-many", "knn-many", "gbm-regression", "svmRadial-many", "nnet-many",
     "earth-regression", "step-knnImpute", "step-bagImpute", "terms"],
)  # fmt: skip
def test_a_forged_file_gives_a_model_or_a_refusal_and_never_a_crash(name, tmp_path):
    rng = np.random.default_rng(0)

    def forge(parts):
        part = rng.choice([part for part in parts if part.endswith("npy")] + ["model.json"] * 9)
        if part == "model.json":
            content = bytearray(parts[part])
            digits = [at for at, byte in enumerate(content) if chr(byte).isdigit()]
            content[rng.choice(digits)] = ord(str(rng.integers(1, 10)))
            parts[part] = bytes(content)
            return
        array, buffer = np.load(io.BytesIO(parts[part])), io.BytesIO()
        if array.size and rng.random() < 0.7:
            array.flat[rng.integers(array.size)] = np.array(rng.choice([-1, 0, 99, 2**30])).astype(
                array.dtype
            )
        else:
            array = array[:-1]
        np.save(buffer, array)
        parts[part] = buffer.getvalue()

    refused, new = 0, NEW.assign(a=NEW["a"].mask(NEW.index == 0))
    for _ in range(120):
        try:
            fit = cx.load(rewritten(name, tmp_path / "model", forge))
            assert len(fit.predict(new)) == len(new) and len(fit.results)
        except CircumflexError:
            refused += 1
    assert 10 < refused < 120
