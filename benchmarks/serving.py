"""`circumflex serve`: the time for one row, rows a second, and many clients at once.

Usage: python -m benchmarks.serving [--seconds 60] [--clients 16]

The clients run on the same machine as the server. `predict` is timed on a row as a dict, which is
its quickest form, and the service from before the request is encoded until its answer is decoded.
"""

import argparse
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

import circumflex as cx
from benchmarks.workloads import print_heading, print_row, timed

N_CALLS, BATCH, N_READINGS = 2000, 5000, 6


@contextmanager
def serving(path):
    """The server's process, and a function that connects to it."""
    command = [sys.executable, "-m", "circumflex", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
            yield psutil.Process(process.pid), lambda: closing(HTTPConnection("127.0.0.1", port))
        finally:
            process.send_signal(signal.SIGINT)


def post(connection, rows):
    connection.request("POST", "/predict", json.dumps({"rows": rows}).encode())
    answer = connection.getresponse()
    contents = json.loads(answer.read())
    if answer.status != 200:
        raise HTTPException(contents["error"])
    return contents["predictions"]


def latencies(fit, connection, rows):
    """Milliseconds, taken in turns so that both meet the same noise."""
    seconds = [
        (timed(lambda r=row: fit.predict(r))[0], timed(lambda r=row: post(connection, [r]))[0])
        for row in islice(cycle(rows), N_CALLS)
    ]
    return 1000 * np.percentile(seconds, [50, 99], axis=0).T


def client(connect, rows, expected, until):
    """How many requests it made, and how many of them failed or were answered wrongly."""
    n_requests = n_errors = 0
    with connect() as connection:
        for row, chance in cycle(zip(rows, expected, strict=True)):
            if time.monotonic() > until:
                break
            n_requests += 1
            try:
                n_errors += abs(post(connection, [row])[0]["probability_yes"] - chance) > 1e-6
            except (HTTPException, OSError):
                n_errors += 1
                connection.close()
    return n_requests, n_errors


def under_load(server, connect, rows, expected, seconds, n_clients):
    until, memory = time.monotonic() + seconds, []
    with ThreadPoolExecutor(n_clients) as pool:
        clients = [
            pool.submit(client, connect, rows[at:], expected[at:], until) for at in range(n_clients)
        ]
        for _ in range(N_READINGS):
            time.sleep(seconds / N_READINGS)
            memory.append(f"{server.memory_info().rss / 1e6:.1f}")
    n_requests, n_errors = np.sum([each.result() for each in clients], axis=0)
    print(f"\n{n_clients} clients for {seconds:g} s: {n_requests:,} requests, {n_errors:,} errors.")
    print(f"The server's MB, every {seconds / N_READINGS:g} s: {', '.join(memory)}")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=16)
    given = parser.parse_args()
    warnings.simplefilter("ignore", cx.CircumflexWarning)
    churn = cx.load_dataset("churn")
    rows = json.loads(churn.drop(columns="churn").to_json(orient="records"))
    quick = {"control": cx.TrainControl("cv", number=3), "progress": False}
    fits = {
        "glm": cx.train("churn ~ .", churn, "glm", **quick),
        "lightgbm": cx.train("churn ~ .", churn, "lightgbm", tune_length=1, **quick),
        "auto": cx.auto("churn ~ .", churn, n_candidates=8, **quick),
    }
    times = (f"{who}, {what} ms" for who in ("predict", "Service") for what in ("median", "99%"))
    print_heading("Model", *times, "Rows a second")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.cx")
        for name, fit in fits.items():
            fit.save(path)
            with serving(path) as (_, connect), connect() as connection:
                cells = [f"{ms:.2f}" for ms in latencies(cx.load(path), connection, rows).flat]
                batch = np.median([timed(lambda: post(connection, rows[:BATCH]))[0] for _ in "123"])
            print_row(name, *cells, f"{BATCH / batch:,.0f}")
        with serving(path) as (server, connect):
            expected = fit.predict_proba(churn)["yes"].tolist()
            under_load(server, connect, rows, expected, given.seconds, given.clients)


if __name__ == "__main__":
    main()
