"""A driver's sentence has the shape that the table was made with, and noise gets none."""

import re

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from circumflex.analysis.shapes import clear_extremes, shape_of
from tests.support import cv

X = np.arange(21.0)
SHAPES = {
    "line": (X, [("rise", 0, 20)]),
    "step": (9.0 * (X >= 8), [("flat", 0, 7), ("jump", 7, 8), ("flat", 8, 20)]),
    "cliff": (-9.0 * (X >= 8), [("flat", 0, 7), ("drop", 7, 8), ("flat", 8, 20)]),
    "ceiling": (np.minimum(X, 9), [("rise", 0, 9), ("flat", 9, 20)]),
    "valley": (abs(X - 12), [("fall", 0, 12), ("rise", 12, 20)]),
    "wave": (
        np.interp(X, [0, 6, 13, 20], [0, 9, 0, 9]),
        [("rise", 0, 6), ("fall", 6, 13), ("rise", 13, 20)],
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_found_where_it_stands_out_from_the_noise(name):
    y, expected = SHAPES[name]
    found = shape_of(X, y, np.full(21, 50.0), n_tried=10)
    assert [(each.kind, each.start, each.end) for each in found] == expected
    assert shape_of(X, y, np.full(21, 0.005), n_tried=10) == []


def test_means_of_noise_seldom_have_a_shape_or_a_highest_level():
    curves, ones = np.random.default_rng(0).normal(size=(400, 12)), np.ones(12)
    # At the stated 1%, more than 10 of 400 would come up about once in 400 runs.
    assert sum(bool(shape_of(X[:12], y, ones, 1)) for y in curves) <= 10
    assert sum(bool(clear_extremes(y, ones, 1)) for y in curves) <= 10


def table_of(effect, n_rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"calls": rng.integers(0, 10, n_rows), "noise": rng.normal(size=n_rows)})
    table["town"] = rng.choice(list("abcdef"), n_rows)
    return table.assign(cost=effect(table["calls"]) + rng.normal(size=n_rows))


def forest(table):
    return cx.train(
        table, "cost", "rf", tune_grid={"mtry": [7]}, params={"n_trees": 20}, control=cv()
    )


@pytest.mark.parametrize(
    ("effect", "sentence"),
    [
        (
            lambda x: 5 + 3 * (x >= 4),
            r"flat near [45]\.\d+ up to 3, jumps to [78]\.\d+ \(at 4\), and then levels off",
        ),
        (
            lambda x: abs(x - 5),
            r"falls from \S+ \(at 0\) to \S+ \(at 5\), and then rises to \S+ \(at 9\)",
        ),
        (
            lambda x: np.minimum(x, 4),
            r"rises from \S+ \(at 0\) to \S+ \(at 4\), and then levels off",
        ),
        (lambda x: -0.3 * x, "The higher it is, the lower cost"),
    ],
)
def test_a_forests_sentence_has_the_true_shape_and_none_for_noise(screen, effect, sentence):
    text = screen(forest(table_of(effect)).report().html)["drivers"]
    assert re.search(sentence, text) and "noise." not in text and "town." not in text


def test_a_model_of_noise_names_no_driver(screen):
    text = screen(forest(table_of(lambda x: 0)).report().html)["drivers"]
    assert "No column is named" in text and "calls" not in text


def test_twin_columns_whose_coefficients_cancel_are_not_drivers(screen):
    table = table_of(lambda x: x)
    table["twin"] = table["noise"] + np.random.default_rng(1).normal(0, 1e-4, 600)
    text = screen(cx.train(table, "cost", "lm", control=cv()).report().html)["drivers"]
    assert "calls. The higher it is" in text and "twin" not in text and "noise" not in text
