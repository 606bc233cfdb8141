"""`POST /v1/tools/NAME`, for programs that don't speak MCP. The body is the arguments, and the answer is the reply."""

import asyncio
import contextlib
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive

from agentctl.access import callers
from agentctl.access.callers import Callers
from agentctl.database import Problem
from agentctl.mcp.lines import INBOUND
from agentctl.serving import BODY_BYTES
from countersign.calls.refusals import Refusal

_SMALL_BYTES = 100_000
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_PLAIN = msgspec.json.Decoder(str | bool | int | list[str] | None)
_HUNG_UP = 499  # nobody reads it


async def answer(known: Callers, request: Request) -> Response:
    try:
        caller = await known.admit(request.scope)
    except Problem as problem:
        return callers.refusal(problem)
    length, name = request.headers.get("content-length", ""), request.path_params["name"]
    # A caller's large bodies are read one at a time, so that it can't fill the memory by sending many.
    is_small = length.isdecimal() and int(length) <= _SMALL_BYTES and "transfer-encoding" not in request.headers
    async with contextlib.nullcontext() if is_small else caller.large_request:
        try:
            given = _arguments(await _body(request))
        except Refusal as refusal:
            return _json(msgspec.json.encode(refusal.reply()), 413 if refusal.code == "too_large" else 400)
        except ClientDisconnect:
            return Response(status_code=_HUNG_UP)
        calling = asyncio.create_task(caller.agent.call(name, given, INBOUND if name == INBOUND["name"] else None))
        watching = asyncio.create_task(_cancel_on_disconnect(request.receive, calling))
        try:
            return _json(await calling)
        except asyncio.CancelledError:
            if not watching.done():
                raise
            return Response(status_code=_HUNG_UP)
        finally:
            watching.cancel()


async def _cancel_on_disconnect(receive: Receive, calling: asyncio.Task[bytes]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    calling.cancel()


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise Refusal("too_large", f"The request is larger than {BODY_BYTES:,} bytes.", "Send less at a time.")
    return body


def _arguments(body: bytearray) -> dict[str, Any]:
    try:
        body.decode()  # msgspec does not look inside the values that it leaves as they are.
        return {name: _value(raw) for name, raw in _OBJECT.decode(body or b"{}").items()}
    except (ValueError, RecursionError) as error:
        hint = 'Send the arguments by name, as in {"sql": "SELECT 1"}.'
        raise Refusal("invalid_argument", f"The body is not a JSON object: {error}", hint) from None


def _value(raw: msgspec.Raw) -> Any:
    """An object or a fraction is passed on as it was written, so that every digit of its numbers survives."""
    try:
        return _PLAIN.decode(raw)
    except msgspec.ValidationError:
        return raw.copy()


def _json(content: bytes, status: int = 200) -> Response:
    return Response(content, status, {"Cache-Control": "no-store"}, "application/json")
