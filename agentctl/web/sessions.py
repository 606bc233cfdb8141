"""Who is signed in to the review page. A session is an open connection of their own role."""

import asyncio
import hmac
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import psycopg

from agentctl import database
from agentctl.access.passwords import Identity, Passwords
from agentctl.database import Connection, Problem, Tools
from agentctl.review.wording import Notice

IDLE_SECONDS = 30 * 60
LONGEST_SECONDS = 12 * 3600
PER_ROLE = 5
_SIGNED_IN = "in."  # begins a session's cookie, so that a visitor can be told that their session has ended


@dataclass
class Session:
    connection: Connection
    role: str
    database: str
    is_approver: bool
    oversees: bool  # if not, this is a person who may only open the links of exports
    notice: Notice | None = None  # for the next page
    taken_over: dict[str, str] = field(default_factory=dict)  # each one's whole SQL, which the database does not keep
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # its connection serves one request at a time
    opened: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)

    @property
    def is_over(self) -> bool:
        now = time.monotonic()
        return self.connection.closed or now - self.used > IDLE_SECONDS or now - self.opened > LONGEST_SECONDS


class Sessions:
    def __init__(
        self,
        passwords: Passwords,
        service_url: str | None = None,
        tools: Callable[[str, Connection], Tools] | None = None,
    ) -> None:
        """`tools` says how a role's tool calls are made, if not as those of any command."""
        self._passwords, self._service_url, self._tools = passwords, service_url, tools
        self._secret = secrets.token_bytes(32)
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def form_token(self, cookie: str) -> str:
        """Only a page that was served to this cookie's browser can hold it."""
        return hmac.new(self._secret, cookie.encode(), "sha256").hexdigest()

    def find(self, cookie: str) -> Session | None:
        session = self._open.get(cookie)
        return None if session is None or session.is_over else session

    def sign_in(self, role: str, password: str, address: str = "") -> str:
        """Gives the new session's cookie."""
        connection, identity = self._passwords.sign_in(role, password, address)
        try:
            session = _session_of(connection, identity)
            connection.service_url = self._service_url
            if self._tools:
                connection.tools = self._tools(identity.role, connection)
        except Exception:
            connection.close()
            raise
        cookie = _SIGNED_IN + new_cookie()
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
            if session.turn.locked():  # A page is using it, and may be waiting for a server that will never answer.
                session.connection.hang_up()
            with session.connection.lock:
                session.connection.close()

    def sweep(self, everyone: bool = False) -> None:
        for cookie, session in self._open.copy().items():
            if everyone or session.is_over:
                self.sign_out(cookie)


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def was_signed_in(cookie: str) -> bool:
    return cookie.startswith(_SIGNED_IN)


def _session_of(connection: Connection, identity: Identity) -> Session:
    if not (identity.oversees or _is_person(connection)):
        raise Problem("That role is neither an approver nor an analyst in this database, and has no agent.")
    connection.execute("SET TimeZone = 'UTC'")
    return Session(connection, identity.role, identity.database, identity.is_approver, identity.oversees)


def _is_person(connection: Connection) -> bool:
    try:
        return bool(database.value(connection, "SELECT countersign.is_person()"))
    except psycopg.ProgrammingError:  # not installed here
        return False
