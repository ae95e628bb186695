"""Time the workloads beside R caret and GridSearchCV, one after another, on one thread.

Usage: python -m benchmarks.peers [NAME...]. Set RSCRIPT if Rscript is not on the path.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.grid_search import time_grid_search
from benchmarks.workloads import (
    FOLDER,
    WORKLOADS,
    print_heading,
    print_row,
    time_ours,
)

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def find_r():
    """An Rscript that has caret, or None."""
    for name in (os.environ.get("RSCRIPT"), "Rscript", Path.home() / "r-oracle/bin/Rscript"):
        if name and (rscript := shutil.which(name)):
            probe = subprocess.run([rscript, "-e", "library(caret)"], capture_output=True)
            if not probe.returncode:
                return rscript
    return None


def time_caret(rscript, workload):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        cx.load_dataset(workload["data"]).to_csv(path, index=False)
        command = [rscript, FOLDER / "caret.R", json.dumps(workload), path]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ONE_THREAD)
    if done.returncode:
        print(f"caret failed on {workload['name']}: {done.stderr.strip()}", file=sys.stderr)
        return None
    return tuple(map(float, done.stdout.split()[-2:]))


def cell(timing):
    return "none" if timing is None else f"{timing[0]:.3g} s ({timing[1]:.4g})"


def main(names):
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"Unknown workload {', '.join(unknown)}. Choose from {', '.join(WORKLOADS)}.")
    rscript, over_caret = find_r(), []
    if rscript is None:
        print("No R with caret was found, so it is not timed. CONTRIBUTING.md says how to get it.")
    print("Seconds for the whole call, with the best score in brackets.\n")
    print_heading("Workload", "circumflex", "caret", "GridSearchCV", "Times the faster peer")
    for name in names or WORKLOADS:
        with threadpool_limits(1):
            ours, scikit = time_ours(WORKLOADS[name]), time_grid_search(WORKLOADS[name])
        caret = rscript and time_caret(rscript, WORKLOADS[name])
        peers = [timing[0] for timing in (caret, scikit) if timing]
        ratio = f"{min(peers) / ours[0]:.1f}" if peers else "none"
        print_row(name, cell(ours), cell(caret), cell(scikit), ratio)
        over_caret += [caret[0] / ours[0]] if caret else []
    if over_caret:
        print(f"\nGeometric mean against caret: {statistics.geometric_mean(over_caret):.1f} times")


if __name__ == "__main__":
    main(sys.argv[1:])
