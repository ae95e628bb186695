"""One thread against two. Usage: python -m benchmarks.cores [NAME...]"""

import sys
from functools import partial

import numpy as np

import circumflex as cx
from benchmarks.workloads import WORKLOADS, print_heading, print_row, timed, train

LEAST_SECONDS = 10


def medians(workload):
    """The two take turns, so that a busy moment slows both."""
    call = partial(train, workload, cx.load_dataset(workload["data"]))
    call()
    pairs = []
    while len(pairs) < 3 or np.sum(pairs) < LEAST_SECONDS:
        pairs.append([timed(partial(call, n_jobs))[0] for n_jobs in (1, 2)])
    return np.median(pairs, axis=0)


if __name__ == "__main__":
    print_heading("Workload", "One core", "Two cores", "Gain")
    for name in sys.argv[1:] or WORKLOADS:
        one, two = medians(WORKLOADS[name])
        print_row(name, f"{one:.3g} s", f"{two:.3g} s", f"{one / two:.2f}")
