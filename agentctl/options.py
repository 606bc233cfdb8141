"""The options that the commands share: --dsn, with the connection that it opens, --service and --json."""

import functools
from collections.abc import Callable
from typing import Any

import click

from agentctl import database

_DSN_HELP = "Connection URL or string. Else $DATABASE_URL, else libpq's PG* variables."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dsn_option = click.option("--dsn", help=_DSN_HELP)
service_option = click.option(
    "--service",
    "service_url",
    metavar="URL",
    envvar="COUNTERSIGN_SERVICE",
    show_envvar=True,
    help="Send tool calls to this `agentctl serve`. By default the database says where they go.",
)


def resolve_dsn(dsn: str | None) -> str:
    """--dsn may stand after the command or before it."""
    return dsn or click.get_current_context().find_root().params.get("dsn") or ""


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --dsn, and passes an open connection as the first argument."""

    @dsn_option
    @functools.wraps(command)
    def run(dsn: str | None, **arguments: Any) -> None:
        with database.connect(resolve_dsn(dsn)) as connection:
            command(connection, **arguments)

    return run


def calling_tools(command: Callable[..., None]) -> Callable[..., None]:
    """As `connected`, for a command that calls tools. Adds --service too."""

    @connected
    @service_option
    @functools.wraps(command)
    def run(connection: database.Connection, service_url: str | None, **arguments: Any) -> None:
        connection.service_url = service_url
        command(connection, **arguments)

    return run
