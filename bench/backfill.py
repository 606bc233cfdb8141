"""A backfill of a whole table: its time, its memory, its room on the disk, and what it does to the application.

The table is pgbench's, with a million rows unless $BACKFILL_ROWS gives another multiple of 100,000.
"""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from agentctl import database
from agentctl.database import Connection
from bench.shop import Shop, call
from bench.timing import Figure, Figures
from devtools.server import Server
from devtools.setup import guard

_ROWS_PER_SCALE = 100_000
_POLICY = """
[agents.{name}_bot]
person = "alice"
write = "review"
limits = {{ backfill_rows = 100000000 }}
tables.pgbench_accounts = {{ update = ["filler"] }}
"""
_UPDATE = "UPDATE pgbench_accounts SET filler = '{word} ' || aid"
_KEPT = "SELECT sum(pg_total_relation_size(('countersign.' || name)::regclass)) FROM unnest(%s::text[]) AS name"


class _Bank:
    def __init__(self, server: Server, rows: int) -> None:
        self.server, self.rows, name = server, rows, f"bank_{rows}"
        self.dsn = server.add_database(name)
        server.program("pgbench", "--initialize", f"--scale={rows // _ROWS_PER_SCALE}", self.dsn).check_returncode()
        server.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO alice", name)
        self.admin = database.connect(self.dsn)
        self.plain_seconds = self._plain_update()
        self.bot = database.connect(guard(self.dsn, _POLICY.format(name=name), f"{name}_bot"))

    def _plain_update(self) -> float:
        started = time.perf_counter()
        for first in range(1, self.rows, 1000):
            self.admin.execute(f"{_UPDATE.format(word='plain')} WHERE aid BETWEEN {first} AND {first + 999}".encode())
        seconds = time.perf_counter() - started
        self.admin.execute("VACUUM ANALYZE")
        return seconds

    def work(self) -> float:
        """In seconds."""
        started = time.perf_counter()
        while call(self.admin, "run_backfill")["ran"]:
            pass
        return time.perf_counter() - started

    def preview(self, word: str) -> tuple[str, float]:
        return call(self.bot, "propose_backfill", "Fill in", _UPDATE.format(word=word))["pending_id"], self.work()

    def commit(self, pending_id: str) -> float:
        call(self.admin, "approve_write", pending_id, call(self.admin, "check_proposal", pending_id)["preview_id"])
        seconds = self.work()
        assert call(self.admin, "check_proposal", pending_id)["progress"]["done"] == self.rows
        return seconds

    def undo(self, pending_id: str) -> float:
        call(self.admin, "undo_write", call(self.admin, "check_proposal", pending_id)["undo_id"])
        seconds = self.work()
        assert call(self.admin, "check_proposal", pending_id)["state"] == "undone"
        return seconds

    def bytes_a_row(self, *tables: str) -> float:
        return float(database.value(self.admin, _KEPT, list(tables))) / self.rows


def _peak_megabytes(admin: Connection) -> list[float]:
    """Of the backend that runs the engine, and of the largest worker. Shared buffers are not theirs."""
    workers = "SELECT pid FROM pg_stat_activity WHERE usename LIKE '%worker' AND datname = current_database()"

    def peak(pid: int) -> float:
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes = dict(re.findall(r"(\w+):\s+(\d+) kB", status))
        return (int(kilobytes["VmHWM"]) - int(kilobytes["RssShmem"])) / 1000

    return [peak(admin.info.backend_pid), max(peak(pid) for (pid,) in admin.execute(workers.encode()))]


def _beside_pgbench(bank: _Bank) -> Figures:
    """Its two clients update the very rows of the backfill, in another column."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--client=2", "--rate=200", "--time=86400", "--no-vacuum", "--log", f"--log-prefix={folder}/log"]
        command = [str(bank.server.bin / "pgbench"), *options, bank.dsn]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as pgbench:
            try:
                bank.commit(bank.preview("beside")[0])
            finally:
                pgbench.terminate()
            aborted = pgbench.communicate()[1].count(b"aborted")
        # The last line may be cut short. A transaction that failed has a word in place of its microseconds.
        times = [line.split()[2] for log in Path(folder).iterdir() for line in log.read_text().splitlines()[:-1]]
    taken = sorted(int(each) / 1000 for each in times if each.isdecimal())
    yield Figure("pgbench meanwhile: failed transactions", aborted + len(times) - len(taken), None, "", at_most=0)
    yield Figure("pgbench meanwhile: 99th percentile", taken[len(taken) * 99 // 100], None, at_most=300)


def backfill(shop: Shop) -> Figures:
    seconds, memory = {}, {}
    for rows in sorted({_ROWS_PER_SCALE, int(os.environ.get("BACKFILL_ROWS", 1_000_000))}):
        bank = _Bank(shop.server, rows)
        pending_id, previewing = bank.preview("guarded")
        of_preview = bank.bytes_a_row("backfill_parts")
        seconds[rows] = previewing + bank.commit(pending_id)
        memory[rows] = _peak_megabytes(bank.admin)
        what = f"backfill of {rows:,} rows"
        yield Figure(f"{what}; beside a plain UPDATE in batches", seconds[rows], bank.plain_seconds, "s", at_most=30)
        yield Figure(f"{what}: its preview alone", previewing, None, "s")
        yield Figure(f"{what}: the engine's memory", memory[rows][0], None, "MB", at_most=200)
        yield Figure(f"{what}: the worker's memory", memory[rows][1], None, "MB", at_most=200)
        yield Figure(f"{what}: disk for a previewed row", of_preview, None, "bytes")
        yield Figure(f"{what}: disk for a committed row", bank.bytes_a_row("snapshots"), None, "bytes")
        yield Figure(f"{what}: its undo", bank.undo(pending_id), None, "s")
    if rows > _ROWS_PER_SCALE:
        large, small = (seconds[count] / count * 1e6 for count in (rows, _ROWS_PER_SCALE))
        yield Figure("time for a row of the larger; beside the smaller", large, small, "µs", at_most=1.2)
        yield Figure("its engine's memory, likewise", memory[rows][0], memory[_ROWS_PER_SCALE][0], "MB", at_most=1.2)
    yield from _beside_pgbench(bank)
