"""Running routes on a port. Every refusal is JSON, and nothing that a client sent is logged."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import json
import os
import socket
import sys
import traceback
import warnings
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from circumflex.core.errors import CircumflexError, keyword

#: Requests that are under way get this long to finish, and so does a client that sends too much.
_GRACE_SECONDS = 5


def json_response(
    contents: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = json.dumps(contents, allow_nan=False, separators=(",", ":"))
    return Response(body, status, headers, "application/json")


def refusal(
    status: int, error: str, problems: Sequence[Any] = (), headers: Mapping[str, str] | None = None
) -> Response:
    return json_response({"error": error, "problems": problems}, status, headers)


class TooLarge(Exception):
    """A body past the limit of `most_bytes`, with the `rest` of it still to come."""

    def __init__(self, most_bytes: int, rest: AsyncIterator[bytes]) -> None:
        self.most_bytes, self.rest = most_bytes, rest

    async def answer(self, send: Send) -> None:
        """At once. The rest is then thrown away as it comes, since a client that is cut off while
        it sends never reads the answer.
        """
        limit = f"{self.most_bytes:,} bytes"
        response = refusal(413, f"The body is over the limit of {limit}. Send it in parts.")
        await send({"type": "http.response.start", "status": 413, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_GRACE_SECONDS):
                async for _ in self.rest:
                    pass
        await send({"type": "http.response.body"})


async def read_body(request: Request, most_bytes: int) -> bytes:
    return b"".join([chunk async for chunk in chunks_of(request, most_bytes)])


async def chunks_of(request: Request, most_bytes: int) -> AsyncIterator[bytes]:
    chunks, n_bytes = request.stream(), 0
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise TooLarge(most_bytes, chunks)
    async for chunk in chunks:
        n_bytes += len(chunk)
        if n_bytes > most_bytes:
            raise TooLarge(most_bytes, chunks)
        yield chunk


def application(
    routes: Sequence[Route], local_host: str | None = None, gates: Sequence[Middleware] = ()
) -> Starlette:
    """With a `local_host`, requests must be addressed to that name, or to a loopback one."""
    known = ", ".join(f"{min(route.methods or ['GET'])} {route.path}" for route in routes)

    async def refuse(request: Request, error: Any) -> Response:
        message = f"{error.detail}. This service has {known}."
        return refusal(error.status_code, message, headers=error.headers)

    return Starlette(
        routes=routes,
        middleware=[Middleware(_Guard, local_host), *gates],
        exception_handlers={HTTPException: refuse},
    )


def run(
    routes: Sequence[Route],
    host: str,
    port: int,
    announce: Callable[[str], None],
    gates: Sequence[Middleware] = (),
) -> None:
    """Serve until Ctrl-C. `announce` gets the address, once that takes connections."""
    with _listener(host, port) as listener, warnings.catch_warnings(), suppress(KeyboardInterrupt):
        # A library's warning may quote a cell.
        warnings.simplefilter("ignore")
        address, port = listener.getsockname()[:2]
        is_local = _is_loopback(address)
        config = uvicorn.Config(
            application(routes, host if is_local else None, gates),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        config.load()
        # A command seldom collects garbage, which in a long run would pile up.
        gc.freeze()
        gc.set_threshold(10_000)
        announce(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
        if not is_local:
            print("Anyone who can reach this port can use it: it has no password.", file=sys.stderr)
        uvicorn.Server(config).run([listener])


def _listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise CircumflexError(
            f"'{host}' is no address of this machine. Leave out {keyword('host')} to serve this "
            f"machine alone, or give {keyword('host', '0.0.0.0')} to serve every network."
        ) from None
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise CircumflexError(
            f"Cannot listen on port {port} of {host}: {os.strerror(error.errno or 0)}. Give "
            f"another {keyword('port')}. {keyword('port', 0)} takes any free one."
        ) from None
    # Or each answer's body would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class _Guard:
    """Stands before the routes, and lets no error through to be logged with its message."""

    def __init__(self, app: ASGIApp, local_host: str | None) -> None:
        self.app, self.local_host = app, local_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._is_for_us(Headers(scope=scope).get("host", "localhost")):
            message = "This service is for its own machine. Send the header 'Host: localhost'."
            await refusal(421, message)(scope, receive, send)
            return
        try:
            await self.app(scope, receive, send)
        except TooLarge as error:
            await error.answer(send)
        except ClientDisconnect:
            pass
        except Exception as error:
            # Its message may quote a cell. The lines of source that led to it cannot.
            lines = "".join(traceback.format_tb(error.__traceback__))
            print(f"A request failed with {type(error).__name__}:\n{lines}", file=sys.stderr)
            message = f"The service failed with {type(error).__name__}. Its log says where."
            await refusal(500, message)(scope, receive, send)

    def _is_for_us(self, header: str) -> bool:
        """A web page could otherwise read the answers, by pointing its own name at loopback."""
        if self.local_host is None:
            return True
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        return name == self.local_host.lower() or _is_loopback(name)
