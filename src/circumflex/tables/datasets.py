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
    #: That of the package that it was exported from, as an SPDX expression.
    licence: str
    categories: dict[str, Any] = field(default_factory=dict)


def _ordered(levels: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(levels.split(","), ordered=True)


_GPL_2, _GPL_2_OR_3 = "GPL-2.0-only", "GPL-2.0-only OR GPL-3.0-only"
_CATALOGUE = {
    "alzheimer": _Entry(
        "Class",
        "Spinal-fluid markers of people with and without cognitive impairment",
        "Craig-Schapiro and others 2011; R's modeldata",
        "MIT",
    ),
    "boston": _Entry(
        "medv",
        "House values in Boston's census tracts. The column 'black' encodes race",
        "Harrison and Rubinfeld 1978; R's MASS",
        _GPL_2_OR_3,
    ),
    "churn": _Entry(
        "churn",
        "Artificial telephone customers, and whether they left",
        "MLC++; R's modeldata",
        "MIT",
    ),
    "concrete": _Entry(
        "compressive_strength",
        "Concrete mixtures, their age and their strength",
        "Yeh 1998; UCI; R's modeldata",
        "MIT",
    ),
    "diamonds": _Entry(
        "price",
        "Size, quality and price of diamonds",
        "R's ggplot2",
        "MIT",
        {
            "cut": _ordered("Fair,Good,Very Good,Premium,Ideal"),
            "color": _ordered("D,E,F,G,H,I,J"),
            "clarity": _ordered("I1,SI2,SI1,VS2,VS1,VVS2,VVS1,IF"),
        },
    ),
    "faithful": _Entry(
        "eruptions",
        "Minutes that the Old Faithful geyser erupted, and waited",
        "Härdle 1991; Azzalini and Bowman 1990; R's datasets",
        _GPL_2_OR_3,
    ),
    "gbsg": _Entry(
        "Surv(rfstime, status)",
        "Days to recurrence or death after node-positive breast cancer",
        "German Breast Cancer Study Group; Royston and Altman 2013; R's survival",
        "LGPL-2.0-or-later",
    ),
    "glass": _Entry(
        "Type",
        "Chemistry of six types of glass",
        "B. German; UCI; R's mlbench",
        _GPL_2,
        {"Type": "category"},
    ),
    "iris": _Entry(
        "Species",
        "Petals and sepals of three species of iris",
        "Anderson 1935; Fisher 1936; R's datasets",
        _GPL_2_OR_3,
    ),
    "mtcars": _Entry(
        "mpg",
        "Design and fuel use of cars from 1973 and 1974",
        "Motor Trend 1974; Henderson and Velleman 1981; R's datasets",
        _GPL_2_OR_3,
    ),
    "oj": _Entry(
        "Purchase",
        "Which of two brands of orange juice a customer bought",
        "Stine, Foster and Waterman 1998; R's ISLR",
        _GPL_2,
    ),
    "ozone": _Entry(
        "ozone",
        "New York's daily air quality in 1973",
        "Bruntz, Cleveland, Kleiner and Warner 1974; R's lattice",
        "GPL-2.0-or-later",
    ),
    "regions": _Entry(
        "Y",
        "Two uniform inputs and three regions, with a Bayes error of 0.25",
        "Simulated",
        "MIT",
    ),
    "sonar": _Entry(
        "Class",
        "Sonar echoes from metal cylinders (M) and rocks (R)",
        "Gorman and Sejnowski 1988; UCI; R's mlbench",
        _GPL_2,
    ),
    "spam": _Entry(
        "type",
        "Word and character frequencies of e-mails, and which were spam",
        "Hopkins, Reeber, Forman and Suermondt; UCI; R's kernlab",
        _GPL_2,
    ),
    "wage": _Entry(
        "wage",
        "Wages of men in the Mid-Atlantic United States",
        "The Current Population Survey, assembled by Steve Miller; R's ISLR",
        _GPL_2,
    ),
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
    """The bundled data sets, each with its usual outcome, a description, its credit and licence.

    They are not under the licence of the code. NOTICE.md has their origins and terms.

    >>> import circumflex as cx
    >>> cx.list_datasets().loc["sonar", "outcome"]
    'Class'
    """
    return pd.DataFrame(
        [
            (name, each.outcome, each.description, each.credit, each.licence)
            for name, each in _CATALOGUE.items()
        ],
        columns=["name", "outcome", "description", "credit", "licence"],
    ).set_index("name")
