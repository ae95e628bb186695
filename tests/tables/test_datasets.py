import re
import tomllib

import pytest

import circumflex as cx
from circumflex.formula.formula import read_formula
from tests.support import ROOT


@pytest.mark.parametrize("name", cx.list_datasets().index)
def test_each_data_set_has_its_outcome_a_description_and_a_credit(name):
    entry = cx.list_datasets().loc[name]
    assert read_formula(f"{entry['outcome']} ~ .", list(cx.load_dataset(name))).outcome
    assert entry["description"] and entry["credit"]


def test_categories_keep_their_order():
    cut = cx.load_dataset("diamonds")["cut"]
    assert cut.cat.ordered
    assert list(cut.cat.categories) == ["Fair", "Good", "Very Good", "Premium", "Ideal"]
    assert cx.load_dataset("glass")["Type"].dtype == "category"


def test_the_notice_and_the_metadata_have_each_data_sets_licence(shell):
    licences = cx.list_datasets()["licence"].to_dict()
    shipped = (ROOT / "src/circumflex/tables/data").iterdir()
    assert {path.name.partition(".")[0] for path in shipped} == set(licences)
    notice = (ROOT / "NOTICE.md").read_text(encoding="utf-8")
    assert dict(re.findall(r"(?m)^\| `(\w+)` \|.*\| (.*) \|$", notice)) == licences
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {each.strip("()") for each in project["license"].split(" AND ")}
    assert declared == {"MIT", *licences.values()} and "NOTICE.md" in project["license-files"]
    assert shell("datasets")[1].count("Licence:") == len(licences)
