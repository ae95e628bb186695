"""The commands that listen on a port: a saved model behind a URL, and the web app."""

from __future__ import annotations

import threading
from typing import Annotated

import typer

from circumflex.cli.files import SavedModel
from circumflex.cli.options import CutOff, IntervalLevel, OutcomeScale, SurvivalTimes
from circumflex.core.errors import import_extra

Port = Annotated[int, typer.Option(help="0 takes any free port.", metavar="N", min=0, max=65535)]


def app(
    port: Port = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
) -> None:
    """Go from a table to predictions in the browser. Nothing leaves this machine."""
    import webbrowser

    routes = import_extra("circumflex.app.routes", "serve", "The app needs")

    def announce(address: str) -> None:
        print(f"The app is at {address}", flush=True)
        print("Ctrl-C ends it, and removes all that you have not downloaded.", flush=True)
        if browser:
            # Some browsers' commands return only when their window is closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    routes.run(port, announce)


def serve(
    saved: SavedModel,
    scale: OutcomeScale,
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 is all.", metavar="ADDRESS")
    ] = "127.0.0.1",
    port: Port = 8000,
    interval: IntervalLevel = None,
    threshold: CutOff = None,
    times: SurvivalTimes = None,
) -> None:
    """Answer requests for a saved model's predictions, in JSON over HTTP."""
    from circumflex.core.running import ThreadPool
    from circumflex.results.trained import record_of

    server, service = (
        import_extra(f"circumflex.serving.{name}", "serve", "A service needs")
        for name in ("server", "service")
    )

    def announce(address: str) -> None:
        print(f"Serving {saved.model} at {address} (Ctrl-C stops it)", flush=True)

    saved.use_threshold(threshold)
    outputs = saved.outputs(scale, interval, times)
    saved.tell_scale(scale)
    with ThreadPool() as pool:
        server.run(service.model_routes(record_of(saved.fit), outputs, pool), host, port, announce)
