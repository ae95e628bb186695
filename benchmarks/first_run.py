"""What a newcomer waits for.

Usage: python -m benchmarks.first_run [METHOD...], for each method's compiling, or
python -m benchmarks.first_run --whole [FOLDER], for whole runs, by turns with another checkout.
The app's line needs the extra `test`.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import circumflex
from benchmarks.releases import importing_from
from benchmarks.workloads import FOLDER, print_heading, print_row, timed
from circumflex.methods.registry import BUILT_IN, get_method

N_TURNS, AUTO_SECONDS = 3, 10


def seconds(*arguments, **environment):
    words, env = [sys.executable, *arguments], os.environ | environment
    return timed(lambda: subprocess.run(words, check=True, capture_output=True, env=env))[0]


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


def command_line(*arguments):
    return lambda environment: seconds("-m", "circumflex", *arguments, **environment)


def in_the_app(environment):
    """From the click on Train until the model is ready."""
    from tests.app.test_private import client_of
    from tests.support import running_app

    table = circumflex.load_dataset("churn").to_csv(index=False)
    with running_app("--no-browser", **environment) as app, client_of(app) as client:
        seen = {"table": client.post("upload/table", content=table).json()["state"]["table"]}
        client.post("do/propose", params=seen, json={"target": "churn"})
        client.post("do/set_budget", json={"time_limit": AUTO_SECONDS})
        started = time.perf_counter()
        client.post("do/train", params=seen, json={})
        while (status := client.get("view/state").json()["run"]["status"]) == "running":
            time.sleep(0.05)
        assert status == "finished", status
        return time.perf_counter() - started


def first_and_second(run, checkout):
    with tempfile.TemporaryDirectory() as cache:
        return [run(importing_from(checkout) | {"NUMBA_CACHE_DIR": cache}) for _ in range(2)]


def whole_runs(checkouts):
    """Medians of each run's seconds with no kernel compiled, and then with all."""
    sonar = ["dataset:sonar", "--target", "Class", "--resampling", "cv"]
    churn = ["dataset:churn", "--target", "churn", "--time-limit", str(AUTO_SECONDS)]
    runs = {
        "make demo": command_line("train", *sonar, "--method", "ranger", "--holdout", "0.25"),
        "compare": command_line("compare", *sonar),
        "auto": command_line("auto", *churn),
        "The app": in_the_app,
    }
    print_heading("Run", "Checkout", "First", "Second", "The wait")
    for label, run in runs.items():
        able = [
            c for c in checkouts if run is not in_the_app or Path(c, "src/circumflex/app").exists()
        ]
        turns = [[first_and_second(run, checkout) for checkout in able] for _ in range(N_TURNS)]
        for checkout, (first, second) in zip(able, np.median(turns, axis=0), strict=True):
            print_row(
                label, checkout, *(f"{each:.1f} s" for each in (first, second, first - second))
            )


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
    if sys.argv[1:2] == ["--whole"]:
        for other in sys.argv[2:]:
            compileall.compile_dir(Path(other, "src"), quiet=1)
        whole_runs([os.path.relpath(FOLDER.parent), *sys.argv[2:]])
    else:
        compiling(sys.argv[1:] or BUILT_IN)
        starting()
