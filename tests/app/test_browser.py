"""The app, used in a real browser as a person would use it."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import circumflex as cx
from circumflex.core.limits import MAX_UPLOAD_BYTES
from tests.support import made_up, stores

pytestmark = pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")

MARKUP = """<img src=x onerror="console.error('ran')">`$(a)'"""
#: A first run also compiles.
PATIENCE = 180_000


class Visitor:
    """One tab. A script's error, or a request to any other address, is among its `troubles`."""

    def __init__(self, context, address, folder):
        self.page, self.folder, self.troubles = context.new_page(), folder, []
        self.page.set_default_timeout(PATIENCE)
        self.page.on("pageerror", self.troubles.append)
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.page.on("console", self._hear)
        self.page.on("request", lambda request: self._check(request.url, address))
        self.page.goto(address)

    def _hear(self, message):
        # The browser logs each refusal, whose status is 422.
        if message.type == "error" and "status of 422" not in message.text:
            self.troubles.append(message.text)

    def _check(self, url, address):
        if not url.startswith((address, "data:")):
            self.troubles.append(url)

    def sees(self, text, where="body"):
        expect(self.page.locator(where)).to_contain_text(text, timeout=PATIENCE)

    def go(self, step):
        self.page.get_by_role("navigation").get_by_role("link", name=step).click()

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def field(self, label):
        return self.page.get_by_label(re.compile(f"^{re.escape(label)}"))

    def choose(self, label, text):
        self.field(label).select_option(label=text)

    def has_chosen(self, label, text):
        expect(self.field(label).locator("option:checked")).to_have_text(text, timeout=PATIENCE)

    def give(self, path, label="Choose a file"):
        self.field(label).set_input_files(path)

    def start(self, path, target):
        self.give(path)
        self.sees(path.name, "h1")
        self.go("Question")
        self.choose("The column to predict", target)

    def train(self, n_models):
        self.choose("Time to train", "By number of models")
        self.field("Number of models").fill(str(n_models))
        self.click("Train")
        self.sees("The model is ready", "h1")

    def download(self, name):
        with self.page.expect_download() as caught:
            self.click(name)
        caught.value.save_as(path := self.folder / "downloads" / caught.value.suggested_filename)
        return path

    def model(self):
        self.go("Keep")
        return cx.load(self.download("Download the model"))

    def predictions(self, new=None):
        self.go("Predict")
        if new is not None:
            self.give(new, "Choose new rows")
            self.sees(f"of {new.name}")
        return cx.read_table(self.download("Download the predictions"))

    def fits_the_width(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def visit(app, browser, tmp_path):
    context, visitors = browser.new_context(), []

    def open_tab():
        visitors.append(Visitor(context, app.address, tmp_path))
        return visitors[-1]

    yield open_tab
    context.close()
    assert not [trouble for each in visitors for trouble in each.troubles]


def workbook(path, table):
    """With a cover sheet, a title, an empty line, padded names and a line of totals."""
    numbers = table.select_dtypes("number").sum().to_dict()
    total = {name: numbers.get(name) for name in table} | {table.columns[0]: "Total"}
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["Exported for the meeting"]}).to_excel(book, sheet_name="Cover")
        rows = pd.concat([table, pd.DataFrame([total])]).rename(columns=lambda name: f" {name} ")
        rows.to_excel(book, sheet_name="Data", index=False, startrow=2)
        book.sheets["Data"]["A1"] = "Our records, 2024"
    return path


def customers(n_rows, seed=0):
    table = made_up(n_rows, seed).round(2)
    return pd.DataFrame(
        {
            "customer": [f"K{seed}-{at:04}" for at in range(n_rows)],
            "monthly bill": table["a"],
            MARKUP: table["b"],
            "plan": table["colour"].replace("red", MARKUP),
            "churn": table["event"],
        }
    )


def test_a_messy_workbook_of_two_classes_becomes_a_decision(visit, tmp_path):
    user, table = visit(), customers(200)
    born = [f"{1 + at % 12:02}/{1 + at % 11:02}/{1960 + at % 30}" for at in range(200)]
    messy = table.assign(born=born).astype({"monthly bill": object})
    messy.loc[7, "monthly bill"] = "refused"
    user.give(workbook(tmp_path / "our <b>customers.xlsx", messy))
    user.sees("200 rows and 6 columns")
    user.sees(MARKUP, "thead")
    user.sees(MARKUP, "tbody")
    user.sees("Answer what is asked above")
    user.click("Means no value: refused")
    user.sees("1 missing")
    user.click("Day first")
    user.go("Question")
    user.choose("The column to predict", "churn")
    user.has_chosen("Kind of outcome", "Which class a row is in")
    user.has_chosen("The event", "yes")
    user.has_chosen("Order in time", "No order")
    expect(user.field("customer It names the rows")).not_to_be_checked()
    user.field("born").uncheck()
    user.train(2)

    user.go("Try it")
    user.field("Flag a row").fill("20")
    user.sees("chance of 20%")
    user.field("monthly bill").fill("4.9")
    fit = user.model()
    assert fit.threshold == 0.2 and fit.predictors == ["monthly bill", MARKUP, "plan"]
    user.go("Try it")
    chance = fit.predict_proba(table[:1].assign(**{"monthly bill": 4.9}))["yes"].item()
    user.sees(f"{chance:.1%} chance", ".headline")
    user.sees("monthly bill+", "#said")
    counts = user.page.locator("#counts strong").all_inner_texts()

    user.go("Report")
    caught = f"catches (about )?{counts[0]} of the 100 cases of churn"
    report = user.page.frame_locator("iframe").locator("body")
    expect(report).to_contain_text(re.compile(caught), timeout=PATIENCE)

    new = customers(30, seed=1).drop(columns="churn")
    found = user.predictions(workbook(tmp_path / "new.xlsx", new))
    assert found["customer"].tolist() == new["customer"].tolist()
    assert found["predicted"].tolist() == fit.predict(new).tolist()
    assert found["probability_yes"].tolist() == pytest.approx(fit.predict_proba(new)["yes"])
    user.field("Rows on the list").fill("5")
    user.choose("Weigh by", "monthly bill")
    shortlist = cx.read_table(user.download("Download the shortlist"))
    at_risk = found["probability_yes"] * new["monthly bill"]
    assert shortlist["customer"].tolist() == new["customer"][at_risk.nlargest(5).index].tolist()
    assert shortlist["reason_1"].notna().all()

    user.go("Keep")
    subprocess.run([sys.executable, user.download("Download the Python")], cwd=tmp_path, check=True)
    again = cx.load(tmp_path / "model.cx")
    assert again.predict_proba(new).equals(fit.predict_proba(new)) and again.threshold == 0.2
    assert again.performance == fit.performance
    assert "circumflex auto" in user.download("Download the command").read_text()
    assert "cases of churn" in user.download("Download the report").read_text()

    user.go("Table")
    user.give(tmp_path / "model.cx", "Open a saved model")
    user.sees("The report", "h1")
    user.go("Try it")
    user.field("Or say what a miss costs").fill("7")
    user.sees("A miss costs 5 times")
    assert user.model().threshold == again.with_threshold(costs=(1, 5)).threshold


def test_a_number_by_keyboard_on_a_dark_phone(visit, tmp_path):
    user, table = visit(), made_up()[["colour", "a", "b", "amount"]].round(2)
    page = user.page
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme="dark")
    # From now on, since the driver takes a moment to start listening.
    page.on("filechooser", lambda chooser: None)

    def tab_to(control):
        control.wait_for()
        for _ in range(60):
            if control.evaluate("element => element === document.activeElement"):
                assert user.fits_the_width()
                return
            page.keyboard.press("Tab")
        pytest.fail("The Tab key does not reach it.")

    def press(role, name):
        tab_to(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    tab_to(user.field("Choose a file"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(workbook(tmp_path / "amounts.xlsx", table))
    user.sees("120 rows and 4 columns")
    press("link", "Choose what to predict")
    tab_to(user.field("The column to predict"))
    page.keyboard.press("End")
    user.has_chosen("Kind of outcome", "A number")
    tab_to(user.field("Time to train"))
    page.keyboard.press("End")
    tab_to(user.field("Number of models"))
    page.keyboard.type("1")
    press("button", "Train")
    for onward in ("Read the report", "Try it out"):
        press("link", onward)
    user.sees("Nine times in ten")
    press("link", "Predict new rows")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", paper))) < 60

    found, fit = user.predictions(workbook(tmp_path / "new.xlsx", table[:20])), user.model()
    assert user.fits_the_width()
    assert found["predicted"].tolist() == pytest.approx(fit.predict(table[:20]))
    assert found["upper"].tolist() == pytest.approx(fit.predict_interval(table[:20])["upper"])


def test_survival_and_a_refusal_that_keeps_the_choices(visit, tmp_path):
    user, rng = visit(), np.random.default_rng(0)
    table = made_up(150)[["colour", "a", "b"]].round(2)
    days = rng.exponential(3000 / table["a"]).round() + 1
    table = table.assign(days=days.clip(max=1500), status=np.where(days < 1500, "dead", "alive"))
    user.start(workbook(tmp_path / "patients.xlsx", table), "status")
    user.has_chosen("Kind of outcome", "How long until an event")
    user.has_chosen("Time followed", "days")
    user.has_chosen("The event", "dead")
    user.field("b number").uncheck()
    user.field("Give the risk by").fill("9999")
    user.click("Train")
    user.sees("“Give the risk by”", ".refusal")
    user.go("Question")
    expect(user.field("b number")).not_to_be_checked()
    user.field("Give the risk by").fill("365")
    user.train(1)
    found, fit = user.predictions(workbook(tmp_path / "new.xlsx", table[:20])), user.model()
    assert fit.predictors == ["colour", "a"]
    assert found["risk_365"].tolist() == pytest.approx(fit.predict_risk(table[:20], 365)[365])
    user.go("Try it")
    user.sees(f"Risk by time 365: {found['risk_365'][0]:.1%}")


def test_a_forecast_goes_on_from_later_rows(visit, tmp_path):
    user, whole = visit(), stores(50)[["store", "month", "sales"]]
    is_later = whole["month"] >= "2022-01-01"
    user.start(workbook(tmp_path / "sales.xlsx", whole[~is_later]), "sales")
    user.has_chosen("Kind of outcome", "A forecast")
    user.has_chosen("One series for each", "store")
    user.field("Periods ahead").fill("3")
    user.train(2)
    fit = user.model()
    user.go("Predict")
    expect(user.page.get_by_role("img", name="The forecast")).to_be_visible(timeout=PATIENCE)
    found = user.predictions()
    assert found["month"].unique().strftime("%Y-%m").tolist() == ["2022-01", "2022-02", "2022-03"]
    assert found["predicted"].tolist() == pytest.approx(fit.forecast()["predicted"])
    user.give(workbook(tmp_path / "later.xlsx", whole[is_later]), "Choose new rows")
    user.sees("2022-05-01", "tbody")
    expected = fit.forecast(history=whole[is_later])["predicted"]
    assert user.predictions()["predicted"].tolist() == pytest.approx(expected)


def test_training_outlasts_a_reload_and_another_tab_stops_it(visit):
    first, second = visit(), visit()
    first.click("Which customers will leave?")
    first.sees("churn", "h1")
    first.go("Question")
    first.choose("Time to train", "By number of models")
    first.field("Number of models").fill("60")
    first.click("Train")
    first.sees("boosting", ".leaderboard")
    first.page.reload()
    first.sees("Training…", "h1")
    second.go("Question")
    second.has_chosen("The column to predict", "churn")
    second.go("Training")
    second.click("Stop and keep the best so far")
    first.sees("The model is ready", "h1")
    tried = first.page.locator(".leaderboard td:first-child").all_inner_texts()
    fit = first.model()
    assert list(fit.leaderboard.index) == tried and len(tried) < 60
    assert fit.performance["Accuracy"] > fit.baseline["Accuracy"]
    first.sees(f"n_candidates={len(tried)}")


def test_a_tab_that_is_behind_acts_on_nothing(app, visit):
    first, second = visit(), visit()
    first.click("How strong will this concrete be?")
    second.sees("concrete", "h1")
    second.go("Question")
    second.has_chosen("The column to predict", "compressive_strength")
    frozen = second.page.request.get(f"{app.address}view/state").json()
    second.page.route("**/view/state", lambda route: route.fulfill(json=frozen))
    first.click("Which customers will leave?")
    first.sees("churn", "h1")
    second.click("Train")
    second.sees("The table has changed meanwhile")


def test_a_wrong_file_is_refused_and_the_table_stays(visit, tmp_path):
    user = visit()
    user.click("Which customers will leave?")
    user.sees("churn", "h1")
    (picture := tmp_path / "holiday.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    user.give(picture)
    user.sees("Cannot read 'holiday.png'", ".refusal")
    user.click("Put this file aside")
    expect(user.page.locator(".refusal")).to_have_count(0)
    user.give(picture, "Open a saved model")
    user.sees("'holiday.png'", ".refusal")
    user.click("Put this file aside")
    with (large := tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    user.give(large)
    user.sees("over the limit of 500 MB")
    user.go("Question")
    user.has_chosen("The column to predict", "churn")


def test_a_dropped_file_is_asked_about(visit):
    user = visit()
    user.sees("Drop a table here")
    user.page.evaluate(
        """() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["1.5,2,a\\n3.5,4,b\\n5.5,6,a\\n"], "bare.csv"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
    )
    user.sees("Do the columns have no names?", ".refusal")
    user.click("No names")
    user.sees("3 rows and 3 columns")


def test_without_its_token_the_page_shows_nothing(app, browser):
    page = browser.new_page()
    answer = page.goto(app.address.rsplit("/", 2)[0])
    assert answer.status == 403 and "whole address" in page.inner_text("body")
    page.close()
