"""The dispatcher's main loop. It runs the jobs in turn, reconnects after an outage, and stops only between jobs."""

import contextlib
import signal
import time
from collections.abc import Iterator, Sequence

import psycopg

from agentctl import database
from agentctl.dispatcher.jobs import Job, Log

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# With these keepalives, a server that vanishes without closing the connection is noticed in a minute, not two hours.
_NETWORK = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}


class Loop:
    def __init__(self, dsn: str, log: Log) -> None:
        self._dsn, self._log = dsn, log
        self._stopping = self.has_failed = False
        self._troubles: dict[Job, str] = {}
        self._connection = self._connect()

    def run(self, jobs: Sequence[Job], interval: float | None) -> None:
        """With no interval, only until nothing is left to do."""
        with self._noting_signals():
            while not self._stopping:
                busy = [self.attempt(job) for job in jobs if not self._stopping]
                if not any(busy):
                    if interval is None:
                        return
                    self._sleep(interval)

    def attempt(self, job: Job) -> bool:
        """One job's failure holds up no other. It is logged once, however long it lasts."""
        try:
            if self._connection.closed:
                self._connection = self._connect()
                self._log("reconnected", {})
            more = job(self._connection)
        except psycopg.Error as error:
            trouble = database.message_of(error).partition("\n")[0]
            if trouble not in self._troubles.values():
                self._log("error", {"message": trouble})
            self._troubles[job], self.has_failed = trouble, True
            return False
        self._troubles.pop(job, None)
        return more

    def check_login(self) -> None:
        """Raises if Countersign is missing or the role is too weak, which no waiting would cure."""
        database.call(self._connection, "status")

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> database.Connection:
        connection = database.connect(self._dsn, **_NETWORK)
        # claim_message may wait for a lock, and must then see a kill switch that was turned off meanwhile. A stricter
        # isolation level would hide that.
        connection.execute("SET default_transaction_isolation = 'read committed'")
        return connection

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._stopping and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))

    @contextlib.contextmanager
    def _noting_signals(self) -> Iterator[None]:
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
