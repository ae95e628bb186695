import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@contextmanager
def running(folder, *options, **environment):
    """`circumflex app`, whose temporary files go in the `folder`."""
    command = [sys.executable, "-m", "circumflex", "app", *options]
    environment = os.environ | {"TMPDIR": str(folder)} | environment
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stdout.readline())[0]
            yield SimpleNamespace(address=address, folder=folder, process=process)
        finally:
            process.send_signal(signal.SIGINT)


@pytest.fixture
def start_app():
    return running


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with running(tmp_path_factory.mktemp("app"), "--no-browser") as started:
        yield started
    assert started.process.returncode == 0 and not list(started.folder.iterdir())
