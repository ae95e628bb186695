"""From a spreadsheet to a shortlist, a query and a service"""

import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import pandas as pd

import circumflex as cx

# %% 1. Read the workbook
# This stands in for your own: last year's customers, and this year's, of whom nobody yet knows
# who will leave.
scratch = TemporaryDirectory()
folder = Path(scratch.name)
columns = ["international_plan", "voice_mail_plan", "total_day_minutes", "total_eve_minutes"]
columns += ["total_intl_calls", "number_customer_service_calls", "churn"]
every = cx.load_dataset("churn")[columns].rename(columns={columns[-2]: "service_calls"})
every.insert(0, "customer", [f"C{number:04}" for number in range(len(every))])
every["bill"] = (every["total_day_minutes"] * 0.17 + every["total_eve_minutes"] * 0.085).round(2)
cx.write_table(every[:4000], folder / "last_year.xlsx")
known = cx.read_table(folder / "last_year.xlsx")
current = every[4000:].drop(columns="churn").reset_index(drop=True)

# %% 2. Train, and put a price on each mistake
# Only boosting and a linear model are tried, so that the query stays small. A needless call costs
# 10, and a customer who is lost without one costs 60.
fit = cx.auto("churn ~ . - customer", known, methods=["lightgbm", "glmnet"], n_candidates=3)
fit = fit.with_threshold(costs=(10, 60))
print(fit)
fit.save(folder / "churn.cx")

# %% 3. A shortlist, for the people who make the calls
# It ranks by the bill that is at risk. The workbook has a frozen header and number formats.
calls = fit.shortlist(current, top=25, value="bill", reasons=2)
cx.write_table(calls, folder / "calls.xlsx")
shown = ["customer", "probability_yes", "value_at_risk", "reason_1"]
print(calls[shown].head(5).round(2).to_string(index=False))

# %% 4. A query, for the warehouse
# The database needs no Python. This one is SQLite, and DuckDB and PostgreSQL work alike.
database = sqlite3.connect(":memory:")
current.to_sql("customers", database, index=False)
database.execute(f"CREATE VIEW scores AS {fit.to_sql('customers', 'sqlite', keep='customer')}")
scores = pd.read_sql("SELECT * FROM scores ORDER BY customer", database)
database.close()
print(scores.head(3).round(4))

# %% 5. A service, for the call centre's screen
# In a terminal, this is `circumflex serve churn.cx`. The answer names each row's problems: the
# second row has a plan that training never saw.
command = [sys.executable, "-m", "circumflex", "serve", folder / "churn.cx", "--port", "0"]
rows = current.head(2).to_dict("records")
rows[1]["international_plan"] = "trial"
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
    try:
        address = service.stdout.readline().split(" at ")[-1].split()[0]
        request = Request(f"{address}/predict", json.dumps({"rows": rows}).encode())
        with urlopen(request) as response:
            answer = json.load(response)
    finally:
        service.terminate()
print(pd.DataFrame(answer["predictions"]).round(4))
print(answer["problems"])
scratch.cleanup()
