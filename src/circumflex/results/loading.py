"""Opening a saved model."""

from __future__ import annotations

from collections.abc import Iterable

from circumflex.core.files import PathLike
from circumflex.results.trained import TrainedModel
from circumflex.storage.model_file import read_model


def load(path: PathLike, *, trusted: Iterable[str] = ()) -> TrainedModel:
    """Open a model that `save` wrote. No code in the file is run.

    A model with an estimator of your own may hold types outside the fixed list. The refusal names
    them; pass those that you trust as `trusted`.

    >>> import circumflex as cx, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "cars.cx")
    >>> cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm").save(path)
    >>> cx.load(path).predict({"wt": [3.0]}).round(1).tolist()
    [21.3]
    """
    return read_model(path, TrainedModel, [trusted] if isinstance(trusted, str) else list(trusted))
