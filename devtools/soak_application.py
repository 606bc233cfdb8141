"""The soak's application: two pgbench processes, each at a fixed rate."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

from devtools.server import Server

BRANCHES = 10
TELLERS = 10 * BRANCHES
# Transfers are between accounts 1 and 2, 3 and 4, and so on. So few make opposite orders meet every few seconds.
BUSY_PAIRS = 4
# The pause is the application's own work between two statements, in which an agent can take the next row.
_TRANSFER = rf"""
\set low 2 * random(1, {BUSY_PAIRS}) - 1
\set high :low + 1
\set tid random(1, {TELLERS})
\set bid random(1, {BRANCHES})
\set amount random(1, 500)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance - :amount WHERE aid = :low;
\sleep 10 ms
UPDATE pgbench_accounts SET abalance = abalance + :amount - 1 WHERE aid = :high;
UPDATE pgbench_tellers SET tbalance = tbalance - 1 WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance - 1 WHERE bid = :bid;
INSERT INTO pgbench_history (tid, bid, aid, delta)
    VALUES (:tid, :bid, :low, -:amount), (:tid, :bid, :high, :amount - 1);
END;
"""


class Timings(NamedTuple):
    milliseconds: list[float]  # from when each transaction was due, so time spent queueing counts
    failed: int


class Application:
    def __init__(self, server: Server, dsn: str, rate: int) -> None:
        self.server, self.dsn = server, dsn
        self.rates = {"pgbench": rate, "transfers": rate // 10}
        script = server.folder / "transfer.sql"
        script.write_text(_TRANSFER)
        self._scripts = {"pgbench": "--builtin=tpcb-like", "transfers": f"--file={script}"}
        self._pgbench("--initialize", f"--scale={BRANCHES}")

    def run(self, seconds: int) -> dict[str, Timings]:
        with ThreadPoolExecutor() as pool:
            running = {name: pool.submit(self._client, name, seconds) for name in self.rates}
        return {name: future.result() for name, future in running.items()}

    def _client(self, name: str, seconds: int) -> Timings:
        with tempfile.TemporaryDirectory() as folder:
            # Without --no-vacuum, pgbench empties the history that the balances are checked against.
            how = ["--no-vacuum", "--client=4", "--max-tries=1", f"--rate={self.rates[name]}", f"--time={seconds}"]
            self._pgbench(self._scripts[name], *how, "--log", f"--log-prefix={folder}/log")
            # The third field is microseconds, or a word if the transaction failed.
            times = [line.split()[2] for log in Path(folder).iterdir() for line in log.read_text().splitlines()]
        milliseconds = [int(each) / 1000 for each in times if each.isdigit()]
        return Timings(milliseconds, len(times) - len(milliseconds))

    def _pgbench(self, *arguments: str) -> None:
        done = self.server.program("pgbench", *arguments, self.dsn)
        if done.returncode:
            raise click.ClickException(f"pgbench failed: {done.stderr.decode()[-2000:]}")
