"""`circumflex serve`, as a process on a port of its own."""

import json
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

import circumflex as cx
from circumflex import serving
from tests.support import made_up


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.cx"
    cx.train("event ~ a + colour", made_up(), "glm", control="none").save(path)
    return path


def test_it_serves_on_loopback_logs_no_cell_and_ends_at_ctrl_c(model):
    command = [sys.executable, "-m", "circumflex", "serve", model, "--port=0", "--threshold=0.01"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        (address,) = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        with httpx.Client(base_url=address, trust_env=False) as client:
            chunked = client.post("/predict", content=(b" " * 100_000 for _ in range(200)))
            assert chunked.status_code == 413 and "limit" in chunked.json()["error"]
            rows = [{"a": 2.5, "colour": "secret"}]
            answer = client.post("/predict?secret", content=json.dumps({"rows": rows})).json()
        (found,) = answer["predictions"]
        assert found["predicted"] == "yes" and found["probability_yes"] < 0.5
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30) == ("", "") and process.returncode == 0
    finally:
        process.kill()


def test_a_port_in_use_is_refused(shell, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = shell("serve", model, "--port", taken.getsockname()[1])
    assert status == 2 and "already in use. Give another --port" in errors


def test_without_the_extra_it_says_how_to_install_it(shell, model, monkeypatch):
    monkeypatch.delattr(serving, "server", raising=False)
    monkeypatch.delitem(sys.modules, "circumflex.serving.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, _, errors = shell("serve", model)
    assert status == 2 and 'pip install ".[serve]"' in errors
