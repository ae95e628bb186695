"""What bounds each workload: its time inside kernels, and the pace of the one that takes most.

Usage: python -m benchmarks.limits [NAME...]
"""

import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np
from numba.extending import is_jitted
from threadpoolctl import threadpool_limits

import circumflex as cx
from benchmarks.workloads import WORKLOADS, print_heading, print_row, timed, train


def products(arguments, result):
    full, starts, _, _, chosen, *_ = arguments
    lengths = np.diff(starts)[chosen].astype(float)
    return lengths @ (full.shape[1] + (lengths + 1) / 2)


#: What a kernel's work is counted in, and how much of it a call does.
WORK = {
    "_step": ("rows looked at by a step", lambda given, n_steps: len(given[1]) * n_steps),
    "boost": ("rows times trees", lambda given, _: given[4].size * 2),
    "grow_trees": ("rows times trees", lambda given, _: given[8].size),
    "cut_by_mean": ("cells of a depth", lambda given, _: given[0].rows.size * len(given[0].keys)),
    "partition_keys": ("cells of a depth", lambda given, _: len(given[0]) * len(given[4])),
    "_add_other_products": ("products", products),
    "_sweep": ("pairs of rows", lambda given, _: given[0].shape[1] * (given[7] - given[6])),
}


def measure(workload):
    """The seconds of a call, and each kernel's seconds and work in it."""
    table, seconds, work = cx.load_dataset(workload["data"]), Counter(), Counter()
    train(workload, table)
    whole = np.median([timed(lambda: train(workload, table))[0] for _ in range(3)])

    def watched(name, kernel):
        def call(*arguments):
            spent, result = timed(lambda: kernel(*arguments))
            seconds[name] += spent
            work[name] += WORK[name][1](arguments, result) if name in WORK else 0
            return result

        return call

    with ExitStack() as patches:
        for module in [each for name, each in sys.modules.items() if name.startswith("circumflex")]:
            for name, value in list(vars(module).items()):
                if is_jitted(value):
                    patches.enter_context(mock.patch.object(module, name, watched(name, value)))
        train(workload, table)
    return whole, seconds, work


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_heading("Workload", "The call", "In kernels", "The chief one", "Its pace, a second")
    for name in sys.argv[1:] or WORKLOADS:
        with threadpool_limits(1):
            whole, seconds, work = measure(WORKLOADS[name])
        chief = pace = ""
        for kernel, spent in seconds.most_common(1):
            chief = f"{spent:.3f} s"
            if kernel in WORK:
                pace = f"{work[kernel] / spent / 1e6:,.0f} million {WORK[kernel][0]}"
        print_row(name, f"{whole:.3f} s", f"{seconds.total():.3f} s", chief, pace)
