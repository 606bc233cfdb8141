"""Turns an MCP tool call into a call of the SQL function, as one agent. Even a failure comes back as a JSON reply."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from agentctl.database import Problem, Record, exact_loads, message_of
from agentctl.mcp import arguments
from agentctl.mcp.pool import Pool, Unreachable
from countersign.calls.refusals import Refusal
from countersign.db.names import did_you_mean
from countersign.registry import REGISTRY

_NOT_AN_AGENT = "Use the URL that agentctl key create printed. Any other login would give a model that role's rights."


class Agent:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        # Starts with every tool, also those that this agent is not offered. A call of one then reaches the database,
        # which logs the attempt and says why it is refused.
        self._known: dict[str, Record] = {name: tool.listing() for name, tool in REGISTRY.tools.items()}

    async def introduce(self) -> None:
        """Raises Unreachable, or a Problem if the login is not an agent's."""
        try:
            reply = exact_loads(await self.pool.fetch(_query("list_tools", ()), ()))
        except psycopg.errors.InsufficientPrivilege:
            raise Problem("This login is not an agent.", _NOT_AN_AGENT) from None
        tools = {tool["name"]: tool for tool in reply.get("tools", [])}
        if "approve_write" in tools or reply.get("error", {}).get("code") == "not_permitted":
            raise Problem("This login is not an agent.", _NOT_AN_AGENT)
        self._known |= tools

    async def list_tools(self) -> Record:
        reply = await self.ask("list_tools")
        self._known |= {tool["name"]: tool for tool in reply.get("tools", [])}
        return reply

    async def ask(self, name: str, /, **given: Any) -> Record:
        reply: Record = exact_loads(await self.call(name, given))
        return reply

    async def call(self, name: str, given: Mapping[str, Any]) -> bytes:
        try:
            return await self._send(*await self._function(name, given))
        except Refusal as refusal:
            return msgspec.json.encode(refusal.reply())

    async def _function(self, name: str, given: Mapping[str, Any]) -> tuple[str, Record]:
        if name not in self._known:
            listed = [tool["name"] for tool in (await self.list_tools()).get("tools", [])]
            if name not in listed:
                hint = did_you_mean(name[:100], listed) + "list_tools shows what you may use."
                raise Refusal("not_found", f"You have no tool named {name[:100]}.", hint)
        tool = self._known[name]
        if tool.get("report"):
            return "run_report", {"name": name, "arguments": msgspec.json.encode(given).decode()}
        return name, arguments.bind(tool, given)

    async def _send(self, function: str, values: Record) -> bytes:
        try:
            return await self.pool.fetch(_query(function, tuple(values)), tuple(values.values()))
        except Unreachable as error:
            raise Refusal(
                "unavailable", f"Nothing was sent: {error}", "Try again shortly, or tell your person."
            ) from None
        except psycopg.DataError as error:
            raise Refusal("invalid_argument", message_of(error), "Correct the argument.") from None
        except psycopg.Error as error:
            hint = "The call may have taken effect. list_proposals shows that, and a confirm or undo is safe to repeat."
            raise Refusal("unavailable", message_of(error), hint) from None


@functools.lru_cache(maxsize=256)
def _query(function: str, names: tuple[str, ...]) -> bytes:
    named = ", ".join(f"{sql.Identifier(name).as_string()} => ${place}" for place, name in enumerate(names, 1))
    return f"SELECT countersign.{sql.Identifier(function).as_string()}({named})".encode()
