"""What the tests of saved queries share."""

from psycopg.types.json import Jsonb

from tests.harness import ok

SALE = 'hide = ["card"]\nwhere = "branch = 1"'


def apply(db, tables=None, kinds=("report", "automation", "pipeline"), agent="", **named):
    agent = f'build_schema = "work"\nsaved_queries = {list(kinds)}\n{agent}'
    return db.apply_policy(db.policy({"sale": SALE} | (tables or {}), agent=agent, **named))


def save(bot, sql, parameters=None, name="q", **named):
    return bot.save_query(name, "A test", sql, parameters and Jsonb(parameters), **named)


def publish(db, bot, sql, parameters=None, name="q", **named):
    ok(save(bot, sql, parameters, name, **named))
    return ok(db.login("carol").approve(ok(bot.publish_query(name))))


def time_passes(db):
    """Brings every schedule's next time into the past, and to a time that it has not had before."""
    db.execute("UPDATE countersign.query_schedules SET due_at = clock_timestamp()")
