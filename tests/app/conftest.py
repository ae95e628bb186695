import pytest

from tests.support import running_app


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    with running_app("--no-browser", TMPDIR=str(folder)) as started:
        started.folder = folder
        yield started
    assert started.process.returncode == 0 and not list(folder.iterdir())
