"""Whether `auto`'s models predict alike from Python, onnxruntime, the service and a database.

Usage: python -m benchmarks.exporting FOLDER [--seconds 10] [--only NAME ...]

FOLDER is as for `benchmarks.quality`. Of 1,000 test rows, 3% of the cells are made missing, and 3%
of the labels unseen. The databases get a blend of `lightgbm` and `glmnet`. PostgreSQL is left out
unless CIRCUMFLEX_POSTGRES_SOCKET names a server. It exits with 1 if any number differs by 1e-6.
"""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.quality import compile_kernels, split
from benchmarks.serving import post, serving
from benchmarks.workloads import print_heading, print_row, timed
from tests.export.engines import DIALECTS, cells_of, exported, predicted

N_ROWS, SHARE, TOLERANCE = 1000, 0.03, 1e-6


def damaged(rows):
    rng, rows = np.random.default_rng(0), rows[:N_ROWS].reset_index(drop=True)
    for name, values in rows.items():
        if any(isinstance(cell, str) for cell in values):
            values = values.mask(rng.random(len(rows)) < SHARE, "never seen")
        rows[name] = values.mask(rng.random(len(rows)) < SHARE)
    return rows


def served(fit, rows, folder):
    fit.save(folder / "model.cx")
    records = [dict(zip(rows, cells, strict=True)) for cells in cells_of(rows)]
    with serving(folder / "model.cx") as (_, connect), connect() as connection:
        return pd.DataFrame(post(connection, json.loads(json.dumps(records, default=str))))


def difference(found, expected):
    """The largest. It is infinite if a class differs, or if only one of the two is missing."""
    numeric = list(expected.select_dtypes(float))
    others = [cells_of(each.drop(columns=numeric)) for each in (found, expected)]
    own, other = (each[numeric].to_numpy(float) for each in (found, expected))
    if others[0] != others[1] or (np.isnan(own) != np.isnan(other)).any():
        return np.inf
    return np.nanmax(np.abs(own - other))


def compare(folder, table, seconds, scratch):
    """The cells of the table's line, and its largest difference."""
    x, y, new, _ = split(folder, table)
    new, keywords = damaged(new), {"time_limit": seconds, "n_jobs": 1, "progress": False}
    whole = cx.auto(x=x, y=y, methods="wordless", **keywords)
    small = cx.auto(x=x, y=y, methods=["wordless", "lightgbm", "glmnet"], **keywords)
    runs = [
        (whole, lambda: exported("onnx", whole, new, scratch)),
        (whole, lambda: served(whole, new, scratch)),
        *((small, lambda own=each: exported(own, small, new, scratch)) for each in DIALECTS),
    ]
    cells, differences = [whole.predict(new).isna().sum()], []
    for fit, run in runs:
        taken, found = timed(run)
        differences.append(difference(found, predicted(fit, new)))
        cells.append(f"{differences[-1]:.0e} in {taken:.1f} s")
    return cells, max(differences)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    tables = json.loads((given.folder / "tables.json").read_text())
    compile_kernels()
    print_heading("Table", "Rows not predicted", "onnxruntime", "service", *DIALECTS)
    largest = 0.0
    for table in (each for each in tables if each["name"] in (given.only or [each["name"]])):
        with tempfile.TemporaryDirectory() as scratch:
            cells, own = compare(given.folder, table, given.seconds, Path(scratch))
        print_row(table["name"], *cells)
        largest = max(largest, own)
    sys.exit(int(largest > TOLERANCE))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
