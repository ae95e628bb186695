"""The step `embed`: sentence embeddings from a pretrained model."""

from __future__ import annotations

import functools
import os
import threading
from pathlib import Path

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.limits import require_room
from circumflex.core.method import Params, parameter
from circumflex.core.shared_work import once
from circumflex.core.state import storable
from circumflex.preprocess.base import some_columns, substitute
from circumflex.preprocess.encoder import EXAMPLE, Encoder, downloaded, from_folder
from circumflex.preprocess.text import TextStep

#: Resamples that run side by side wait for the first one's embeddings.
_EMBEDDING = threading.Lock()


@storable("embed")
class Embed(TextStep):
    """Replaces free text by its embedding. A missing text is an empty one.

    The weights are not saved. Their digest is, with the hub's commit, so that no others serve.
    """

    name = "embed"

    model: str | None = parameter(None, "A model's name on the hub, or its folder", str)

    #: Empty for a folder.
    revision_: str
    digest_: str
    width_: int

    def with_options(self, values: Params) -> Embed:
        paths = {k: os.fspath(v) for k, v in values.items() if isinstance(v, os.PathLike)}
        return super().with_options(values | paths)

    def learn(self, data: Dataset, seed: int) -> None:
        if not self.model:
            raise CircumflexError(
                "The step 'embed' needs a model from the Hugging Face hub, or its folder. Name "
                f"one, as in {keyword('preprocess', f'embed:{EXAMPLE}')}."
            )
        self.settle_columns(data)
        is_local = Path(self.model).expanduser().is_dir()
        self.revision_ = "" if is_local else downloaded(self.model, None).name
        encoder = self._encoder()
        self.digest_, self.width_ = encoder.digest, encoder.width
        require_room(len(data), len(self.names_) * self.width_, "The embedding", "Use fewer rows.")

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        encoder = self._encoder()
        if encoder.digest != self.digest_:
            raise CircumflexError(
                f"The files of '{self.model}' are not those that this model was trained with. Put "
                "those back, or train again."
            )
        blocks = [_embedded(encoder, codes, column) for codes, column in self.texts(data)]
        return substitute(data, self.positions_, np.hstack(blocks), self._columns)

    express = TextStep.unless_it_reads

    def describe(self) -> str:
        if not self.names_:
            return "found no free text"
        numbers = count(len(self._columns), "number")
        return f"replaced {some_columns(self.names_)} by {numbers} from {self.model}"

    def _encoder(self) -> Encoder:
        assert self.model
        if self.revision_:
            return from_folder(downloaded(self.model, self.revision_))
        return from_folder(Path(self.model).expanduser())

    @functools.cached_property
    def _columns(self) -> list[Column]:
        return self.numbered([self.width_] * len(self.names_), "embedding")


def _embedded(encoder: Encoder, codes: Floats, column: Column) -> Floats:
    """Each label is embedded when some row first has it, and kept while its column lives."""
    labels = (*column.labels, "")
    distinct, places = np.unique(np.fmin(codes, len(labels) - 1).astype(int), return_inverse=True)
    texts = [str(labels[code]) for code in distinct.tolist()]
    with _EMBEDDING:
        known: dict[str, Floats] = once(column, encoder.digest, dict)
        for text in texts:
            if text not in known:
                known[text] = encoder.embed(text)
    return np.reshape([known[text] for text in texts], (-1, encoder.width))[places]
