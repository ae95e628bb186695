import pytest

from circumflex.core.method import Range
from circumflex.methods.registry import get_method
from tests.support import cv, made_up, train_on

TABLE = made_up(90)
NAMES = (
    "knn svmLinear svmRadial svmPoly nnet pls earth fda rpart ctree rf ranger naive_bayes loess "
    "locpoly ksmooth bagEarth"
)
QUICK = {"n_trees": 5, "n_bags": 2}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES.split())
def test_a_random_search_draws_several_candidates_within_the_ranges(name, monkeypatch):
    method, asked = get_method(name), []
    declared = type(method).ranges

    def noting(*arguments):
        asked.append(declared(*arguments))
        return asked[-1]

    monkeypatch.setattr(type(method), "ranges", noting)
    params = {each.name: QUICK[each.name] for each in method.parameters if each.name in QUICK}
    keywords = {"params": params, "control": cv(2, search="random"), "tune_length": 4}
    results = train_on(TABLE, name, method.tasks[0], **keywords).results
    assert asked[0] and len(results) > 1
    for parameter, axis in asked[0].items():
        drawn = results[parameter]
        inside = drawn.between(axis.low, axis.high) if isinstance(axis, Range) else drawn.isin(axis)
        assert inside.all()
