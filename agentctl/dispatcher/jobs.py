"""The jobs that the dispatcher's loop runs. Each does one piece of work, and says whether there may be more."""

import time
from collections.abc import Callable
from typing import Any

from agentctl.dispatcher.desks import Desk
from agentctl.dispatcher.sending import Message, Outcome, Transport

Job = Callable[[Desk], bool]
Log = Callable[[str, dict[str, Any]], None]
_MAINTAIN_SECONDS = 300


class Sending:
    """What the jobs that work through a queue have in common: they record how each attempt ended."""

    def __init__(self, log: Log, report_function: str) -> None:
        self._log, self._report_function = log, report_function
        # How the last attempt ended, kept until the database has recorded it, so that an outage does not lose it.
        self._unreported: dict[str, Any] | None = None

    @property
    def has_unreported(self) -> bool:
        return self._unreported is not None

    def report(self, desk: Desk) -> bool:
        if self._unreported:
            desk.perform(self._report_function, **self._unreported)
            self._unreported = None
        return False

    def _conclude(self, desk: Desk, event: str, which: dict[str, Any], outcome: Outcome, **logged: Any) -> None:
        """`which` holds the report's arguments that are the queue's own."""
        said = which | {"outcome": outcome.kind, "note": outcome.note}
        self._unreported = said | {"retry_seconds": outcome.retry_seconds}
        try:
            self.report(desk)
        finally:
            self._log(event, logged | said | {"detail": outcome.detail or None})


class Deliveries(Sending):
    """Sends the messages that agents have drafted."""

    def __init__(self, transports: dict[str, Transport], log: Log) -> None:
        super().__init__(log, "report_delivery")
        self._transports = transports

    def __call__(self, desk: Desk) -> bool:
        self.report(desk)
        claimed = desk.perform("claim_message", channels=list(self._transports))["message"]
        if claimed is None:
            return False
        message = Message(**claimed)
        outcome = self._transports[message.channel].send(message)
        which = {"message_id": message.message_id, "attempt": message.attempt, "provider_id": outcome.provider_id}
        self._conclude(desk, message.channel, which, outcome)
        return True


def run_automation(log: Log, desk: Desk) -> bool:
    ran = desk.perform("run_due")["ran"]
    if ran:
        said = {"agent": ran["agent"], "name": ran["name"], "row_count": ran["row_count"]}
        log(ran["kind"], said | {"error": ran["error"] and ran["error"]["message"]})
    return ran is not None


def run_backfill(log: Log, desk: Desk) -> bool:
    ran = desk.perform("run_backfill")["ran"]
    if ran and (ran["error"] or ran["state"] not in ("previewing", "running", "undoing")):
        log("backfill", ran)
    return ran is not None


class Maintenance:
    def __init__(self, log: Log) -> None:
        self._log, self._due = log, time.monotonic()

    def __call__(self, desk: Desk) -> bool:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _MAINTAIN_SECONDS
            reply = desk.perform("maintain")
            if counts := {name: count for name, count in reply.items() if count and name != "ok"}:
                self._log("maintain", counts)
        return False
