"""Time the workloads by turns with another checkout, such as that of the last release.

Usage: python -m benchmarks.releases FOLDER [NAME...]. It runs under this Python, on one thread.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import ONE_THREAD
from benchmarks.workloads import FOLDER, WORKLOADS, print_heading, print_row

LEAST_SECONDS = 6

TIMER = """
import sys, warnings
import circumflex as cx
from benchmarks.workloads import WORKLOADS, timed, train
warnings.simplefilter("ignore")
for name in map(str.strip, sys.stdin):
    table = cx.load_dataset(WORKLOADS[name]["data"])
    print(timed(lambda: train(WORKLOADS[name], table))[0], flush=True)
"""


def importing_from(checkout):
    """The environment in which `circumflex` is that of a checkout."""
    path = os.pathsep.join(map(str, [Path(checkout, "src").resolve(), FOLDER.parent]))
    return os.environ | {"PYTHONPATH": path}


def timer(checkout):
    command, pipe = [sys.executable, "-P", "-c", TIMER], subprocess.PIPE
    environment = importing_from(checkout) | ONE_THREAD
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def seconds(process, name):
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(other, names):
    print_heading("Workload", "This checkout", "The other", "Times as fast")
    with timer(FOLDER.parent) as ours, timer(other) as theirs:
        for name in names or WORKLOADS:
            # The first turn compiles.
            turns = []
            while len(turns) < 4 or sum(map(sum, turns[1:])) < LEAST_SECONDS:
                turns.append((seconds(ours, name), seconds(theirs, name)))
            new, old = map(statistics.median, zip(*turns[1:], strict=True))
            print_row(name, f"{new:.3g} s", f"{old:.3g} s", f"{old / new:.2f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
