"""What turns the JSON of a model file of format 2 into that of format 3."""

from collections.abc import Callable

from circumflex.storage.format_1 import Fields, Json

ADDED: dict[str, Fields] = {
    "tfidf": {"tokeniser_": "scikit-learn"},
}

REWRITTEN: dict[str, Callable[[Fields], Json]] = {}
