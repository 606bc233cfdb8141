"""Calls the administrator's functions. Those that need Python run here if the database can't run them itself."""

import json
from typing import Any

import psycopg

from agentctl import database
from agentctl.database import Connection, Problem, Record
from agentctl.extras import needing

_IN_PYTHON = {"apply_policy", "draft_policy", "create_key", "doctor"}
_ADMINISTRATOR = """SELECT nspowner::regrole::text AS name, pg_has_role(nspowner, 'MEMBER') AS is_member
                    FROM pg_namespace WHERE nspname = 'countersign'"""
# As the SQL functions of the other host have them.
SETTINGS = (
    "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on;"
    "SET LOCAL client_min_messages = warning"
)


def has_service_host(connection: Connection) -> bool:
    """By the catalog, so that it also answers where Countersign is missing or older."""
    query = "SELECT to_regprocedure('countersign.doctor_rows(text)') IS NOT NULL"
    return bool(database.value(connection, query))


def call(connection: Connection, function: str, /, **arguments: Any) -> Record:
    if function not in _IN_PYTHON or not has_service_host(connection):
        return database.call(connection, function, **arguments)
    with connection.transaction():
        connection.execute(SETTINGS)
        if function == "doctor" and not database.records(connection, _ADMINISTRATOR)[0]["is_member"]:
            return operate(connection, "doctor_for_operator")
        become_administrator(connection)
        if function in ("apply_policy", "doctor"):
            connection.execute("SET LOCAL lock_timeout = '500ms'")
        return operate(connection, function, **arguments)


def become_administrator(connection: Connection) -> None:
    """For this transaction, so that whatever is made has one owner, whichever member of it has connected."""
    (owner,) = database.records(connection, _ADMINISTRATOR)
    if not owner["is_member"]:
        raise Problem(f"Only {owner['name']} may do this here.", "Connect as the role that installed Countersign.")
    connection.execute(f"SET LOCAL ROLE {owner['name']}".encode())


def operate(connection: Connection, operation: str, /, **arguments: Any) -> Record:
    """In an open transaction. Raises what the SQL function of the other host would."""
    with needing("service"):
        import pglast  # noqa: F401

        from countersign import engine
        from countersign.db.session import SessionError
        from countersign.hosts.service.session import Connected
    try:
        with connection.transaction():
            reply = engine.administer(Connected(connection), None, operation, arguments)
            if "sqlstate" in reply:
                raise psycopg.Rollback
    except SessionError as error:
        raise error.__cause__ or error from None
    if "sqlstate" in reply:
        connection.execute("SELECT countersign_private.raise_error(%s)", [json.dumps(reply)])
    return reply
