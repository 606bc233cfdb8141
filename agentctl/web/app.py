"""Builds the application of the review page: every page, under headers that let a browser load no more."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentctl.access.passwords import Passwords
from agentctl.serving import Site
from agentctl.web import batches, changes, exports, proposals, signing_in, usage
from agentctl.web.sessions import Sessions

_TOPICS = (signing_in, proposals, changes, batches, exports, usage)
_SWEEP_SECONDS = 60
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; "
        "base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Under no-referrer, a browser would send our own forms with the Origin null.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def build(dsn: str, site: Site, service_url: str | None = None) -> ASGIApp:
    """For `agentctl web`, which serves nothing else."""
    return pages_of(Sessions(Passwords(dsn), service_url), site)


def pages_of(sessions: Sessions, site: Site) -> ASGIApp:
    static = Mount("/static", StaticFiles(packages=[("agentctl.web", "static")]))
    routes = [*(route for topic in _TOPICS for route in topic.ROUTES), static]
    app = Starlette(routes=routes, lifespan=lambda app: sweeping(sessions))
    app.state.sessions = sessions
    app.state.is_https = site.url.startswith("https:")
    # Browsers share cookies among the ports of a host, so the name holds the port to keep two servers apart.
    app.state.cookie_name = f"{'__Host-' * app.state.is_https}countersign-{site.listener.getsockname()[1]}"

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, sending)

    return with_headers


@contextlib.asynccontextmanager
async def sweeping(sessions: Sessions) -> AsyncIterator[None]:
    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await run_in_threadpool(sessions.sweep)

    sweeper = asyncio.create_task(sweep())
    yield
    sweeper.cancel()
    await run_in_threadpool(sessions.sweep, everyone=True)
