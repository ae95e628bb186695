import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def shell(capsys):
    """Runs the command line in this process, and gives its status, output and errors."""
    from circumflex.cli import app

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            app.run([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        reason = "Chromium is not installed. On Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("CIRCUMFLEX_REQUIRE_BROWSER") else pytest.skip)(reason)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)
