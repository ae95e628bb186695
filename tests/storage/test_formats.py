import copy
import json

import numpy as np
import pytest

import circumflex as cx
from circumflex.storage import upgrade
from circumflex.storage.upgrade import stored
from tests.storage.kept import KEPT, record
from tests.storage.schema import SCHEMA, declared_schema

RECORDED = json.loads((KEPT / "answers.json").read_text())


def test_the_schema_changes_only_on_purpose():
    assert declared_schema() == json.loads(SCHEMA.read_text()), (
        "A stored class has changed. If format 1 had it, add to storage/upgrade.py. "
        "Then run: python -m tests.storage.schema"
    )


def assert_still_told(answer, recorded, where):
    """A later release may tell more than the first did, but nothing else."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_still_told(answer[name], value, f"{where}: {name}")
    elif np.asarray(recorded).dtype == float:
        np.testing.assert_allclose(answer, recorded, rtol=1e-9, atol=1e-9, err_msg=where)
    elif recorded is not None:
        assert answer == recorded, where


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_of_format_1_gives_what_its_release_gave(name, tmp_path):
    if "column-transformer" in name:
        pytest.importorskip("sklearn", "1.9", reason="It holds a transformer that 1.9 made.")
    fit = cx.load(KEPT / f"{name}.cx")
    assert_still_told(record(fit), RECORDED[name], name)
    assert fit.method in str(fit)
    if not name.startswith(("slim", "own-method")):
        assert len(cx.var_imp(fit).importance)
    fit.save(tmp_path / "again", slim=name.startswith("slim"))
    assert_still_told(record(cx.load(tmp_path / "again")), RECORDED[name], f"{name}, saved again")


def test_an_upgrade_reaches_nested_objects_and_leaves_its_input_alone(monkeypatch):
    monkeypatch.setattr(upgrade, "ADDED", {"step": {"option": 1, "learned_": None}})
    monkeypatch.setattr(upgrade, "REWRITTEN", {"old": lambda f: stored("new", {"all": f["steps"]})})
    old = stored("old", {"steps": {"tuple": [stored("step", {}), stored("step", {"mean_": 2})]}})
    before = copy.deepcopy(old)
    unfitted, fitted = {"option": 1}, {"option": 1, "learned_": None, "mean_": 2}
    steps = {"tuple": [stored("step", unfitted), stored("step", fitted)]}
    assert upgrade.upgrade(old, 1) == stored("new", {"all": steps})
    assert upgrade.upgrade(old, upgrade.FORMAT) == old == before
