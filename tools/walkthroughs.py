"""Run the scripts in examples/, and write each as a page with its real output and pictures.

Usage: python -m tools.walkthroughs
"""

import contextlib
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot
from PIL import Image

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
PAGES = ROOT / "docs" / "walkthroughs"


class Cell(NamedTuple):
    """What follows a line `# %% heading`: comment lines, which become prose, and then code."""

    heading: str
    prose: str
    code: str


def cells(script):
    opening, *parts = re.split(r"^# %%(.*)\n", script.read_text(), flags=re.MULTILINE)
    yield Cell("", "", opening.split('"""')[2].strip())
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        lines = body.splitlines()
        prose = [line[2:] for line in itertools.takewhile(lambda line: line[:1] == "#", lines)]
        yield Cell(heading.strip(), "\n".join(prose), "\n".join(lines[len(prose) :]).strip())


def page(script):
    """The page's text. Its pictures are written to the current folder."""
    title = script.read_text().split('"""')[1]
    parts, names = [f"# {title}", f"This is `examples/{script.name}`, with its output."], {}
    numbers = itertools.count(1)
    for cell in cells(script):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(cell.code, names)
        parts += [cell.heading and f"## {cell.heading}", cell.prose, f"```python\n{cell.code}\n```"]
        if output := printed.getvalue().rstrip():
            parts.append(f"```text\n{output}\n```")
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            ax, name = figure.axes[0], f"{script.stem}-{next(numbers)}.png"
            about = ax.get_title("left").split("\n")[0] or ax.get_ylabel()
            save_small(figure, name)
            parts.append(f"![{about}]({name})")
        pyplot.close("all")
    return "\n\n".join(filter(None, parts)) + "\n"


def save_small(figure, path):
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    with contextlib.chdir(PAGES):
        for script in SCRIPTS:
            Path(f"{script.stem}.md").write_text(page(script))
