"""Calls in large databases."""

import itertools
from collections.abc import Callable
from functools import partial

from agentctl import database
from agentctl.database import Connection
from bench.shop import Shop, call, read, write
from bench.timing import Figure, Figures, medians

_TABLES = rb"""
SELECT format('CREATE TABLE t%s (id integer PRIMARY KEY, label text); GRANT ALL ON t%1$s TO alice', n)
FROM generate_series(1, 4999) AS n \gexec
"""
_USAGE = """
INSERT INTO countersign.usage (execution_timestamp, agent_id, caller, user_email, client, tool, result, policy_version,
                               duration_ms, args_hash)
SELECT greatest(date_trunc('month', now(), 'UTC'), now() - (1e7 - n) * interval '0.1 s'), 1 + n % 200, 'agent', 'alice',
       'agent', 'run_sql', 'ok', 1, 2, md5(n::text)
FROM generate_series(1, 10000000) AS n
"""
_CALLS: dict[str, Callable[[Connection], object]] = {
    "`run_sql`": lambda bot: read(bot, 1),
    "propose, confirm and undo": lambda bot: call(bot, "undo_write", write(bot, 1)["undo_id"]),
    "`whoami`": lambda bot: call(bot, "whoami"),
    "`list_tools`": lambda bot: call(bot, "list_tools"),
    "`list_proposals`": lambda bot: call(bot, "list_proposals"),
    "`describe_schema`": lambda bot: call(bot, "describe_schema"),
    "`describe_schema` of one table": lambda bot: call(bot, "describe_schema", "item"),
}


def scale(shop: Shop) -> Figures:
    """The large one has 5,000 tables, 200 agents and 10 million usage rows."""
    agents = (
        f'[agents.agent_{number}]\nperson = "alice"\n'
        + "".join(f"tables.t{table} = {{}}\n" for table in range(number * 25 + 1, number * 25 + 26))
        for number in range(198)
    )
    small, large = Shop(shop.server, "small"), Shop(shop.server, "large", _TABLES, "".join(agents))
    large.admin.execute(_USAGE.encode())
    for each in (small, large):
        each.admin.execute("VACUUM ANALYZE")
    large.admin.execute("CHECKPOINT")
    with database.connect(large.url) as in_large, database.connect(small.url) as in_small:
        for name, run in _CALLS.items():
            ours, beside = medians(200, partial(run, in_large), partial(run, in_small))
            yield Figure(f"{name} in the large database; beside a small one", ours, beside, at_most=1.2)


def tenants(shop: Shop) -> Figures:
    """Each is a tenant's, with the shop's tables from a shared scope, and a filter and a setting of its own."""

    def policy(count: int) -> str:
        return '[scopes.all]\ntables."public.*" = { update = true }\n' + "".join(
            f'[agents.tenant_{n}]\nperson = "alice"\nemail = "{n}@example.com"\nscopes = ["all"]\nwrite = "confirm"\n'
            f'settings = {{ "app.tenant" = {n} }}\ntables.item = {{ where = "id % 1000 = {n}" }}\n'
            for n in range(count)
        )

    admin, counts = Shop(shop.server, "tenants").admin, itertools.count(300)
    (taken,) = medians(5, lambda: database.call(admin, "apply_policy", policy=policy(next(counts))))
    yield Figure("adding one agent to 300", taken, None, at_most=1000)


def too_many(shop: Shop) -> Figures:
    schema = b"CREATE TABLE huge AS SELECT generate_series(1, 10000000) AS n; GRANT ALL ON huge TO alice;"
    policy = '[agents.bulk]\nperson = "alice"\nwrite = "confirm"\ntables.huge = { update = true }'
    with database.connect(Shop(shop.server, "huge", schema, policy).key("bulk")) as bot:

        def propose() -> None:
            reply = database.call(bot, "propose_write", summary="Everything", sql="UPDATE huge SET n = 0")
            assert reply["error"]["code"] == "too_many_rows"

        yield Figure("refusing an UPDATE of ten million rows", medians(5, propose)[0], None)
