import copy
import json
from importlib.util import find_spec

import numpy as np
import pytest

import circumflex as cx
from circumflex.results.trained import record_of
from circumflex.storage import format_2, upgrade
from circumflex.storage.format_1 import stored
from circumflex.storage.model_file import FORMAT
from circumflex.storage.packing import MODULES
from tests.storage.kept import FORMAT_1, FORMAT_2, new_rows, record
from tests.storage.schema import SCHEMA, declared_modules, declared_schema

KEPT = [
    pytest.param(folder, name, answers, id=f"{folder.name}-{name}")
    for folder in (FORMAT_1, FORMAT_2)
    for name, answers in json.loads((folder / "answers.json").read_text()).items()
]


def test_the_schema_changes_only_on_purpose():
    assert declared_schema() == json.loads(SCHEMA.read_text()), (
        "A stored class has changed. If format 2 had it, add to storage/format_2.py. "
        "Then run: python -m tests.storage.schema"
    )
    assert declared_modules() == json.loads(MODULES.read_text()), "Run tests.storage.schema."


def assert_still_told(answer, recorded, where):
    """A later release may tell more than the first did, but nothing else."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_still_told(answer[name], value, f"{where}: {name}")
    elif np.asarray(recorded).dtype == float:
        np.testing.assert_allclose(answer, recorded, rtol=1e-9, atol=1e-9, err_msg=where)
    elif recorded is not None:
        assert answer == recorded, where


@pytest.mark.parametrize(("folder", "name", "recorded"), KEPT)
def test_an_old_file_gives_what_its_release_gave(folder, name, recorded, tmp_path):
    if "column-transformer" in name:
        pytest.importorskip("sklearn", "1.9", reason="It holds a transformer that 1.9 made.")
    fit, new = cx.load(folder / f"{name}.cx"), new_rows(folder)
    assert_still_told(record(fit, new), recorded, name)
    assert fit.method in str(fit)
    # Its importance takes new fits, which take the library. Its predictions do not.
    lacks_library = name.startswith("catboost") and not find_spec("catboost")
    if not lacks_library and not name.startswith(("slim", "own-method", "calibrated-on-new")):
        assert len(cx.var_imp(fit).importance)
    fit.save(tmp_path / "again", slim=name.startswith("slim"))
    assert_still_told(record(cx.load(tmp_path / "again"), new), recorded, f"{name}, saved again")


def test_an_upgrade_reaches_nested_objects_and_leaves_its_input_alone(monkeypatch):
    monkeypatch.setattr(format_2, "ADDED", {"step": {"option": 1, "learned_": None}})
    monkeypatch.setattr(
        format_2, "REWRITTEN", {"old": lambda f: stored("new", {"all": f["steps"]})}
    )
    old = stored("old", {"steps": {"tuple": [stored("step", {}), stored("step", {"mean_": 2})]}})
    before = copy.deepcopy(old)
    unfitted, fitted = {"option": 1}, {"option": 1, "learned_": None, "mean_": 2}
    steps = {"tuple": [stored("step", unfitted), stored("step", fitted)]}
    assert upgrade.upgrade(old, [], 2) == stored("new", {"all": steps})
    assert upgrade.upgrade(old, [], FORMAT) == old == before


def test_an_old_file_splits_text_as_it_did():
    fit = cx.load(FORMAT_2 / "text.cx")
    (name,) = [column.name for column in record_of(fit).schema.columns if column.kind == "text"]
    new = new_rows(FORMAT_2)
    # A combining mark ended a word then, and now belongs to it.
    marked = new.assign(**{name: new[name].str.replace(" ", "\u0332 ")})
    assert fit.predict(new).nunique() > 1 and fit.predict(marked).equals(fit.predict(new))
