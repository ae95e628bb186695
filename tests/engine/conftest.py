import pytest


@pytest.fixture(autouse=True)
def slow_log(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOW_LOG", str(tmp_path / "jobs.log"))
