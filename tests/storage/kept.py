"""The kept files of formats 1 and 2, and what the releases that wrote them answered.

They stand for what users have saved, so only a folder's own release writes to it, and no file is
replaced. Each is a small model of a made-up table, named for its method, step or feature. A
folder's `answers.json` is `record(cx.load(file), new_rows(folder))`, run under that release.
"""

import json
from pathlib import Path

import pandas as pd

import circumflex as cx

FORMAT_1, FORMAT_2 = (Path(__file__).parent / name for name in ("format_1", "format_2"))


def new_rows(folder):
    new = pd.read_csv(folder / "new_rows.csv")
    return new.assign(when=pd.to_datetime(new["when"], utc=True).dt.tz_convert("Europe/Paris"))


def record(fit, new):
    """Everything that a loaded model tells its user, as plain values. None stands for a refusal."""
    questions = {
        "method": lambda: fit.method,
        "metric": lambda: fit.metric,
        "best_tune": lambda: fit.best_tune,
        "positive": lambda: fit.positive,
        "threshold": lambda: fit.threshold,
        "performance": lambda: fit.performance,
        "baseline": lambda: fit.baseline,
        "corrected": fit.corrected_performance,
        "results": lambda: fit.results.to_dict("list"),
        "predicted": lambda: fit.predict(new).tolist(),
        "probabilities": lambda: fit.predict_proba(new).to_numpy().tolist(),
        "survival": lambda: fit.predict_survival(new).to_numpy().tolist(),
        "quantiles": lambda: fit.predict_quantiles(new).to_numpy().tolist(),
        "interval": lambda: fit.predict_interval(new, 0.8).to_dict("list"),
        "t_interval": lambda: fit.predict_interval(new, kind="t").to_dict("list"),
        "n_held_out": lambda: len(fit.predictions),
        "last_fitted": lambda: fit.predict().tolist()[-1],
        "predictors": lambda: fit.predictors,
        "baselines": lambda: fit.baselines.to_dict("index"),
        "leaderboard": lambda: fit.leaderboard["weight"].to_dict(),
    }
    return {name: _answer(ask) for name, ask in questions.items()}


def _answer(ask):
    try:
        answer = ask()
    except cx.CircumflexError:
        return None
    return json.loads(json.dumps(answer, default=lambda value: value.item()))
