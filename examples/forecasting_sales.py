"""Forecasting a spreadsheet of sales, from the command line"""

import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib import pyplot

import circumflex as cx

# %% 1. The workbook
# This made-up one stands in for your own: a row for each store and month. Sales peak in December,
# and fall as the price rises. The newest store opened two years ago. We keep the last half year
# aside, as if it were still to come.
rng = np.random.default_rng(0)
stores = {"Airport": 900, "Harbour": 400, "Market": 1500, "Old Town": 650, "Station": 1100}
months = pd.date_range("2019-01-01", "2024-12-01", freq="MS")
every = pd.DataFrame({"store": list(stores)}).merge(pd.Series(months, name="month"), how="cross")
every["price"] = rng.choice([8.0, 10.0], len(every), p=[0.25, 0.75])
trend = pd.Series(rng.normal(0.003, 0.015, len(every))).groupby(every["store"]).cumsum()
season = 0.15 * np.cos(every["month"].dt.month / 12 * 2 * np.pi)
changes = trend + season - 0.1 * (every["price"] - 10) + rng.normal(0, 0.04, len(every))
every["sales"] = (every["store"].map(stores) * np.exp(changes)).round()
every = every[(every["store"] != "Harbour") | (every["month"] >= "2022-07-01")]
known, coming = every[every["month"] < "2024-07-01"], every[every["month"] >= "2024-07-01"]

scratch = TemporaryDirectory()
folder = Path(scratch.name)
cx.write_table(known.reset_index(drop=True), folder / "sales.xlsx")
cx.write_table(coming.drop(columns="sales").reset_index(drop=True), folder / "plan.xlsx")
cx.write_table(coming.reset_index(drop=True), folder / "later.xlsx")


def circumflex(arguments):
    """Run a command, as you would in a terminal."""
    command = [sys.executable, "-m", "circumflex", *shlex.split(arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    print(done.stdout + done.stderr)


# %% 2. Train
# `--forecast 6` asks for six months ahead. The season comes from the dates. Each model is scored as
# it will be used: from a past origin, knowing nothing later but the prices. Leave out
# `--candidates` to give it a minute.
circumflex(
    "auto sales.xlsx --target sales --time month --series store --forecast 6 --candidates 5"
    " --save sales.cx --report sales.html"
)

# %% 3. Forecast
# The price is a predictor, so the forecast needs the planned ones. A model with no such column
# needs no second file.
circumflex("forecast sales.cx plan.xlsx --output forecast.xlsx --plot forecast.png")
forecast = cx.read_table(folder / "forecast.xlsx")
print(forecast.head(6).round(dict.fromkeys(["predicted", "lower", "upper"], 0)))
picture = pyplot.figure(figsize=(10.4, 5.6)).add_axes((0, 0, 1, 1))
picture.imshow(pyplot.imread(folder / "forecast.png"))
picture.set_axis_off()

# %% 4. Half a year later
# Score what came true, beside the seasonal naive forecast. To forecast the next half year with the
# same model, give the new rows as `--history later.xlsx`.
circumflex("evaluate sales.cx later.xlsx")
scratch.cleanup()
