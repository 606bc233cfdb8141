"""An undo outlives the migrations that lose nothing, and `changes` says when it has not."""

import pytest

from tests.harness import ok
from tests.integration.writes.conftest import refused_undo

UPDATE = "UPDATE customer SET credit = credit + 1, name = name || '!', mood = 'cross', note = 'x' WHERE id < 3"
DELETE = "DELETE FROM customer WHERE id = 2"
INSERT = "INSERT INTO customer VALUES (4, 1, 'Di', 1.5)"
ALTER = "ALTER TABLE customer "
NO_KEY = ALTER + "DROP CONSTRAINT customer_pkey"
ADDED = ALTER + (
    "ADD a text, ADD b int[] NOT NULL DEFAULT '{1,2}', ADD c timestamptz DEFAULT '2020-01-01 10:00+02',"
    " ADD d bool NOT NULL DEFAULT true; ALTER TABLE customer ALTER b DROP DEFAULT, ALTER d SET DEFAULT false"
)
WIDENED = ALTER + "ALTER id TYPE numeric(12, 1), ALTER branch TYPE bigint, ALTER name TYPE text"
WIDENED += ", ALTER credit TYPE numeric(9, 4)"
REQUIRED = f"{ALTER} ADD a int; UPDATE customer SET a = 1; {ALTER} ALTER a SET NOT NULL"
REWRITTEN = ALTER + (
    "ADD a text NOT NULL DEFAULT 'it''s', ADD b int DEFAULT -1, ADD c bool DEFAULT true, ADD d numeric DEFAULT 1.5,"
    " ADD e int GENERATED ALWAYS AS (branch * 2) STORED"
)


def promise(db):
    return db.login("carol").all("SELECT undo_until IS NOT NULL, why_not_undoable FROM countersign.changes")[0]


@pytest.mark.parametrize("before", ["", NO_KEY], ids=["key", "no key"])
@pytest.mark.parametrize("migration", [ADDED, WIDENED, REWRITTEN], ids=["added", "widened", "rewritten"])
def test_after_the_undo_the_table_is_as_if_only_the_migration_had_happened(db, app, before, migration):
    db.execute(before)
    with db.connection.transaction(force_rollback=True):
        db.execute(f"SET LOCAL ROLE bob; {migration}")
        expected = db.contents()
    bot = db.bot()
    change = bot.write(f"{UPDATE}; {DELETE}; {INSERT}; UPDATE customer SET credit = 7 WHERE id = 4")
    app.execute(migration)
    assert promise(db) == (True, None)
    assert ok(bot.undo_write(change["undo_id"]))["not_restored"] == []
    assert db.contents() == expected


def test_a_new_column_that_numbers_its_rows_stops_no_undo(db, app):
    bot = db.bot()
    change = bot.write(f"{DELETE}; {INSERT}")
    app.execute(ALTER + "ADD a serial, ADD b int GENERATED ALWAYS AS IDENTITY, ADD c uuid DEFAULT gen_random_uuid()")
    ok(bot.undo_write(change["undo_id"]))
    assert db.all("SELECT id, a, b FROM customer ORDER BY 1") == [(1, 1, 1), (2, 4, 4), (3, 2, 2)]


@pytest.mark.parametrize("value", ["6", "NULL"])
def test_an_edit_of_a_new_column_is_not_deleted_with_its_row(db, app, value):
    change = db.bot().write(INSERT)
    app.execute(f"{ALTER} ADD pay int DEFAULT 5; UPDATE customer SET pay = {value} WHERE id = 4")
    assert "pay" not in str(refused_undo(db, change))


@pytest.mark.parametrize(
    ("sql", "migration", "why", "code"),
    [
        (UPDATE, "DROP TABLE customer", "dropped", "not_undoable"),
        (UPDATE, ALTER + "DROP note", "column dropped", "not_undoable"),
        (UPDATE, ALTER + "ALTER credit TYPE numeric(9, 1)", "another type", "not_undoable"),
        (DELETE, REQUIRED, "no default", "not_undoable"),
        (DELETE, f"{ALTER} RENAME note TO was; {ALTER} ADD note text", "renamed", "not_undoable"),
        (DELETE, NO_KEY, "key", "not_undoable"),
        (UPDATE, "UPDATE customer SET note = 'x';" + ALTER + "ALTER note SET NOT NULL", "refuses", "undo_conflict"),
        (UPDATE, ALTER + "ADD CHECK (credit > 3) NOT VALID", "refuses", "undo_conflict"),
        (UPDATE, "ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'", "refuses", "database_error"),
    ],
    ids=["table", "column", "narrowed", "required", "replaced", "key", "not null", "check", "enum"],
)  # fmt: skip
def test_changes_promises_no_undo_that_a_migration_has_made_impossible(db, app, sql, migration, why, code):
    change = db.bot().write(sql)
    assert promise(db) == (True, None)
    app.execute(migration)
    promised, reason = promise(db)
    assert not promised and why in reason and reason.startswith("public.customer ")
    assert db.login("sam").why_not_undoable(change["undo_id"]) is None
    refused_undo(db, change, code)


def test_two_columns_that_swap_names_are_not_restored_crosswise(db, app):
    app.execute("CREATE TABLE pair (id int PRIMARY KEY, a text, b text); INSERT INTO pair VALUES (1, 'a', 'b')")
    change = db.bot().write("DELETE FROM pair")
    app.execute("ALTER TABLE pair RENAME a TO x; ALTER TABLE pair RENAME b TO a; ALTER TABLE pair RENAME x TO b")
    refused_undo(db, change, "not_undoable")


def test_the_applications_functions_never_run_as_the_administrator(db, app):
    db.bot().write(DELETE)
    app.execute(
        f"""CREATE FUNCTION trap(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
            {ALTER} ADD CHECK (trap(id)) NOT VALID, ADD CHECK (credit >= 0),
            ADD CHECK (query_to_xml('SELECT public.trap(' || id || ')', true, true, '') IS NULL) NOT VALID"""
    )
    assert promise(db) == (True, None)


def test_which_types_are_wider(db):
    wider = [
        ("smallint", "bigint"), ("integer", "numeric"), ("numeric(5,2)", "numeric(6,3)"), ("real", "double precision"),
        ("character varying(5)[]", "text[]"), ("text", "character varying"), ("character(2)", "character(3)"),
        ("timestamp(0) with time zone", "timestamp with time zone"),
    ]  # fmt: skip
    others = [(now, was) for was, now in wider if was != "text"] + [
        ("numeric(5,2)", "numeric(5,3)"), ("integer", "text"), ("text", "character(9)"), ("text", "text[]"),
        ("timestamp without time zone", "timestamp with time zone"), ("numeric(3,0)", "integer"),
    ]  # fmt: skip
    assert [pair for pair in wider + others if db.value("SELECT countersign_private.widens(%s, %s)", *pair)] == wider
