"""A model's routes: its predictions, and what a client needs to know of it."""

from __future__ import annotations

import asyncio
import json
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from circumflex.core.display import plain
from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_REQUEST_BYTES
from circumflex.core.running import ThreadPool
from circumflex.results.prediction_table import Outputs, PredictionTable, Problem
from circumflex.results.record import Record
from circumflex.serving.contract import Contract
from circumflex.serving.rows import Refused, read_rows
from circumflex.serving.server import json_response, read_body, refusal

#: Enough that a large request holds up no small one. More would only wait for the interpreter.
_THREADS = 4
_ROWS_TO_WARM_UP = 200


def model_routes(record: Record, outputs: Outputs, pool: ThreadPool) -> list[Route]:
    """The model is run in the `pool`, so that the other routes answer meanwhile."""
    contract = Contract(record, outputs)
    _warm_up(contract)
    pool.grow(_THREADS)

    async def predict(request: Request) -> Response:
        body = await read_body(request, MAX_REQUEST_BYTES)
        answer = asyncio.wrap_future(pool.submit(partial(_answer, contract, body)))
        # The pool cannot take a task back.
        return await asyncio.shield(answer)

    return [
        Route("/predict", predict, methods=["POST"]),
        Route("/schema", _always(contract.schema())),
        Route("/health", _always({"status": "ok"})),
        Route("/openapi.json", _always(contract.openapi())),
    ]


def _always(contents: Any) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return json_response(contents)

    return endpoint


def _answer(contract: Contract, body: bytes) -> Response:
    try:
        table = contract.outputs.predict(read_rows(body, contract.fields, contract.most_rows))
    except Refused as error:
        return refusal(error.status, error.message, error.problems)
    except CircumflexError as error:
        return refusal(422, str(error))
    return json_response(_as_json(table))


def _as_json(table: PredictionTable) -> dict[str, Any]:
    predictions, problems = [], table.problems()
    columns = (values.tolist() for values in table.columns.values())
    for at, (failed, *cells) in enumerate(zip(table.predicted.failed, *columns, strict=True)):
        row = dict.fromkeys(table.columns)
        if not failed:
            row = plain(dict(zip(table.columns, cells, strict=True)))
            # Undoing a logarithm can overflow, and JSON has no infinity.
            lost = (name for name, cell in row.items() if cell is None)
            problems += [Problem(at, f"'{name}' is not a finite number", False) for name in lost]
        predictions.append(row)
    problems.sort(key=lambda problem: problem.row or 0)
    return {"predictions": predictions, "problems": [each._asdict() for each in problems]}


def _warm_up(contract: Contract) -> None:
    """Compile the kernels, those for missing values too, before any client waits for them."""
    # What no row could get, such as an interval at too high a level, is refused here.
    contract.outputs.predict(read_rows(b'{"rows": []}', contract.fields, 0))
    rows = contract.made_up_rows(min(_ROWS_TO_WARM_UP, contract.most_rows // 2))
    names = [field.column.name for field in contract.fields]
    blanked = [row | {name: None} for row, name in zip(rows, names, strict=False)]
    # Trees have a kernel of their own for many rows that are much alike.
    for some in (rows[:1], rows + blanked, rows[:1] * len(rows)):
        # A user's own step may fail on made-up rows, and still take real ones.
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            _answer(contract, json.dumps({"rows": some}).encode())
