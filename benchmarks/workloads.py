"""The workloads of workloads.json, as calls of circumflex."""

import json
import time
from pathlib import Path

import circumflex as cx

FOLDER = Path(__file__).parent
WORKLOADS = {each["name"]: each for each in json.loads((FOLDER / "workloads.json").read_text())}


def train(workload, table, n_jobs=1):
    grid = None
    if "k_from_to_by" in workload:
        first, last, step = workload["k_from_to_by"]
        grid = {"k": range(first, last + 1, step)}
    return cx.train(
        workload["formula"],
        table,
        workload["method"],
        preprocess=workload.get("preprocess"),
        control=cx.TrainControl(workload["resampling"], number=workload["number"]),
        tune_length=workload.get("tune_length"),
        tune_grid=grid,
        n_jobs=n_jobs,
        progress=False,
    )


def timed(call):
    """The seconds that `call` takes, and its result."""
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def time_ours(workload):
    """The median of three whole calls, after one that compiles, and the best score."""
    table = cx.load_dataset(workload["data"])
    runs = [timed(lambda: train(workload, table)) for _ in range(4)]
    fit = runs[-1][1]
    return sorted(seconds for seconds, _ in runs[1:])[1], fit.performance[fit.metric]


def print_row(*cells):
    """A line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*names):
    print_row(*names)
    print_row(*["---"] + ["---:"] * (len(names) - 1))
