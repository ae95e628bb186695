"""A report holds no single row's values, unless it is asked to."""

import base64
import html
import re

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from tests.support import cv

SECRETS = ("Zebediah", "O'Quill", "xylophonist", "Newcomer", "98,765", "98765", "4321")


def table(seed):
    rng, n = np.random.default_rng(seed), 240
    words = ["good", "bad", "late", "quick", "fine", "cheap", "dear", "box"]
    rows = pd.DataFrame(
        {
            "size": rng.normal(50, 10, n),
            "town": rng.choice(["north", "south"], n).astype(object),
            "note": [" ".join(rng.choice(words, 6)) for _ in range(n)],
        }
    )
    rows["y"] = rows["size"] + 20 * (rows["town"] == "north") + rng.normal(size=n)
    rows["time"], rows["dead"] = rng.exponential(5000 / rows["y"]).round(), rng.random(n) < 0.7
    rows.loc[:2, "town"] = ["Zebediah", "Zebediah", "Newcomer" if seed else "O'Quill"]
    rows.loc[3:4, "note"] += " xylophonist"
    rows.loc[5, ["size", "time"]] = 98765, 4321
    return rows


OLD, NEW = table(0), table(1)


def contents(path):
    """The page's text with that of its pictures, and the most marks in any one of them."""
    page = path.read_text()
    pictures = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)', page)]
    words = [word for svg in pictures for word in re.findall(r">([^<]+)</text>", svg)]
    text = html.unescape(" ".join([re.sub(r'base64,[^"]+', "", page), *words]))
    return text, max(svg.count("<use") for svg in pictures)


@pytest.mark.parametrize(
    ("formula", "method", "steps", "by", "slim"),
    [
        ("y ~ ns(size, 3) + town + note", "lm", ["tfidf", "center"], None, False),
        ("y ~ size + town + note", "lm", ["tfidf"], "town", True),
        ("y ~ size + town", "rpart", None, "size", False),
        ("Surv(time, dead) ~ size + town", "coxph", ["nzv"], "town", False),
    ],
)
@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
def test_a_report_holds_no_rows_values(formula, method, steps, by, slim, tmp_path):
    fit = cx.train(formula, OLD, method, preprocess=steps, control=cv())
    fit.save(tmp_path / "model", slim=slim)
    cx.load(tmp_path / "model").report(tmp_path / "page.html", *([NEW] if by else []), by=by)
    text, most_marks = contents(tmp_path / "page.html")
    assert [secret for secret in SECRETS if secret in text] == []
    assert "south" in text and 0 < most_marks < 100


def test_the_rows_can_be_asked_for(tmp_path, shell):
    OLD.to_csv(data := str(tmp_path / "old.csv"), index=False)
    options = "--formula", "y ~ size + town", "--method", "lm", "--resampling", "cv", "--show-rows"
    shell("train", data, *options, "--report", str(tmp_path / "page.html"))
    text, most_marks = contents(tmp_path / "page.html")
    assert "Zebediah" in text and "98,765" in text and most_marks >= len(OLD)


def test_a_report_on_few_rows_names_no_value_and_no_group(tmp_path):
    old = OLD[6:46].assign(patient=[f"Patient{at // 4}" for at in range(40)], size=np.arange(40.0))
    # Without the first patient, the classes are separated, and a note says so.
    old["y"] = (old["size"] > 20) | (old["size"] == 1)
    fit = cx.train("y ~ size", old, "glm", groups="patient", control="LOOCV")
    fit.report(tmp_path / "page.html", old[:10].assign(size=[*[17.125] * 4, *range(1, 40, 7)]))
    text = contents(tmp_path / "page.html")[0]
    assert "Patient0" in str(fit) and "Patient0" not in text and "17.125" not in text
