"""Holds for the tests and for the examples in docstrings."""

import os

import pytest

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """A method that one test registers is unknown to the next."""
    monkeypatch.setattr("circumflex.methods.registry._registered", {})
