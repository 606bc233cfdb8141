"""Answers plain tool calls for `stdio` without the SDK, whose routing takes about as long as a short query.
It takes a call only once the SDK has answered one with the same protocol metadata (its envelope), and adds to its
result what the SDK added then. Handshakes, confirms, undos and anything malformed stay with the SDK.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.context import CallNext, HandlerResult

from agentctl.mcp import consent, replies
from agentctl.mcp.agent import Agent

_log = logging.getLogger(__name__)


class _Parameters(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}
    meta: dict[str, Any] = msgspec.field(name="_meta", default_factory=dict)


class _Message(msgspec.Struct, tag_field="method"):
    jsonrpc: Literal["2.0"]


class _Call(_Message, tag="tools/call"):
    id: int | str
    params: _Parameters


class _Cancellation(_Message, tag="notifications/cancelled"):
    params: dict[str, int | str | dict[str, Any] | None]


_decoder = msgspec.json.Decoder(_Call | _Cancellation)


class Shortcut:
    def __init__(self, agent: Agent, write: Callable[[bytes], None]) -> None:
        self._agent, self._write = agent, write
        self._envelope: dict[str, Any] | None = None
        self._wrapping: dict[str, Any] = {}
        self._running: dict[asyncio.Task[None], int | str] = {}

    async def learn(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        """Runs as middleware of the SDK, to note the envelope of a call and what the SDK adds to its result."""
        result = await call_next(ctx)
        if ctx.method == "tools/call" and isinstance(result, dict) and "content" in result:
            self._envelope = _envelope((ctx.params or {}).get("_meta") or {})
            self._wrapping = {
                name: result[name] for name in result.keys() - {"content", "structuredContent", "isError"}
            }
        return result

    def takes(self, line: bytes) -> bool:
        """Starts to answer the line if it can. If not, the caller must pass the line on to the SDK."""
        try:
            message = _decoder.decode(line)
        except (ValueError, RecursionError):
            return False
        if isinstance(message, _Cancellation):
            for answering, request_id in self._running.items():
                if request_id == message.params.get("requestId") and not answering.cancelling():
                    answering.cancel()
            return False
        if message.params.name in consent.ASKED_ABOUT or _envelope(message.params.meta) != self._envelope:
            return False
        answering = asyncio.create_task(self._answer(message))
        self._running[answering] = message.id
        answering.add_done_callback(self._running.pop)
        return True

    async def close(self) -> None:
        for answering in self._running:
            answering.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _answer(self, call: _Call) -> None:
        name = call.params.name
        try:
            reply = await self._agent.call(name, call.params.arguments)
            outcome = {"result": replies.result(name, reply, msgspec.Raw) | self._wrapping}
        except Exception:
            _log.exception("The call of %r failed", name)
            outcome = {"error": {"code": types.INTERNAL_ERROR, "message": "Internal server error"}}
        self._write(msgspec.json.encode({"jsonrpc": "2.0", "id": call.id, **outcome}) + b"\n")


def _envelope(meta: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in meta.items() if name.startswith("io.modelcontextprotocol/")}
