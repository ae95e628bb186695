"""What a newcomer waits for. Usage: python -m benchmarks.first_run [--whole | METHOD...]"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile

import circumflex
from benchmarks.workloads import print_heading, print_row, timed
from circumflex.methods.registry import BUILT_IN, get_method


def seconds(*arguments, **environment):
    command, env = [sys.executable, *arguments], os.environ | environment
    return timed(lambda: subprocess.run(command, check=True, capture_output=True, env=env))[0]


def training(name):
    """A short run, on data with categories where the method takes them, to reach every kernel."""
    method = get_method(name)
    data = ["dataset:iris", "--target", "Species"]
    if method.categories:
        data = ["dataset:wage", "--formula", "education ~ age + jobclass + maritl"]
    elif "many classes" not in method.tasks:
        outcome = "eruptions" if "regression" in method.tasks else "I(eruptions > 3)"
        data = ["dataset:faithful", "--formula", f"{outcome} ~ waiting"]
    return ["-m", "circumflex", "train", *data, "--method", name, "--number", "2"]


def compiling(names):
    print_heading("Method", "Seconds of compiling")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            first, second = (seconds(*training(name), NUMBA_CACHE_DIR=cache) for _ in range(2))
            if any(files for _, _, files in os.walk(cache)):
                print_row(name, f"{first - second:.1f}")


def whole_runs():
    """The command of `make demo`, and a default comparison."""
    sonar = ["dataset:sonar", "--target", "Class", "--resampling", "cv"]
    commands = {
        "make demo": ["train", *sonar, "--method", "ranger", "--holdout", "0.25"],
        "compare": ["compare", *sonar],
    }
    print_heading("Command", "First run", "Second run")
    for label, command in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            both = [seconds("-m", "circumflex", *command, NUMBA_CACHE_DIR=cache) for _ in range(2)]
        print_row(label, *(f"{each:.1f} s" for each in both))


def starting():
    command = [
        "-m",
        "circumflex",
        "train",
        "dataset:iris",
        "--target",
        "Species",
        "--method",
        "knn",
    ]
    seconds(*command)
    pairs = [
        (seconds(*command), seconds("-c", "import pandas, sklearn.ensemble")) for _ in range(7)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"\nknn on iris: {ours:.2f} s; the imports: {theirs:.2f} s; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    # As an install does.
    compileall.compile_dir(circumflex.__path__[0], quiet=1)
    if sys.argv[1:] == ["--whole"]:
        whole_runs()
    else:
        compiling(sys.argv[1:] or BUILT_IN)
        starting()
