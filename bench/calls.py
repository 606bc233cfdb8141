"""The time of single calls."""

import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from agentctl import database
from bench import first_release, floors
from bench.rpc import Client
from bench.shop import SCHEMA, Shop, call, read, select, update, write
from bench.timing import Figure, Figures, medians

_DBHUB = """
[[sources]]
id = "shop"
dsn = "{dsn}?sslmode=disable"
[[tools]]
name = "execute_sql"
source = "shop"
readonly = true
max_rows = 500
"""
_STAMP = b"""
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER stamp BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION stamp();
"""
_PARTITIONED = r"""
CREATE TABLE parts_{count} (id integer PRIMARY KEY, code integer, n integer) PARTITION BY LIST (id);
SELECT format('CREATE TABLE part_{count}_%s PARTITION OF parts_{count} FOR VALUES IN (%1$s)', n)
FROM generate_series(1, {count}) AS n \gexec
INSERT INTO parts_{count} SELECT n, n, 0 FROM generate_series(1, {count}) AS n;
GRANT ALL ON parts_{count} TO alice;
"""


def _floor(shop: Shop, name: str) -> str:
    """The DSN of a shop that has floors.py in place of Countersign."""
    dsn = shop.server.add_database(name)
    shop.server.load(name, SCHEMA.encode() + floors.SCHEMA)
    return dsn


def mcp(shop: Shop) -> Figures:
    settings = shop.server.folder / "dbhub.toml"
    settings.write_text(_DBHUB.format(dsn=shop.server.dsn(shop.name, "alice")))
    peer = subprocess.check_output([Path(__file__).parent.parent / "scripts/dbhub"], text=True).splitlines()
    serve = (sys.executable, "-m", "agentctl", "mcp", "--dsn")

    def ask(client: Client, tool: str, rows: int) -> None:
        assert client.call(tool, sql=select(rows)).count("Item number") == rows

    with (
        closing(Client(*peer, "--transport=stdio", f"--config={settings}")) as dbhub,
        closing(Client(*serve, shop.url)) as open_agent,
        closing(Client(*serve, shop.narrow_url)) as narrow_agent,
        closing(Client(sys.executable, "-m", "bench.floors", _floor(shop, "read_floor"))) as floor,
    ):
        callers = ((open_agent, "run_sql"), (narrow_agent, "run_sql"), (floor, "run_sql"), (dbhub, "execute_sql"))
        for rows in (1, 500):
            ours, narrow, least, theirs = medians(2000, *(partial(ask, *caller, rows) for caller in callers))
            work = f"{'One row' if rows == 1 else f'{rows} rows'} over MCP stdio, beside DBHub"
            yield Figure(work, ours, theirs, at_most=1, headline=work)
            yield Figure("the same with a hidden column and a row filter; beside ours", narrow, ours, at_most=1.5)
            yield Figure("the floor; beside DBHub", least, theirs)


def reads(shop: Shop) -> Figures:
    with database.connect(shop.url) as bot:
        for rows in (1, 500):
            bare = partial(lambda rows: shop.admin.execute(select(rows).encode()).fetchall(), rows)
            ours, theirs = medians(1000, partial(read, bot, rows), bare)
            yield Figure(f"`run_sql` by SQL, {rows} row(s); beside the bare query", ours, theirs)

        # The worker runs without parallel workers and JIT, so the bare query does too.
        shop.admin.execute("SET max_parallel_workers_per_gather = 0; SET jit = off")
        slow = "SELECT max(md5(name || n)) FROM item, generate_series(1, 10) AS n WHERE id <= {}"
        rows = 10_000
        for _ in range(3):
            (sample,) = medians(10, partial(shop.admin.execute, slow.format(rows).encode()))
            rows = round(rows * 100 / sample)
        slow = slow.format(rows)
        ours, theirs = medians(500, partial(call, bot, "run_sql", slow), partial(shop.admin.execute, slow.encode()))
        yield Figure("`run_sql` of a query of about 100 ms; beside the bare query", ours, theirs, at_most=1.1)


def writes(shop: Shop) -> Figures:
    """A trigger takes a change off the short way that a plain one goes."""
    stamped = Shop(shop.server, "stamped", _STAMP)
    with (
        database.connect(shop.url) as bot,
        database.connect(stamped.url) as stamped_bot,
        database.connect(first_release.shop(shop.server)) as first_bot,
        database.connect(_floor(shop, "write_floor")) as floor,
    ):
        ours, slower, first, least = medians(
            300,
            *(partial(write, each, 1) for each in (bot, stamped_bot, first_bot)),
            lambda: floors.write(floor, update(1)),
        )
        work = "Change one row, beside the first release"
        yield Figure(work, ours, first, at_most=0.5, headline=work)
        yield Figure("the same on a table with a trigger; beside one without", slower, ours)
        yield Figure("the floor; beside the first release", least, first)
        ours, slower, bare, least = medians(
            20,
            *(partial(write, each, 1000) for each in (bot, stamped_bot)),
            lambda: shop.admin.execute(update(1000).encode()),
            lambda: floors.write(floor, update(1000)),
        )
        work = "Change 1,000 rows, beside the bare UPDATE"
        yield Figure(work, ours, bare, at_most=20, headline=work)
        yield Figure("the same on a table with a trigger; beside one without", slower, ours)
        yield Figure("the floor; beside the bare UPDATE", least, bare)


def partitions(shop: Shop) -> Figures:
    """A write of one row, whose WHERE prunes no partition."""
    policy = '[agents.parts]\nperson = "alice"\nwrite = "confirm"\ntables."public.parts_*" = { update = true }'
    schema = "".join(_PARTITIONED.format(count=count) for count in (100, 1000))
    with database.connect(Shop(shop.server, "parts", schema.encode(), policy).key("parts")) as bot:

        def change(count: int) -> None:
            proposal = call(bot, "propose_write", "Count", f"UPDATE parts_{count} SET n = n + 1 WHERE code = 5")
            assert call(bot, "confirm_write", proposal["pending_id"])["row_count"] == 1

        many, few = medians(10, partial(change, 1000), partial(change, 100))
        work = "Scan 1,000 partitions, beside 100"
        yield Figure(work, many, few, at_most=10, headline=work)


def first_call(shop: Shop) -> Figures:
    def connect_and_read() -> None:
        with database.connect(shop.url) as bot:
            read(bot, 1)

    ours, python = medians(
        20, connect_and_read, partial(subprocess.check_call, [sys.executable, "-c", "import psycopg"])
    )
    yield Figure("connecting and a first call; beside starting Python and importing psycopg", ours, python, at_most=1.5)
