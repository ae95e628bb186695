"""Write docs/methods.md from the registry. Usage: python -m tools.methods"""

import inspect
from pathlib import Path

from circumflex.methods.registry import BUILT_IN, get_method

PAGE = Path(__file__).parents[1] / "docs" / "methods.md"
OPENING = """\
# Methods

<!-- Written by `make manual` from the methods' own declarations and docstrings. -->

Give one of these names as `method=`. Case and underscores do not matter. Any scikit-learn
estimator or pipeline works too, and so does [a method of your own](own-method.md).
`cx.bag(method, n_bags, aggregate)` bags any of them.

A method that does not take categories sees indicator columns. One that does not take missing
values needs [an imputer](preprocessing.md). One fit serves every value of a shared parameter.
"""
ABILITIES = {
    "weights": "weights",
    "missing_values": "missing values",
    "categories": "categories",
    "offset": "offsets",
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def overview(method):
    tasks = ", ".join(method.tasks).replace("two classes, many classes", "classes")
    takes = ", ".join(words for name, words in ABILITIES.items() if getattr(method, name))
    shared = ", ".join(f"`{name}`" for name in method.shared)
    return [f"[`{method.name}`](#{method.name.lower()})", method.label, tasks, takes, shared]


def section(method):
    rows = [
        [
            f"`{each.name}`",
            "" if each.default is None else f"`{each.default!r}`",
            each.description
            + "".join(f" `{choice}`" for choice in each.choices).replace(" ", ": ", 1),
        ]
        for each in method.parameters
    ]
    parts = [f"## {method.name}", inspect.cleandoc(type(method).__doc__)]
    return "\n\n".join(parts + [table(["Parameter", "Default", "Meaning"], rows)] * bool(rows))


def page():
    methods = [get_method(name) for name in BUILT_IN]
    summary = table(["Name", "Model", "Tasks", "Takes", "Shared"], map(overview, methods))
    return "\n\n".join([OPENING.strip(), summary, *map(section, methods)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
