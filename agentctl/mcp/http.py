"""`agentctl mcp --http`: serves any number of agents. The bearer token is an agent's key, which PostgreSQL checks."""

import hashlib

import anyio
import psycopg
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentctl import serving
from agentctl.database import Problem
from agentctl.mcp.agent import Agent
from agentctl.mcp.pool import Pool, Unreachable
from agentctl.mcp.server import Context, build
from countersign.policy import limits

_HOW = "Send Authorization: Bearer LOGIN:KEY, with the user and password of the agent's URL."


class Gateway:
    """An ASGI application that lets no request reach the SDK without a key."""

    def __init__(self, dsn: str) -> None:
        self._dsn, self._default_login = dsn, str(conninfo_to_dict(dsn).get("user") or "")
        self._agents: dict[bytes, Agent] = {}
        self._app = build(_agent_of).streamable_http_app(
            # serving.SameSite has checked Host and Origin, before a key was tried.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            max_request_body_size=2 * limits.ARGUMENT_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            for agent in self._agents.values():
                await agent.pool.close()
            return
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        login, _, key = token.strip().rpartition(":")
        login = login or self._default_login
        try:
            # Given no password, libpq would look for one in this server's environment.
            if not (scheme.lower() == "bearer" and login and key):
                raise Unreachable("no key was sent.")
            scope["agent"] = await self._admit(login, key)
            # With this, the SDK refuses an MCP session's id from any login but the one that opened it.
            scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=login, scopes=[]))
        except (Unreachable, Problem, psycopg.Error) as error:
            serving.log.warning("Refused %r: %r", login, str(error))
            return await (await self._refusal(was_tried=bool(login and key)))(scope, receive, send)
        await self._app(scope, receive, send)

    async def _admit(self, login: str, key: str) -> Agent:
        digest = hashlib.sha256(f"{login}:{key}".encode()).digest()
        agent = self._agents.get(digest)
        try:
            if agent:
                await agent.pool.check()
            else:
                agent = Agent(Pool(make_conninfo(self._dsn, user=login, password=key), needs_password=True))
                await agent.introduce()
        except BaseException:
            if agent:
                self._agents.pop(digest, None)
                await agent.pool.close()
            raise
        kept = self._agents.setdefault(digest, agent)
        if kept is not agent:  # Another request with the same key was admitted meanwhile.
            await agent.pool.close()
        return kept

    async def _refusal(self, was_tried: bool) -> JSONResponse:
        """A client that is told 401 gives its key up, so an outage must not look like one."""
        if was_tried and not await anyio.to_thread.run_sync(serving.database_answers, self._dsn):
            return JSONResponse({"error": "unavailable", "error_description": "The database does not answer."}, 503)
        body = {"error": "invalid_token", "error_description": f"No agent's key was accepted. {_HOW}"}
        return JSONResponse(body, 401, {"WWW-Authenticate": 'Bearer realm="countersign"'})


def _agent_of(context: Context) -> Agent:
    assert context.request is not None
    agent: Agent = context.request.scope["agent"]
    return agent
