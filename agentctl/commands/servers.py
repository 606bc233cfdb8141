"""The commands that start a server: `mcp` for agents, and `web` for people."""

from collections.abc import Callable
from typing import Any

import click

from agentctl import output
from agentctl.extras import needing
from agentctl.options import dsn_option, resolve_dsn


def _listening(port: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    options = (
        click.option("--public-url", metavar="URL", help="The address of the HTTPS proxy in front, if there is one."),
        click.option("--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 takes any."),
        click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, give --public-url too."),
    )

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in options:
            command = option(command)
        return command

    return decorate


@click.command()
@dsn_option
@click.option("--http", is_flag=True, help="Serve streamable HTTP at /mcp. Each client sends its agent's key.")
@_listening(8765)
def mcp(dsn: str | None, http: bool, host: str, port: int, public_url: str | None) -> None:
    """Serve an agent's tools to an MCP client.

    On stdio, the DSN is the agent's URL. With --http it only names the server and the database.
    """
    with needing("mcp"):
        import asyncio

        from agentctl import serving
        from agentctl.mcp import stdio
        from agentctl.mcp.http import Gateway
    if http:
        gateway, site = Gateway(resolve_dsn(dsn)), serving.listen(host, port, public_url)
        output.say(f"MCP is served at {site.url}/mcp")
        serving.server(gateway, site).run([site.listener])
        return
    source = click.get_current_context().get_parameter_source
    if any(source(name) is click.ParameterSource.COMMANDLINE for name in ("host", "port", "public_url")):
        raise click.UsageError("--host, --port and --public-url go with --http.")
    # psycopg can't use the loop that Windows has by default.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(stdio.serve(resolve_dsn(dsn)))


@click.command()
@dsn_option
@_listening(8764)
def web(dsn: str | None, host: str, port: int, public_url: str | None) -> None:
    """Serve the review page.

    The DSN only names the server and the database: people sign in with their own roles.
    """
    with needing("web"):
        from agentctl import serving
        from agentctl.web.app import build
    site = serving.listen(host, port, public_url)
    app = build(resolve_dsn(dsn), site)
    output.say(f"The review page is at {site.url}")
    serving.server(app, site).run([site.listener])
