"""What turns the JSON of a model file of format 2 into that of format 3."""

from collections.abc import Callable
from functools import partial

from circumflex.storage.format_1 import Fields, Json, stored

ADDED: dict[str, Fields] = {
    "clusters": {"of_rows": False},
    "estimates": {"smearing": None},
    "foreign_step": {"filled_": {"tuple": []}},
    "tfidf": {"tokeniser_": "scikit-learn"},
}


def _survival_regression(tag: str, fields: Fields) -> Json:
    """Its robust covariance now says itself whether it is over weighted rows."""
    if not fields.pop("grouped_", True) and fields["clusters_"]:
        fields["clusters_"]["fields"]["of_rows"] = True
    return stored(tag, fields)


REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    "accelerated_regression": partial(_survival_regression, "accelerated_regression"),
    "cox_regression": partial(_survival_regression, "cox_regression"),
}
