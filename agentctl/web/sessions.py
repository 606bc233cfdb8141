"""Who is signed in to the review page. A session is an open connection, so the password need not be kept."""

import hmac
import secrets
import threading
import time
from dataclasses import dataclass, field

import psycopg

from agentctl import database, serving
from agentctl.database import Connection, Problem

IDLE_SECONDS = 30 * 60
LONGEST_SECONDS = 12 * 3600
PER_ROLE = 5

# Reads the catalog, because naming the views would raise an error for a role that may not use their schema.
_RIGHTS = """
SELECT c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'countersign' AND c.relname IN ('pending_proposals', 'ai_usage_summary')
  AND has_table_privilege(c.oid, 'SELECT')"""


@dataclass
class Notice:
    tone: str  # good, caution or bad
    lines: list[str]


@dataclass
class Session:
    connection: Connection
    role: str
    database: str
    is_approver: bool
    oversees: bool  # if not, this is a person who may only open the links of exports
    notice: Notice | None = None  # for the next page
    opened: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)

    @property
    def is_over(self) -> bool:
        now = time.monotonic()
        return self.connection.closed or now - self.used > IDLE_SECONDS or now - self.opened > LONGEST_SECONDS


class Sessions:
    def __init__(self, dsn: str) -> None:
        self._dsn, self._secret = dsn, secrets.token_bytes(32)
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def form_token(self, cookie: str) -> str:
        """Only a page that was served to this cookie's browser can hold it."""
        return hmac.new(self._secret, cookie.encode(), "sha256").hexdigest()

    def find(self, cookie: str) -> Session | None:
        session = self._open.get(cookie)
        return None if session is None or session.is_over else session

    def sign_in(self, role: str, password: str) -> str:
        """Gives the new session's cookie."""
        connection = self._connect(role, password)
        try:
            session = _session_of(connection)
        except Exception:
            connection.close()
            raise
        cookie = new_cookie()
        with self._lock:
            self._open[cookie] = session
            surplus = [other for other, held in self._open.items() if held.role == session.role][:-PER_ROLE]
        for other in surplus:
            self.sign_out(other)
        return cookie

    def sign_out(self, cookie: str) -> None:
        with self._lock:
            session = self._open.pop(cookie, None)
        if session:
            with session.connection.lock:  # A page may still be using it.
                session.connection.close()

    def sweep(self, everyone: bool = False) -> None:
        for cookie, session in self._open.copy().items():
            if everyone or session.is_over:
                self.sign_out(cookie)

    def _connect(self, role: str, password: str) -> Connection:
        wrong = Problem("PostgreSQL did not accept that role and password.")
        # libpq would fill in an empty role or password from this server's environment. A NUL would end the connection
        # string early, and so drop the host.
        if not role or not password or "\0" in role + password:
            raise wrong
        try:
            return database.connect(self._dsn, user=role, password=password, connect_timeout=10)
        except psycopg.OperationalError as error:
            serving.log.warning("Refused %r: %r", role, str(error).strip())
            raise wrong if serving.database_answers(self._dsn) else Problem("The database does not answer.") from None


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def _session_of(connection: Connection) -> Session:
    if not connection.pgconn.used_password:
        raise Problem(
            "PostgreSQL did not check the password, so this page can't tell who you are.",
            "pg_hba.conf must ask for a password on connections from this server.",
        )
    readable = {name for (name,) in connection.execute(_RIGHTS)}
    if not (readable or _is_person(connection)):
        raise Problem("That role is neither an approver nor an analyst in this database, and has no agent.")
    connection.execute("SET TimeZone = 'UTC'")
    role, name = connection.execute("SELECT session_user::text, current_database()::text").fetchall()[0]
    return Session(connection, role, name, is_approver="pending_proposals" in readable, oversees=bool(readable))


def _is_person(connection: Connection) -> bool:
    try:
        return bool(database.value(connection, "SELECT countersign.is_person()"))
    except psycopg.ProgrammingError:  # not installed here
        return False
