import numpy as np
import pytest

from circumflex import CircumflexError
from circumflex.core.method import cross
from circumflex.core.model import FitOptions
from circumflex.methods.registry import get_method
from tests.support import dataset, reference, round_trip

NAMES = ["knn", "svmLinear", "svmRadial", "svmPoly", "nnet"]


def as_set(grid):
    return {frozenset((name, f"{value:.6g}") for name, value in row.items()) for row in grid}


def default_grid(name, length, data=None):
    return get_method(name).default_grid(data or dataset("sonar", "Class"), length, {})


@pytest.mark.parametrize("name", ["knn", "nnet"])
@pytest.mark.parametrize("length", [3, 5])
def test_default_grids_are_carets(name, length):
    expected = reference()["default_grids"]["by_tune_length"][str(length)][name]
    assert as_set(default_grid(name, length)) == as_set(expected)


def test_default_svm_grids_are_carets():
    costs = [0.25, 0.5, 1, 2]
    assert default_grid("svmLinear", 4) == [{"C": 1}]
    poly = cross(degree=[1, 2, 3], scale=[0.001, 0.01, 0.1, 1], C=costs)
    assert as_set(default_grid("svmPoly", 4)) == as_set(poly)
    # caret's sigma is random, and averages 0.01226.
    assert default_grid("svmRadial", 4) == cross(sigma=[pytest.approx(0.01226, rel=0.03)], C=costs)


@pytest.mark.parametrize(
    ("n_rows", "ks"), [(2, [1]), (8, [1, 3]), (14, [3, 5, 7]), (18, [5, 7, 9])]
)
def test_default_k_fits_half_of_a_tiny_table(n_rows, ks):
    tiny = dataset("mtcars", "mpg").take(np.arange(n_rows))
    assert default_grid("knn", 3, tiny) == cross(k=ks)


def test_more_neighbours_than_rows_is_refused():
    with pytest.raises(CircumflexError, match="k = 33 is more than"):
        get_method("knn").check(dataset("mtcars", "mpg"), {"k": 33})


@pytest.mark.parametrize("table", [("sonar", "Class"), ("glass", "Type"), ("mtcars", "mpg")])
@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("knn", cross(k=[8, 1, 2])),
        ("svmLinear", cross(C=[1.0, 0.1])),
        ("svmRadial", cross(C=[4.0, 0.5])),
        ("svmPoly", cross(C=[4.0, 0.5], degree=[2], scale=[0.1])),
    ],
)
def test_shared_fits_on_threads_equal_separate_stored_ones(name, grid, table):
    method, data = get_method(name), dataset(*table)
    train = data.take(np.random.default_rng(0).integers(0, len(data), len(data)))
    grid = [method.complete(params) for params in grid]
    shared = method.predict_group(train, data, grid, FitOptions(seed=3, threads=2))
    for position, params in enumerate(grid):
        alone = round_trip(method.fit(train, params, FitOptions(seed=3))).predict_dataset(data)
        np.testing.assert_array_equal(shared[position].values, alone.values)
        np.testing.assert_array_equal(shared[position].probabilities, alone.probabilities)
