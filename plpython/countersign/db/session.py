"""The administrator's own session. Unlike a call, administration works in its caller's transaction."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

LOCK_NOT_AVAILABLE = "55P03"


class SessionError(Exception):
    def __init__(self, message: str, state: str | None) -> None:
        super().__init__(message)
        self.state = state


class Session(ABC):
    @abstractmethod
    def rows(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        """Runs one statement. Its parameters are $1, $2 and so on: text, boolean, bigint or text[]."""

    @abstractmethod
    def execute(self, sql: str) -> None:
        """Runs any number of statements."""

    @abstractmethod
    def subtransaction(self) -> AbstractContextManager[object]:
        """Rolled back if an exception leaves it."""

    def column(self, sql: str, *parameters: Any) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: Any) -> Any:
        return next(iter(self.column(sql, *parameters)), None)
