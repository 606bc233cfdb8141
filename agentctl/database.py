"""How the commands, the review page and the dispatcher connect and call Countersign's SQL functions."""

import functools
import json
import sys
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import sql
from psycopg.types.json import set_json_loads

Connection = psycopg.Connection[tuple[Any, ...]]
Record = dict[str, Any]


def _whole_number(digits: str) -> int | Decimal:
    """Python refuses to read or print an int of thousands of digits, which a numeric column can hold."""
    return int(digits) if len(digits) < sys.int_info.str_digits_check_threshold else Decimal(digits)


# JSON numbers are read as Decimal, because a float would lose digits of a numeric column.
exact_loads = functools.partial(json.loads, parse_float=Decimal, parse_int=_whole_number)


class Problem(Exception):
    """Something for the user to put right."""

    def __init__(self, message: str, hint: str | None = None, reply: Record | None = None) -> None:
        super().__init__(message)
        self.hint, self.reply = hint, reply


def message_of(error: psycopg.Error) -> str:
    """The server's message, or libpq's if the error did not come from the server."""
    return error.diag.message_primary or str(error).strip()


def connect(dsn: str, **options: Any) -> Connection:
    connection = psycopg.connect(
        dsn, autocommit=True, client_encoding="UTF8", fallback_application_name="agentctl", **options
    )
    set_json_loads(exact_loads, connection)
    # An install creates a role on another connection. Under a stricter isolation level, which a database may have as
    # its default, the install's own transaction would not see that role.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    return connection


def value(connection: Connection, query: Any, *parameters: Any) -> Any:
    row = connection.execute(query, parameters or None).fetchone()
    return row and row[0]


def call(connection: Connection, function: str, /, **arguments: Any) -> Record:
    """The function's reply, which may be a refusal."""
    named = sql.SQL(", ").join(sql.SQL("{} => %s").format(sql.Identifier(name)) for name in arguments)
    reply: Record = value(
        connection, sql.SQL("SELECT countersign.{}({})").format(sql.Identifier(function), named), *arguments.values()
    )
    return reply


def require(reply: Record) -> Record:
    """The reply, unless it is a refusal: that is raised as a Problem."""
    if "error" in reply:
        raise Problem(f"{reply['error']['message']} [{reply['error']['code']}]", reply["error"]["hint"], reply)
    return reply


def call_or_raise(connection: Connection, function: str, /, **arguments: Any) -> Record:
    return require(call(connection, function, **arguments))


def records(connection: Connection, query: str, *parameters: Any) -> list[Record]:
    """The rows of a query, as to_jsonb writes them."""
    return [
        row[0] for row in connection.execute(f"SELECT to_jsonb(q) FROM ({query}) AS q".encode(), parameters or None)
    ]
