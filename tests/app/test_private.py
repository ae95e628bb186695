"""The app answers only its own page, and leaves nothing behind."""

import signal
import sys
import time

import httpx
import psutil
import pytest

from circumflex.core.limits import MAX_UPLOAD_BYTES
from tests.support import made_up, running_app

CSV = made_up(2000).to_csv(index=False).encode()
REQUESTS = [
    *(("GET", path) for path in ("", "static/main.js", "view/state", "view/table", "files/x")),
    *(("POST", path) for path in ("upload/table", "do/stop", "do/train")),
]


def client_of(app):
    return httpx.Client(base_url=app.address, trust_env=False, timeout=120)


def eventually(condition):
    for _ in range(2400):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_each_route_needs_the_token_the_host_and_the_origin(app):
    root, token, _ = app.address.rsplit("/", 2)
    with client_of(app) as client:
        for method, path in REQUESTS:
            for start in ("", f"{token[:-1]}/", f"{token}x/", "é/"):
                answer = client.request(method, f"{root}/{start}{path}")
                assert answer.status_code == 403 and token not in answer.text
            for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
                assert client.request(method, path, headers={"origin": origin}).status_code == 403
            assert client.request(method, path, headers={"host": "example.test"}).status_code == 421
        assert client.get("view/state", headers={"origin": root}).status_code == 200
        assert client.get(f"{root}/{token}", follow_redirects=True).url == app.address
        assert "default-src 'none'" in client.get("").headers["content-security-policy"]


def test_bad_requests_are_refused_and_change_nothing(app):
    with client_of(app) as client:
        before = client.get("view/state").json()
        assert client.post("do/close", json={}).status_code == 404
        assert client.get("static/..%2Froutes.py").status_code == 404
        for body in (b"[", b"[]", b'{"other": 1}'):
            assert client.post("do/take_bundled", content=body).status_code == 400
        endless = (b" " * 10_000_000 for _ in range(MAX_UPLOAD_BYTES // 10_000_000 + 1))
        assert client.post("upload/table", content=endless).status_code == 413
        assert client.get("view/state").json() == before
    (folder,) = app.folder.iterdir()
    assert eventually(lambda: not list(folder.iterdir()))


def test_only_the_file_in_use_is_kept_and_under_a_name_of_ours(app):
    with client_of(app) as client:
        for name in ("first.csv", "../../second.csv"):
            client.post("upload/table", params={"name": name}, content=CSV)
        assert client.get("view/table").json()["name"] == "second.csv"
    (folder,) = app.folder.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    assert eventually(lambda: [each.read_bytes() for each in folder.iterdir()] == [CSV])


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_it_opens_the_browser_and_its_end_ends_the_training(ending, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    browser.chmod(0o700)
    with running_app(TMPDIR=str(folder), BROWSER=str(browser)) as app, client_of(app) as client:
        seen = {"table": client.post("upload/table", content=CSV).json()["state"]["table"]}
        client.post("do/propose", params=seen, json={"target": "amount"})
        client.post("do/set_budget", json={"time_limit": 1800})
        client.post("do/train", params=seen, json={})
        assert eventually(lambda: client.get("view/state").json()["run"]["leaderboard"])
        assert (tmp_path / "opened").read_text().strip() == app.address
        children = psutil.Process(app.process.pid).children()
        app.process.send_signal(ending)
        app.process.wait()
    assert children and eventually(lambda: all(map(has_ended, children)))
    assert not list(folder.iterdir())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_without_the_extra_it_says_how_to_install_it(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "circumflex.app.routes", None)
    status, _, errors = shell("app")
    assert status == 2 and 'pip install ".[serve]"' in errors
