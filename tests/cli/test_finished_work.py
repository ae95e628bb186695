"""Work that is done is never thrown away."""

import sys

import pytest

import circumflex as cx
from circumflex.results.trained import record_of

TRAIN = ["train", "dataset:mtcars", "--target", "mpg", "--method", "lm", "--resampling", "cv"]


def test_a_threshold_on_a_regression_is_refused_before_training(shell, monkeypatch):
    monkeypatch.setattr("circumflex.engine.recipes.run", lambda *_: pytest.fail("It trained."))
    status, _, errors = shell(*TRAIN, "--threshold", "youden")
    assert status == 2 and "for two classes" in errors


def test_a_failed_save_still_prints_the_scores(shell, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    status, printed, errors = shell(*TRAIN, "--save", tmp_path / "model")
    assert status == 2 and "RMSE" in printed and "No space left" in errors


def test_a_closed_pipe_still_saves_and_reports(shell, tmp_path, monkeypatch):
    def closed(text):
        raise BrokenPipeError

    monkeypatch.setattr(sys.stdout, "write", closed)
    monkeypatch.setattr("os.dup2", lambda *_: None)
    monkeypatch.setattr(sys.stdout, "fileno", lambda: -1)
    shell(*TRAIN, "--save", tmp_path / "model", "--report", tmp_path / "report.html")
    assert cx.load(tmp_path / "model").method == "lm" and (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("options", "has_rows"), [([], False), (["--slim"], False), (["--no-slim"], True)]
)
def test_the_saved_model_is_slim_unless_asked(options, has_rows, shell, tmp_path):
    assert shell(*TRAIN, "--save", tmp_path / "model", *options)[0] == 0
    assert (record_of(cx.load(tmp_path / "model")).history is not None) == has_rows
