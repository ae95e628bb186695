"""How long the app takes to show a table of 100,000 rows, beside `read_table` on the same file.

The app is timed in Chromium, from the choice of the file until its rows are on the page, and then
until its columns' charts are too. Each figure is the median of five turns.
It needs the extra `test`.
Usage: python -m benchmarks.app
"""

import shutil
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import circumflex as cx
from benchmarks.workloads import print_heading, print_row, timed
from tests.support import running_app

N_ROWS, N_TURNS = 100_000, 5
WATCHING = """name => {
  const until = async (holds) => {
    while (!holds()) await new Promise(requestAnimationFrame);
    return performance.now();
  };
  const chosen = new Promise((go) => addEventListener("change", go, { capture: true, once: true }));
  window.seconds = chosen.then(async (event) => {
    const rows = await until(() => document.querySelector("h1").textContent === name);
    const charts = await until(() => document.querySelector(".cards"));
    return [rows, charts].map((time) => (time - event.timeStamp) / 1000);
  });
}"""


def tables():
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(N_ROWS, 20)).round(4)).add_prefix("x")
    mixed = cx.load_dataset("churn").sample(N_ROWS, replace=True, random_state=0, ignore_index=True)
    mixed["customer"] = [f"K{at:06}" for at in range(N_ROWS)]
    mixed["joined"] = pd.Timestamp("2015") + pd.to_timedelta(rng.integers(3000, size=N_ROWS), "D")
    return {"20 numbers": numbers, "22 mixed, with a name and a date": mixed}


def preview(page, path):
    """The page's own clock, since the driver that stands in for a user takes time too."""
    page.evaluate(WATCHING, path.name)
    page.get_by_label("Choose a file").set_input_files(path)
    return page.evaluate("window.seconds")


def measure(page, path):
    seconds = []
    for turn in range(N_TURNS):
        path = path.rename(path.with_stem(f"turn {turn}"))
        seconds.append([timed(partial(cx.read_table, path))[0], *preview(page, path)])
    return np.median(seconds, axis=0)


def main(address, folder):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        print_heading("Columns", "File", "read_table", "The rows appear", "Ratio", "And the charts")
        for name, table in tables().items():
            for kind in ("csv", "xlsx", "parquet"):
                cx.write_table(table, path := folder / f"table.{kind}")
                reading, rows, charts = measure(page, path)
                times = f"{reading:.2f} s", f"{rows:.2f} s", f"{rows / reading:.1f}"
                print_row(name, kind, *times, f"{charts:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with running_app("--no-browser") as app, TemporaryDirectory() as kept:
        main(app.address, Path(kept))
