"""The data sets that ship with the package."""

from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import pandas as pd

from circumflex.core.errors import match_name


@dataclass(frozen=True)
class _Entry:
    outcome: str
    description: str
    credit: str
    categories: dict[str, Any] = field(default_factory=dict)


def _ordered(levels: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(levels.split(","), ordered=True)


_ISLR = (
    "James, Witten, Hastie and Tibshirani, An Introduction to Statistical Learning; R's ISLR (GPL)"
)
_CATALOGUE = {
    "alzheimer": _Entry(
        "Class",
        "Spinal-fluid markers of people with and without cognitive impairment",
        "Craig-Schapiro and others 2011; R's modeldata (MIT)",
    ),
    "boston": _Entry(
        "medv",
        "House values in Boston's census tracts. The column 'black' encodes race",
        "Harrison and Rubinfeld 1978; R's MASS (GPL)",
    ),
    "churn": _Entry(
        "churn",
        "Artificial telephone customers, and whether they left",
        "MLC++; R's modeldata (MIT)",
    ),
    "concrete": _Entry(
        "compressive_strength",
        "Concrete mixtures, their age and their strength",
        "Yeh 1998; UCI; R's modeldata (MIT)",
    ),
    "diamonds": _Entry(
        "price",
        "Size, quality and price of diamonds",
        "R's ggplot2 (MIT)",
        {
            "cut": _ordered("Fair,Good,Very Good,Premium,Ideal"),
            "color": _ordered("D,E,F,G,H,I,J"),
            "clarity": _ordered("I1,SI2,SI1,VS2,VS1,VVS2,VVS1,IF"),
        },
    ),
    "faithful": _Entry(
        "eruptions",
        "Minutes that the Old Faithful geyser erupted, and waited",
        "Azzalini and Bowman 1990; Härdle 1991; R's datasets",
    ),
    "gbsg": _Entry(
        "Surv(rfstime, status)",
        "Days to recurrence or death after node-positive breast cancer",
        "German Breast Cancer Study Group; Royston and Altman 2013; R's survival (LGPL)",
    ),
    "glass": _Entry(
        "Type",
        "Chemistry of six types of glass",
        "B. German; UCI; R's mlbench (GPL)",
        {"Type": "category"},
    ),
    "iris": _Entry(
        "Species",
        "Petals and sepals of three species of iris",
        "Anderson 1935; Fisher 1936; R's datasets",
    ),
    "mtcars": _Entry(
        "mpg",
        "Design and fuel use of cars from 1973 and 1974",
        "Motor Trend 1974; Henderson and Velleman 1981; R's datasets",
    ),
    "oj": _Entry("Purchase", "Which of two brands of orange juice a customer bought", _ISLR),
    "ozone": _Entry(
        "ozone",
        "New York's daily air quality in 1973",
        "Chambers, Cleveland, Kleiner and Tukey 1983; R's lattice (GPL)",
    ),
    "regions": _Entry(
        "Y",
        "Two uniform inputs and three regions, with a Bayes error of 0.25",
        "Simulated",
    ),
    "sonar": _Entry(
        "Class",
        "Sonar echoes from metal cylinders (M) and rocks (R)",
        "Gorman and Sejnowski 1988; UCI; R's mlbench (GPL)",
    ),
    "spam": _Entry(
        "type",
        "Word and character frequencies of e-mails, and which were spam",
        "Hopkins, Reeber, Forman and Suermondt; UCI; R's kernlab (GPL)",
    ),
    "wage": _Entry("wage", "Wages of men in the Mid-Atlantic United States", _ISLR),
}


def load_dataset(name: str) -> pd.DataFrame:
    """A fresh copy of a bundled data set. `list_datasets` describes them.

    >>> import circumflex as cx
    >>> cx.load_dataset("iris").shape
    (150, 5)
    """
    name = match_name("data set", name, _CATALOGUE)
    with (files("circumflex.tables") / "data" / f"{name}.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    return table.astype(_CATALOGUE[name].categories)


def list_datasets() -> pd.DataFrame:
    """The bundled data sets, with the usual outcome, a description and the credit for each.

    >>> import circumflex as cx
    >>> cx.list_datasets().loc["sonar", "outcome"]
    'Class'
    """
    return pd.DataFrame(
        [(name, each.outcome, each.description, each.credit) for name, each in _CATALOGUE.items()],
        columns=["name", "outcome", "description", "credit"],
    ).set_index("name")
