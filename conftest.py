"""Settings shared by the tests and the docstring examples."""

import os

import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_registered_methods(monkeypatch):
    monkeypatch.setattr("circumflex.methods.registry._registered", {})
