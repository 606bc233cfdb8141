"""The worker: a second connection to the database, on which all of a call's work is done.

It sends commands in one round trip, keeps their deadline, and passes on the caller's cancel.
"""

import contextlib
import select
import time
from collections.abc import Iterator

import psycopg
from psycopg import pq

from countersign.db.commands import BEGIN_READ_ONLY, ROLLBACK, Answer, Command, entry_point
from countersign.db.errors import Interrupted, Overdue, ServerError, Unavailable
from countersign.db.host import Credentials, Host

_POLL_MILLISECONDS = 100
_USUAL_SECONDS = 30.0
_GRACE_SECONDS = 1.0

# No SQL: it asks for the columns of the cursor that a runner has opened in its mode "open".
DESCRIBE_COLUMNS = Command[None]("describe")
# Nothing that a person's code leaves in the session may outlive the call. A read, which is rolled back, can leave only
# prepared statements and advisory locks.
_RESET_AFTER_READ = [Command[None]("DEALLOCATE ALL"), Command[None]("SELECT pg_catalog.pg_advisory_unlock_all()")]
_RESET = [Command[None](sql) for sql in ("RESET ALL", "CLOSE ALL", "UNLISTEN *", "DISCARD TEMP", "DISCARD SEQUENCES")]
_RESET += _RESET_AFTER_READ


@entry_point
def use_runner(
    runner: str, owner: int, mode: str, path: str, statement: str, max_rows: int, max_bytes: int
) -> bytes: ...


class Worker:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._connection: pq.abc.PGconn | None = None
        self._resets: list[Command[None]] = []
        self._memory_limit = 0
        self.secret = b""
        self.stuck_pid: int | None = None  # of a backend that went on after it was told to end
        self.notices: list[bytes] | None = None  # while this is a list, the details of notices are added to it

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def in_transaction(self) -> bool:
        return self._connection is not None and self._connection.transaction_status != pq.TransactionStatus.IDLE

    @property
    def server_version(self) -> int:
        return self._require_connection().server_version // 10000

    def connect(self) -> None:
        """Also replaces a connection that was killed while idle, which shows by its having something to read."""
        if self._connection and not self._ready(self._connection, select.POLLIN, 0):
            return
        self.close()
        credentials = self.host.credentials()
        self.secret = credentials.secret
        self._connection = connection = self._open(credentials)
        connection.notice_handler = self._keep_notice
        connection.nonblocking = 1
        connection.enter_pipeline_mode()
        self._resets, self._memory_limit = [], 0

    def close(self) -> None:
        if self._connection:
            self._connection.finish()
        self._connection = None

    def ask(self, command: Command[Answer], seconds: float = _USUAL_SECONDS, interruptible: bool = True) -> Answer:
        (result,) = self.send(command, seconds=seconds, interruptible=interruptible)
        return command.read(result.get_value(0, 0) if result.ntuples else None)

    def limit_memory(self, megabytes: int) -> None:
        if self._connection and megabytes != self._memory_limit:
            self._set_memory_limit(self._connection.backend_pid, megabytes)
            self._memory_limit = megabytes

    def commit(self, *before: Command[object]) -> None:
        # A cursor WITH HOLD would otherwise be run to its end at COMMIT, as the worker.
        self.send(*before, Command("CLOSE ALL"))
        self.host.notice_interrupts()
        self.send(Command("COMMIT"), interruptible=False)

    def rollback(self) -> None:
        if self._connection and self._connection.transaction_status != pq.TransactionStatus.IDLE:
            self.send(ROLLBACK, interruptible=False)

    def conclude(self, *commands: Command[object]) -> None:
        """Ends the call, in whatever state it has left the session."""
        self.rollback()
        reset, self._resets = self._resets, []
        try:
            if reset or commands:
                self.send(*reset, *commands, interruptible=False)
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def transaction(self, *opening: Command[object]) -> Iterator[None]:
        """Sends these commands, which begin with BEGIN, and in the end rolls back whatever has not been committed."""
        try:
            self.send(*opening)
            yield
        finally:
            self.rollback()

    def send(
        self, *commands: Command[object], seconds: float = _USUAL_SECONDS, interruptible: bool = True
    ) -> list[pq.abc.PGresult]:
        if not commands:
            return []
        connection = self._require_connection()
        if self._resets is not _RESET and any(command.entry_point == "use_runner" for command in commands):
            self._resets = _RESET_AFTER_READ if (commands[0], commands[-1]) == (BEGIN_READ_ONLY, ROLLBACK) else _RESET
        results: list[pq.abc.PGresult] = []
        try:
            for command in commands:
                if command is DESCRIBE_COLUMNS:
                    connection.send_describe_portal(b"countersign_columns")
                else:
                    secret = (self.secret,) if command.entry_point else ()
                    connection.send_query_params(command.sql.encode(), secret + command.parameters)
            connection.pipeline_sync()
            deadline = time.monotonic() + seconds
            try:
                while not self._receive(connection, results):
                    if interruptible:
                        self.host.notice_interrupts()
                    if time.monotonic() > deadline:
                        raise Overdue
            except (Interrupted, Overdue):
                self._stop(connection)
                raise
        except psycopg.OperationalError as error:
            self.close()
            raise Unavailable(str(error)) from error
        for command, result in zip(commands, results, strict=False):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise ServerError(result, command)
        return results

    def _require_connection(self) -> pq.abc.PGconn:
        if self._connection is None:
            raise Unavailable("the worker's connection was lost")
        return self._connection

    def _open(self, credentials: Credentials) -> pq.abc.PGconn:
        return self.host.connect(credentials)

    def _set_memory_limit(self, pid: int, megabytes: int) -> None:
        self.host.limit_memory(pid, megabytes)

    def _receive(self, connection: pq.abc.PGconn, results: list[pq.abc.PGresult]) -> bool:
        """Gathers results for one polling interval. True once they are all there."""
        until = time.monotonic() + _POLL_MILLISECONDS / 1000
        while (left := until - time.monotonic()) > 0:
            self._ready(connection, select.POLLIN | (select.POLLOUT if connection.flush() else 0), left * 1000)
            connection.consume_input()
            while not connection.is_busy():
                result = connection.get_result()
                if connection.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError(connection.get_error_message())
                if result is not None:
                    if result.status == pq.ExecStatus.PIPELINE_SYNC:
                        return True
                    results.append(result)
        return False

    def _stop(self, connection: pq.abc.PGconn) -> None:
        """Cancels, and terminates a worker whose code catches the cancel."""
        pid, deadline = connection.backend_pid, time.monotonic() + _GRACE_SECONDS
        with contextlib.suppress(psycopg.OperationalError, ProcessLookupError):
            while time.monotonic() < deadline:
                self.host.cancel(pid)
                if self._receive(connection, []):
                    return
            self.host.terminate(pid)
            # A backend that ends sends a last error message. Silence means that it is still computing.
            if not self._ready(connection, select.POLLIN, _GRACE_SECONDS * 1000):
                self.stuck_pid = pid
        self.close()

    @staticmethod
    def _ready(connection: pq.abc.PGconn, events: int, milliseconds: float) -> bool:
        poller = select.poll()
        poller.register(connection.socket, events)
        return bool(poller.poll(milliseconds))

    def _keep_notice(self, notice: pq.abc.PGresult) -> None:
        if self.notices is not None:
            self.notices.append(notice.error_field(pq.DiagnosticField.MESSAGE_DETAIL) or b"")
