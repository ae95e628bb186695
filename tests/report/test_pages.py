"""The HTML pages, in a real browser."""

import base64
import io
import re
import shutil
from functools import partial

import numpy as np
import pytest
from matplotlib import pyplot

import circumflex as cx
from tests.support import cv, made_up

ATTACK = """</script><script>console.error("ran")</script><img src=x>'é$"""
TABLE = made_up().rename(columns={"a": ATTACK}).replace({"event": {"yes": ATTACK}})
X = TABLE[[ATTACK, "b"]]


@pytest.fixture
def opened(browser, tmp_path):
    """Opens what a function writes. Any error, or any request for more, fails the test."""
    page, path, troubles = browser.new_page(), tmp_path / "page.html", []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or troubles.append(r.url)
    )

    def show(write, width=1366):
        page.set_viewport_size({"width": width, "height": 650})
        write(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not troubles


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A comparison's report and a validation report, each as a function that writes it."""
    folder = tmp_path_factory.mktemp("reports")
    result = cx.compare(X, TABLE["event"], ["glm", "rpart", "lm"], control=cv(), positive=ATTACK)
    result.report(folder / "comparison")
    new = made_up(seed=1).rename(columns={"a": ATTACK}).replace({"event": {"yes": ATTACK}})
    new = new.assign(b=new["b"] + 9, site=np.where(new.index % 2, ATTACK, "東京\x02"))
    result.fits["rpart"].report(folder / "validation", new, by="site")
    assert not pyplot.get_fignums()
    return {path.name: partial(shutil.copy, path) for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["comparison", "validation"])
def test_the_first_screen_says_how_good_the_model_is_and_what_drives_it(opened, reports, kind):
    page = opened(reports[kind], 1366)
    box = page.locator("#overview").bounding_box()
    assert box["y"] + box["height"] <= 650
    assert re.search(
        r"(?s)catches \d+ of the 60 cases.*against [\d.]+% with no", page.inner_text("#quality")
    )
    assert re.search(
        r"higher the chance of event|chance of event.* jumps to", page.inner_text("#drivers li")
    )
    headings = page.locator("h2").all_inner_texts()
    assert headings[kind == "comparison"] == "How good is it?"
    assert headings[-3].startswith("How it was made")
    assert ATTACK in page.inner_text("body") and not page.locator("script").count()
    widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(widths) >= 7 and min(widths) > 300


@pytest.mark.parametrize("kind", ["comparison", "validation"])
def test_on_a_phone_nothing_is_cut_off_and_plots_can_be_read(opened, reports, kind):
    page = opened(reports[kind], 390)
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    assert not page.locator("html, pre, table, :not(.wide) > .cx-scroll").evaluate_all(overflowing)
    for source, shown in page.locator("img").evaluate_all("a => a.map(i => [i.src, i.width])"):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        scale = shown / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        sizes = [float(size) for size in re.findall(r"font(?:-size)?: ([\d.]+)px", svg)]
        assert min(sizes) * scale >= 8 and max(sizes) * scale >= 10


def test_a_validation_report_has_calibration_subgroups_and_drift(opened, reports):
    page = opened(reports["validation"])
    findings = page.inner_text("#findings")
    assert "it expected" in findings and "By site" in findings and "東京" in findings
    assert "1 column of 2 moved since training: 'b'" in findings
    assert {"Calibration", "Subgroups by site"} <= set(page.locator("h2").all_inner_texts())


def test_in_dark_mode_the_page_and_its_pictures_are_dark_with_light_ink(opened, reports):
    page = opened(reports["validation"])
    for scheme, is_dark in (("dark", True), ("light", False)):
        page.emulate_media(color_scheme=scheme)
        for part in ("#quality", "img"):
            shot = page.locator(part).first.screenshot()
            light = pyplot.imread(io.BytesIO(shot))[..., :3].mean(axis=2)
            assert (np.median(light) < 0.2) == is_dark and np.ptp(light) > 0.6


def test_an_inline_report_keeps_its_styles_and_its_users_text_to_itself(opened, undrawn):
    report = cx.train(X, TABLE["event"], "glm", control=cv(), positive=ATTACK).report()
    book = '<link rel="icon" href="data:,"><style>h1 { color: red }</style><h1>Mine</h1>'
    page = opened(lambda path: path.write_bytes(f"\ufeff{book}{report._repr_html_()}".encode()))
    heading, colour = page.frame_locator("iframe").locator("h1"), "h => getComputedStyle(h).color"
    assert heading.inner_text() == report.title == "A model that predicts event"
    assert heading.evaluate(colour) != page.locator("h1").evaluate(colour) == "rgb(255, 0, 0)"
    assert page.locator("body").evaluate("b => getComputedStyle(b).maxWidth") == "none"
    assert "</script>" in page.frame_locator("iframe").locator("#quality").inner_text()


def test_the_explorer_keeps_its_slider_and_its_figures_together(opened):
    fit = cx.train(X, TABLE["amount"], "knn", tune_grid={"k": range(1, 60, 2)}, control=cv())
    page = opened(fit.explore, 390)
    place = page.locator("#slider").bounding_box()
    page.press("#slider", "End")
    assert page.locator("#slider").bounding_box() == place
    assert page.get_attribute("#slider", "aria-valuetext") == "59"
    assert page.locator("#errors").evaluate("c => c.width / c.clientWidth") == 2
    page.goto("data:text/html,elsewhere")
    page.go_back()
    # A locator waits without eval(), which the page's policy forbids.
    page.locator("#value", has_text="59").wait_for(timeout=9000)
    assert page.input_value("#slider") == "29"
    assert float(page.inner_text("#held-out")) == pytest.approx(fit.results["RMSE"][29], rel=1e-3)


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
