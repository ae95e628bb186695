import numpy as np
import pytest
import sklearn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.fixes import parse_version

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
    # Ours divides the covariance by the rows less the classes, as R's does. From 1.9, scikit-learn
    # divides by the rows.
    divisor = 24 if parse_version(sklearn.__version__) >= parse_version("1.9") else 21
    expected = np.diff(theirs.decision_function(new)) * 21 / divisor
    np.testing.assert_allclose(found, expected, rtol=1e-6)
