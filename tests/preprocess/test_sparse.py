"""Sparse matrices, from the Dataset to the method."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from circumflex.core.dataset import Column, Dataset
from circumflex.core.state import round_trip
from circumflex.outcomes.numbers import Numbers


def test_a_sparse_dataset_does_what_a_dense_one_does():
    x = sparse.random(9, 4, density=0.4, random_state=0)
    dense = Dataset(x.toarray(), tuple(map(Column, "abcd")), outcome=Numbers())
    thin = round_trip(dense.with_x(x))
    rows, columns = np.array([3, 3, 0, 8]), [2, 0]
    assert thin.is_sparse
    assert_array_equal(thin.take(rows).select(columns).dense().x, dense.x[rows][:, columns])
    assert_array_equal(thin.cells(columns), dense.cells(columns))
