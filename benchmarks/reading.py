"""How fast a file is read, and how much memory `circumflex predict` takes as its rows grow.

Usage: python -m benchmarks.reading [speed] [predict]

Times are CPU seconds, the least of three runs. It exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import circumflex as cx
from benchmarks.workloads import print_heading, print_row

SPEED_ROWS, PREDICT_ROWS = 300_000, 100_000
MOST_OVER_PANDAS, MOST_TIME_GROWTH, MOST_MEMORY_GROWTH = 3, 12, 1.3
# Started by a small process, since a child's peak memory begins at its parent's.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def orders(n_rows):
    """An identifier, a date, two labels, two counts and four measurements, with a few gaps."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"K{at:08}" for at in range(n_rows)],
            "day": np.datetime64("2020-01-01") + rng.integers(0, 1500, n_rows),
            "city": rng.choice(["Leeds", "Zürich", "Paris, TX", "Oslo"], n_rows),
            "plan": rng.choice(["basic", "plus"], n_rows),
            "age": rng.integers(18, 90, n_rows),
            "visits": rng.poisson(30, n_rows),
            "price": rng.uniform(1, 900, n_rows).round(2),
            "weight": rng.uniform(1, 90, n_rows).round(3),
            "score": np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(size=n_rows).round(5)),
            "y": rng.normal(size=n_rows),
        }
    )


def seconds(read, path):
    def once():
        start = time.process_time()
        read(path)
        return time.process_time() - start

    return min(once() for _ in range(3))


def speed(folder):
    table, path = orders(SPEED_ROWS), folder / "table.csv"
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(SPEED_ROWS, 10))).add_prefix("x")
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2000))).add_prefix("x")
    files = {
        "Mixed columns, a tenth of the rows": table[: SPEED_ROWS // 10],
        "Mixed columns": table,
        "Numbers with four decimals": numbers.round(4),
        "2,000 columns of such numbers": wide.round(4),
    }
    print_heading("File", "Rows", "read_table", "pandas.read_csv", "Ratio")
    ours, ratios = [], []
    for name, frame in files.items():
        frame.to_csv(path, index=False)
        ours.append(seconds(cx.read_table, path))
        ratios.append(ours[-1] / (theirs := seconds(pd.read_csv, path)))
        print_row(
            name, f"{len(frame):,}", f"{ours[-1]:.2f} s", f"{theirs:.2f} s", f"{ratios[-1]:.1f}"
        )
    print(f"\nTen times the rows take {ours[1] / ours[0]:.1f} times as long.")
    return max(ratios[1:3]) <= MOST_OVER_PANDAS and ours[1] / ours[0] <= MOST_TIME_GROWTH


def predict(folder):
    table, model = orders(10 * PREDICT_ROWS), folder / "model.cx"
    control = cx.TrainControl("cv", number=2)
    cx.train("y ~ city + plan + age + price + weight", table[:1000], "lm", control=control).save(
        model
    )
    print_heading("Input and output", f"{PREDICT_ROWS:,} rows", f"{len(table):,} rows", "Ratio")
    ratios = []
    for kind in ("csv", "parquet"):
        peaks, data = [], folder / f"new.{kind}"
        for rows in (table[:PREDICT_ROWS], table):
            getattr(rows, f"to_{kind}")(data, index=False)
            command = [sys.executable, "-c", "from circumflex.cli import main; main()", "predict"]
            command += [model, data, "--keep", "id", "--output", folder / f"out.{kind}"]
            done = subprocess.run(
                [sys.executable, "-c", PEAK, *map(os.fspath, command)],
                check=True,
                capture_output=True,
            )
            peaks.append(int(done.stdout) / 1024)
        ratios.append(peaks[1] / peaks[0])
        print_row(kind, *(f"{peak:,.0f} MB" for peak in peaks), f"{ratios[-1]:.2f}")
    return max(ratios) <= MOST_MEMORY_GROWTH


if __name__ == "__main__":
    parts, met = {part.__name__: part for part in (speed, predict)}, True
    with TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            met &= parts[name](Path(scratch))
            print()
    sys.exit(not met)
