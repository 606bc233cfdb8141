"""The dispatcher's main loop. It runs the jobs in turn, outlasts an outage, and stops only between jobs."""

import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator

import psycopg

from agentctl import database
from agentctl.dispatcher import jobs
from agentctl.dispatcher.desks import Desk
from agentctl.dispatcher.jobs import Job, Log
from agentctl.dispatcher.outbox import Outbox, Outlets
from countersign.db.errors import Unavailable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Loop:
    def __init__(self, desk: Desk, outlets: Outlets, log: Log) -> None:
        """Raises if Countersign is missing or the role is too weak, which no waiting would cure."""
        desk.perform("status")
        self._desk, self._log, self._channels = desk, log, outlets.names
        self._stopping = self.has_failed = False
        self._troubles: dict[Job, str] = {}
        self._senders = jobs.Deliveries(outlets.transports, log), Outbox(outlets, log)
        self.jobs: list[Job] = [jobs.Maintenance(log), *self._senders, functools.partial(jobs.run_automation, log)]
        self.jobs.append(functools.partial(jobs.run_backfill, log))

    def run(self, interval: float | None) -> None:
        """With no interval, only until nothing is left to do."""
        self._log("started", {"delivers": ", ".join(self._channels) or "nothing: give --smtp-url or --sms-url"})
        while not self._stopping:
            busy = [self._attempt(job) for job in self.jobs if not self._stopping]
            if not any(busy):
                if interval is None:
                    break
                self._sleep(interval)
        for sender in self._senders:
            if sender.has_unreported:
                self._attempt(sender.report)
        self._log("stopped", {})

    @contextlib.contextmanager
    def in_background(self, interval: float, on_end: Callable[[], None]) -> Iterator[None]:
        """`on_end` is called however the loop ends. Leaving the block waits for the job in hand."""

        def run() -> None:
            try:
                self.run(interval)
            finally:
                on_end()

        thread = threading.Thread(target=run, name="dispatcher", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping = True
            thread.join()

    @contextlib.contextmanager
    def noting_signals(self) -> Iterator[None]:
        def stop(number: int, frame: object) -> None:
            self._stopping = True
            # A second signal ends the process at once, without finishing the job in hand.
            signal.signal(number, signal.SIG_DFL)

        earlier = {number: signal.signal(number, stop) for number in _SIGNALS}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _attempt(self, job: Job) -> bool:
        """One job's failure holds up no other. It is logged once, however long it lasts."""
        try:
            more = job(self._desk)
        except (psycopg.Error, Unavailable) as error:
            said = database.message_of(error) if isinstance(error, psycopg.Error) else str(error)
            trouble = said.partition("\n")[0]
            if trouble not in self._troubles.values():
                self._log("error", {"message": trouble})
            self._troubles[job], self.has_failed = trouble, True
            return False
        self._troubles.pop(job, None)
        return more

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._stopping and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
