"""The kept files of format 1, and what the release that wrote them answered.

They stand for what users have saved, so the folder is frozen: no file is added or replaced. Each is
a small model of `saved_models.TABLE`, named for its method, step or feature. `answers.json` is
`record(cx.load(file))`, run under that release.
"""

import json
from pathlib import Path

import pandas as pd

import circumflex as cx

KEPT = Path(__file__).parent / "format_1"
NEW = pd.read_csv(KEPT / "new_rows.csv")
NEW["when"] = pd.to_datetime(NEW["when"], utc=True).dt.tz_convert("Europe/Paris")


def record(fit):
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
        "predicted": lambda: fit.predict(NEW).tolist(),
        "probabilities": lambda: fit.predict_proba(NEW).to_numpy().tolist(),
        "interval": lambda: fit.predict_interval(NEW, 0.8).to_dict("list"),
        "t_interval": lambda: fit.predict_interval(NEW, kind="t").to_dict("list"),
        "n_held_out": lambda: len(fit.predictions),
        "last_fitted": lambda: fit.predict().tolist()[-1],
    }
    return {name: _answer(ask) for name, ask in questions.items()}


def _answer(ask):
    try:
        answer = ask()
    except cx.CircumflexError:
        return None
    return json.loads(json.dumps(answer, default=lambda value: value.item()))
