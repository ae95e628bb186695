"""Columns that are looked at many at a time are read as they would be one by one."""

import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from circumflex.tables.files import columns
from circumflex.tables.reading import ReadOptions, open_table

USUAL = ["0", "7", "-12", "1.5", "1.50", "-0.25", "12.345", "1234.567", "1e-05", "2.5E+10", ""]
ODD = ["NA", "-99", "007", "1E2", "1,5", "1,234", "9" * 17, "1e+999", "3%", "none", "01.5", "x"]


def outcome(text, options):
    table = open_table(io.BytesIO(text.encode()), options)
    return table.frame, table.notes, table.troubles


@pytest.mark.parametrize("seed", range(24))
def test_many_columns_are_read_as_each_is_alone(seed):
    rng = np.random.default_rng(seed)
    spellings = [rng.choice(USUAL + ODD * (at % 3 == 0), rng.integers(1, 5)) for at in range(14)]
    cells = {f"name{at}": rng.choice(each, 9) for at, each in enumerate(spellings)}
    text = pd.DataFrame(cells).to_csv(sep=";\t"[seed % 2], index=False)
    given = [{}, {"missing": "-99"}, {"decimal": "."}, {"decimal": ","}][seed // 2 % 4]
    options = ReadOptions(header_line=1, **given)
    frame, *remarks = outcome(text, options)
    with mock.patch.object(columns, "clear_numbers", return_value=[]):
        expected, *expected_remarks = outcome(text, options)
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)
    assert remarks == expected_remarks
