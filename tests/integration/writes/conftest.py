import contextlib

import pytest

from tests.harness import in_background, ok, refused

STAMP = "NEW.stamp := now(); RETURN NEW;"


def trigger(name, when, body, each="ROW"):
    """A trigger with a function of the same name. `when` is as in "AFTER INSERT ON t"."""
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$;
               CREATE {"CONSTRAINT " * ("DEFERRED" in when)}TRIGGER {name} {when}
               FOR EACH {each} EXECUTE FUNCTION {name}();"""


def run_directly(db, sql):
    """What the tables would hold if the SQL were simply run."""
    with db.connection.transaction(force_rollback=True):
        db.execute(f"{sql}; SET CONSTRAINTS ALL IMMEDIATE")
        return db.contents()


def round_trip(db, sql, repeatable=True):
    """Commits the SQL and undoes it, and requires both to be exact. Gives the preview with the commit's reply."""
    bot, before = db.agent("bot"), db.contents()
    expected = run_directly(db, sql) if repeatable else None
    change = bot.write(sql)
    after = db.contents()
    assert after != before, sql
    assert after == expected or not repeatable, sql
    assert change["undo"] == {"possible": True, "not_restored": []}, sql
    assert ok(bot.undo_write(change["undo_id"]))["not_restored"] == [], sql
    assert db.contents() == before, sql
    return change


def with_captured_count(db, function, *arguments):
    """The call's reply, and how many rows it captured in all its runs, as the sequence that numbers them tells."""
    db.execute("ALTER SEQUENCE countersign.captured_rows_position_seq CACHE 1")
    count = "SELECT last_value + is_called::int FROM countersign.captured_rows_position_seq"
    before, reply = db.value(count), function(*arguments)
    captured = db.value(count) - before
    db.execute("ALTER SEQUENCE countersign.captured_rows_position_seq CACHE 1000")
    return reply, captured


def refused_undo(db, change, code="undo_conflict"):
    """Requires the undo to be refused, and to change nothing."""
    before = db.contents()
    error = refused(db.agent("bot").undo_write(change["undo_id"]), code)
    assert db.contents() == before
    return error


@contextlib.contextmanager
def holding(db, sql):
    """Another session's open transaction, which commits at the end."""
    other = db.another(db)
    with other.connection.transaction():
        other.execute(sql)
        yield other


def held_up(db, waiting, function, *arguments):
    """Starts a call, and returns once that many sessions wait for a lock."""
    future = in_background(function, *arguments)
    db.wait_for_blocked(waiting)
    return future


def counts(sections):
    return [(part["verb"], part["table"].removeprefix("public."), part["row_count"]) for part in sections]


def warnings(preview):
    return [warning["code"] for warning in preview["warnings"]]


@pytest.fixture
def items(db):
    """The shared database, with five items that the agent bot may write."""
    db.create(
        """CREATE TABLE item (id serial PRIMARY KEY, name text NOT NULL, price numeric NOT NULL DEFAULT 1);
           INSERT INTO item (name, price) SELECT 'item ' || n, 2.99 FROM generate_series(1, 5) AS n"""
    )
    db.bot()
    return db


@pytest.fixture
def teams(db):
    db.create(
        """CREATE TABLE team (id int PRIMARY KEY);
           CREATE TABLE member (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE ON UPDATE CASCADE);
           CREATE TABLE room (id int PRIMARY KEY, team int REFERENCES team ON DELETE SET NULL ON UPDATE SET NULL);
           INSERT INTO team VALUES (1); INSERT INTO member VALUES (10, 1), (11, 1); INSERT INTO room VALUES (5, 1)"""
    )
    return db
