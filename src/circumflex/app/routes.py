"""The app's routes, behind a gate that lets in only its own page."""

from __future__ import annotations

import asyncio
import inspect
import json
import secrets
import signal
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import circumflex
from circumflex.app.job import TemporaryFile, Upload
from circumflex.app.wording import on_the_page, vocabulary
from circumflex.app.workspace import Workspace
from circumflex.core.display import plain
from circumflex.core.errors import CircumflexError, worded_by
from circumflex.core.limits import MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES
from circumflex.core.running import ThreadPool
from circumflex.serving import server
from circumflex.serving.server import json_response, refusal

#: Each method of the workspace that the page may call, with the part that it must have seen.
_ACTIONS = {
    **dict.fromkeys(("take_bundled", "read_again", "dismiss", "set_budget"), None),
    **dict.fromkeys(("columns", "propose", "change", "train"), "table"),
    **dict.fromkeys(
        ("set_rule", "row", "explain", "predictions", "shortlist", "download"), "model"
    ),
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
#: A report has a policy of its own. This adds that it runs no script.
_FOR_FILES = "sandbox allow-same-origin allow-downloads; frame-ancestors 'self'"
_HEADERS = {
    "content-security-policy": _POLICY,
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def run(port: int, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C, and then remove every upload. `announce` gets the page's address."""
    token = secrets.token_urlsafe(24)
    # Closing the terminal must tidy up too.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with (
        TemporaryDirectory(prefix="circumflex-", ignore_cleanup_errors=True) as folder,
        ThreadPool() as pool,
        worded_by(on_the_page),
    ):
        # One thread, since the capture of warnings and matplotlib's settings are the process's.
        pool.grow(1)
        workspace = Workspace(Path(folder), pool.submit)
        try:
            server.run(
                _routes(workspace),
                "127.0.0.1",
                port,
                lambda address: announce(f"{address}/{token}/"),
                [Middleware(_Gate, token)],
            )
        finally:
            workspace.close()


class _Gate:
    """Lets a request through if its path starts with the token, and no other site sent it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers, (given, slash, _) = Headers(scope=scope), scope["path"][1:].partition("/")
        own, app = f"http://{headers.get('host')}", self.app
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            app = refusal(403, "Open the whole address that 'circumflex app' printed.")
        elif headers.get("origin", own) != own:
            app = refusal(403, "The app answers only its own page.")
        elif not slash:
            app = RedirectResponse(f"/{self.token}/")
        await app({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)


def _routes(workspace: Workspace) -> list[Route]:
    static = {each.name: each for each in (files("circumflex.app") / "static").iterdir()}
    about = circumflex.list_datasets()["description"].to_dict()
    setup = vocabulary() | {"datasets": about, "most_bytes": MAX_UPLOAD_BYTES}

    async def in_turn(work: Callable[[], Any]) -> Response:
        try:
            # The pool cannot take a task back.
            result = await asyncio.shield(asyncio.wrap_future(workspace.later(work)))
        except CircumflexError as error:
            return refusal(422, str(error))
        except MemoryError:
            return refusal(422, "There is not enough memory for that. Use fewer rows or columns.")
        return json_response(plain({"result": result, "state": workspace.state()}))

    async def page(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in static:
            return refusal(404, "The app has no such page.")
        return Response(static[name].read_bytes(), media_type=_TYPES[Path(name).suffix])

    async def view(request: Request) -> Response:
        table, model = workspace.table, workspace.model
        views: dict[str, Callable[[], Any]] = {
            "setup": lambda: setup,
            "state": workspace.state,
            "table": lambda: table and table.view,
            "model": lambda: model and model.view,
        }
        if (name := request.path_params["name"]) not in views:
            return refusal(404, "The app has no such view.")
        return json_response(plain(views[name]()))

    async def upload(request: Request) -> Response:
        file = TemporaryFile(workspace.folder)
        with file.path.open("wb") as written:
            async for chunk in server.chunks_of(request, MAX_UPLOAD_BYTES):
                written.write(chunk)
        name = PureWindowsPath(request.query_params.get("name", "")).name or "table"
        return await in_turn(
            partial(workspace.take, request.path_params["slot"], Upload(name, file))
        )

    async def stop(request: Request) -> Response:
        workspace.stop()
        return json_response(plain({"result": None, "state": workspace.state()}))

    async def act(request: Request) -> Response:
        if (name := request.path_params["name"]) not in _ACTIONS:
            return refusal(404, "The app has no such action.")
        action, part = getattr(workspace, name), _ACTIONS[name]
        try:
            arguments = json.loads(await server.read_body(request, MAX_REQUEST_BYTES))
            inspect.signature(action).bind(**arguments)
        except (ValueError, TypeError):
            return refusal(400, "The body is not the JSON that this action takes.")

        def work() -> Any:
            if part and workspace.state()[part] != request.query_params.get(part):
                raise CircumflexError(
                    f"The {part} has changed meanwhile, perhaps in another tab. This page now "
                    "shows the new one."
                )
            return action(**arguments)

        return await in_turn(work)

    async def download(request: Request) -> Response:
        if (file := workspace.files.get(request.path_params["id"])) is None:
            return refusal(404, "That file has gone. Ask the page for it again.")
        return FileResponse(file.path, headers={"content-security-policy": _FOR_FILES})

    return [
        Route("/", page),
        Route("/static/{name}", page),
        Route("/view/{name}", view),
        Route("/files/{id}", download),
        Route("/upload/{slot}", upload, methods=["POST"]),
        Route("/do/stop", stop, methods=["POST"]),
        Route("/do/{name}", act, methods=["POST"]),
    ]
