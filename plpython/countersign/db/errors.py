"""The ways in which a command sent to PostgreSQL can fail. calls/failures.py turns them into refusals."""

from psycopg import pq

_MESSAGE_BYTES = 4000


class ServerError(Exception):
    """An error of PostgreSQL's, uncleaned. It may hold what an agent must not see."""

    def __init__(self, result: pq.abc.PGresult, command: object) -> None:
        def field(code: pq.DiagnosticField) -> str | None:
            value = result.error_field(code)
            return None if value is None else value.decode(errors="replace")

        fields = pq.DiagnosticField
        self.command = command  # the one that failed, of those that were sent together
        self.state = field(fields.SQLSTATE) or "08006"
        message = result.error_field(fields.MESSAGE_PRIMARY) or b"the connection was lost"
        # The message may quote a value of any size. When it is cut, a closing quote still marks that part as a value.
        self.message = message[:_MESSAGE_BYTES].decode(errors="replace") + '…"' * (len(message) > _MESSAGE_BYTES)
        self.hint = field(fields.MESSAGE_HINT)
        self.context = field(fields.CONTEXT) or ""
        # Where in PostgreSQL's source it was raised. Unlike the message, that is the same in every language.
        self.file, self.routine = field(fields.SOURCE_FILE), field(fields.SOURCE_FUNCTION)
        self.schema, self.table = field(fields.SCHEMA_NAME), field(fields.TABLE_NAME)
        self.column, self.constraint = field(fields.COLUMN_NAME), field(fields.CONSTRAINT_NAME)
        super().__init__(f"{self.state} {self.message}")


class Overdue(Exception):
    """The commands ran past their deadline, and have been stopped."""


class LockConflict(Exception):
    """The worker has waited too long for a lock, has been in a deadlock, or has given way to the application."""


class Unavailable(Exception):
    """The worker can't be reached."""


class WrongCredentials(Unavailable):
    """The worker's password is lost or not accepted, as after a restore. An install renews it."""


class Interrupted(BaseException):
    """The caller has cancelled the call. Not an Exception, so that no handler takes it for a failure of its own."""
