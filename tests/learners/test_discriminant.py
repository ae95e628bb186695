import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from circumflex.learners.discriminant import LinearDiscriminant


@pytest.mark.filterwarnings("ignore:There are too few rows")
@pytest.mark.parametrize("apart", [1, 1e-3, 0])
def test_lda_on_a_wide_table_gives_what_a_singular_value_decomposition_gives(apart):
    rng = np.random.default_rng(0)
    x, y, new = rng.normal(size=(24, 200)), np.arange(24) % 3, rng.normal(size=(10, 200))
    x[3] = x[0] + apart * x[3]
    ours, theirs = LinearDiscriminant().fit(x, y), LinearDiscriminantAnalysis().fit(x, y)
    scores = np.column_stack([np.ones(10), new]) @ ours.table_.T
    found = np.diff(scores - np.log(ours.priors_))
    # Its covariance divides by the rows, and ours, as R's does, by the rows less the classes.
    expected = np.diff(theirs.decision_function(new)) * 21 / 24
    np.testing.assert_allclose(found, expected, rtol=1e-6)
