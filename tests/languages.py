"""A server whose messages are not in English."""

import psycopg
import pytest

from devtools.server import MissingLanguage, Server, has_translations
from tests.acceptance.programs import missing
from tests.harness import ROLES, Session
from tests.hosts import add_administrator


def server_speaking(language="de_DE"):
    """With the usual roles. Use it in a `with`."""
    if not has_translations():
        pytest.skip("This build of PostgreSQL has only English messages.")
    try:
        server = Server(language=language)
    except MissingLanguage as error:
        missing(str(error))
    with Session(server.dsn()).connection as connection, pytest.raises(psycopg.errors.DivisionByZero) as failure:
        connection.execute("SELECT 1 / 0")
    if failure.value.diag.message_primary == "division by zero":
        server.stop()
        missing(f"PostgreSQL's messages for {language} are not installed.")
    server.add_role(*ROLES)
    add_administrator(server)
    return server


def unpin(db):
    """Lets the worker speak the server's language. Call it before the first call of any agent."""
    db.execute(f"ALTER ROLE {db.value('SELECT countersign_private.role_name(%s)', 'worker')} RESET lc_messages")
    return db
