import pytest

import circumflex as cx
from circumflex.formula.formula import read_formula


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
