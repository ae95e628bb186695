"""Write docs/methods.md, and the table of caret's methods, from the registry.

Usage: python -m tools.methods
"""

import inspect
import re
from pathlib import Path

from circumflex.core.errors import worded
from circumflex.methods.registry import ADVICE, ALIASES, BUILT_IN, VARIANTS, built_in_method

PAGE = Path(__file__).parents[1] / "docs" / "methods.md"
CARET_PAGE = PAGE.with_name("coming-from-caret.md")
CARET_MARK = "<!-- From here on, written by `make manual` from the registry. -->"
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
    anchor = method.name.lower().replace(".", "")
    return [f"[`{method.name}`](#{anchor})", method.label, tasks, takes, shared]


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
    methods = [built_in_method(name) for name in BUILT_IN]
    summary = table(["Name", "Model", "Tasks", "Takes", "Shared"], map(overview, methods))
    return "\n\n".join([OPENING.strip(), summary, *map(section, methods)]) + "\n"


def in_code_font(advice):
    """A refusal's advice as Markdown."""
    code = r"'(\w[\w.]*)'|(\w+\([^)]*\)|\w+=(?:\{.*\}|\"\w+\")?|(?:cx|sklearn)\.\w+|tune_grid)"
    return re.sub(code, lambda found: f"`{found[1] or found[2]}`", advice)


def caret_page():
    same = [[f"`{name}`", f"`{ours}`"] for name, ours in ALIASES.items() if name != "mars"]
    same += [[f"`{name}`", type(built_in_method(name)).__doc__.rstrip(".")] for name in VARIANTS]
    others = [
        [", ".join(f"`{name}`" for name in names.split()), in_code_font(worded(advice))]
        for advice, names in ADVICE.items()
    ]
    parts = [
        CARET_PAGE.read_text().partition(CARET_MARK)[0] + CARET_MARK,
        table(["These names work too", "As"], same),
        table(["These are refused", "With this advice"], others),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    CARET_PAGE.write_text(caret_page())
