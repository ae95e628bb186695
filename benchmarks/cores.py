"""One thread against two. Usage: python -m benchmarks.cores [NAME...]"""

import sys

from benchmarks.workloads import WORKLOADS, print_heading, print_row, time_ours

if __name__ == "__main__":
    print_heading("Workload", "One core", "Two cores", "Gain")
    for name in sys.argv[1:] or WORKLOADS:
        one, two = (time_ours(WORKLOADS[name], n_jobs)[0] for n_jobs in (1, 2))
        print_row(name, f"{one:.3g} s", f"{two:.3g} s", f"{one / two:.2f}")
