"""The HTML pages, in a real browser."""

import os
import shutil

import pytest
from matplotlib import pyplot
from playwright.sync_api import sync_playwright

import circumflex as cx
from tests.support import cv, made_up

ATTACK = """</script><script>console.error("ran")</script><img src=x>'é$"""
TABLE = made_up().rename(columns={"a": ATTACK}).replace({"event": {"yes": ATTACK}})
X = TABLE[[ATTACK, "b"]]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        reason = "Chromium is not installed. On Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("CIRCUMFLEX_REQUIRE_BROWSER") else pytest.skip)(reason)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens what a function writes. Any error, or any request for more, fails the test."""
    page, path, troubles = browser.new_page(), tmp_path / "page.html", []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or troubles.append(r.url)
    )

    def show(write):
        write(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not troubles


def test_a_report_has_its_scores_and_pictures(opened):
    result = cx.compare(X, TABLE["event"], ["glm", "rpart", "lm"], control=cv())
    for write, n_pictures in ((result.report, 7), (result.fits["rpart"].report, 6)):
        page = opened(write)
        widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
        assert len(widths) >= n_pictures and min(widths) > 300
        text = page.inner_text("body")
        assert ATTACK in text and f"{result.fits['rpart'].performance['Accuracy']:.4f}" in text
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("outcome", ["event", "amount"])
@pytest.mark.parametrize("columns", [[ATTACK], [ATTACK, "b"], [ATTACK, "b", "colour"]])
def test_the_explorers_slider_moves_the_errors_and_the_fit(opened, columns, outcome):
    fit = cx.train(
        TABLE[columns], TABLE[outcome], "knn", tune_grid={"k": range(1, 60, 2)}, control=cv()
    )
    page, seen = opened(fit.explore), []
    errors = 1 - fit.results["Accuracy"] if fit.classes else fit.results["RMSE"]
    for key, k, held_out in (("Home", 1, errors.iloc[0]), ("End", 59, errors.iloc[-1])):
        page.press("#slider", key)
        assert page.inner_text("#value").split()[0] == str(k)
        assert float(page.inner_text("#held-out")) == pytest.approx(held_out, rel=1e-3)
        pictures = page.locator("#picture").evaluate_all("all => all.map(c => c.toDataURL())")
        seen.append((float(page.inner_text("#training")), pictures))
    assert seen[0][0] == 0 < seen[1][0]
    assert (seen[0][1] != seen[1][1]) == (len(columns) <= 2)


def test_notebook_html_escapes_users_text():
    result = cx.compare(X, TABLE["event"], {ATTACK: "glm", "lda": {}}, control=cv())
    for shown in (result, result.best, result.resamples()):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script" not in shown._repr_html_()


def test_a_slim_model_reports_what_it_can(tmp_path):
    cx.train(X, TABLE["amount"], "knn", control=cv()).save(tmp_path / "model", slim=True)
    cx.load(tmp_path / "model").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 1 and "needs the training rows" in page
