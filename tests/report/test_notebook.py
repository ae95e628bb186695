import nbclient
from nbformat.v4 import new_code_cell, new_notebook


def test_a_notebook_shows_every_plot_and_keeps_its_own_settings(monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    cells = [
        'import circumflex as cx; cx.feature_plot({"x": [1, 2, 3, 5]}, list("abab"));',
        "import matplotlib.pyplot as plt; plt.plot([1, 2]);",
        'assert not plt.rcParams["axes.grid"]; plt.plot([2, 1]);',
    ]
    book = new_notebook(cells=list(map(new_code_cell, cells)))
    nbclient.NotebookClient(book).execute()
    pictures = [sum("image/png" in out.get("data", {}) for out in c.outputs) for c in book.cells]
    assert pictures == [1, 1, 1]
