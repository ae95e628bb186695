"""Take the picture of the app that the README and the manual show. It needs Chromium."""

import shutil

from playwright.sync_api import sync_playwright

from tests.support import ROOT, running_app


def main():
    with running_app("--no-browser") as app, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.set_default_timeout(180_000)
        page.goto(app.address)
        page.get_by_role("button", name="Which customers will leave?").click()
        page.get_by_role("link", name="Choose what to predict").click()
        page.get_by_label("Time to train").select_option(label="By number of models")
        page.get_by_role("button", name="Train").click()
        page.get_by_role("link", name="Read the report").wait_for()
        page.get_by_role("link", name="Try it").click()
        page.get_by_label("Flag a row").fill("30")
        page.get_by_label("voice_mail_plan").select_option(label="no")
        page.locator("#said[aria-busy=false]").filter(has_text="churn: yes").wait_for()
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=ROOT / "docs" / "app.png")


if __name__ == "__main__":
    main()
