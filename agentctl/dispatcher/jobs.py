"""The jobs that the dispatcher's loop runs. Each does one piece of work, and says whether there may be more."""

import time
from collections.abc import Callable
from typing import Any

from agentctl.dispatcher.desks import Desk
from agentctl.dispatcher.sending import Message, Outcome, Transport

Job = Callable[[Desk], bool]
Log = Callable[[str, dict[str, Any]], None]
_MAINTAIN_SECONDS = 300


class Deliveries:
    def __init__(self, transports: dict[str, Transport], log: Log) -> None:
        self._transports, self._log = transports, log
        # How the last delivery ended, kept until the database has recorded it, so that an outage does not lose it.
        self._unreported: tuple[Message, Outcome] | None = None

    def __call__(self, desk: Desk) -> bool:
        self.report(desk)
        claimed = desk.perform("claim_message", channels=list(self._transports))["message"]
        if claimed is None:
            return False
        message = Message(**claimed)
        outcome = self._transports[message.channel].send(message)
        self._unreported = message, outcome
        try:
            self.report(desk)
        finally:
            said = {"message_id": message.message_id, "attempt": message.attempt, "outcome": outcome.kind}
            self._log(message.channel, said | {"note": outcome.note, "detail": outcome.detail or None})
        return True

    @property
    def has_unreported(self) -> bool:
        return self._unreported is not None

    def report(self, desk: Desk) -> bool:
        if self._unreported:
            message, outcome = self._unreported
            desk.perform(
                "report_delivery",
                message_id=message.message_id,
                attempt=message.attempt,
                outcome=outcome.kind,
                note=outcome.note,
                retry_seconds=outcome.retry_seconds,
            )
            self._unreported = None
        return False


def run_automation(log: Log, desk: Desk) -> bool:
    ran = desk.perform("run_due")["ran"]
    if ran:
        said = {"agent": ran["agent"], "name": ran["name"], "row_count": ran["row_count"]}
        log(ran["kind"], said | {"error": ran["error"] and ran["error"]["message"]})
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
