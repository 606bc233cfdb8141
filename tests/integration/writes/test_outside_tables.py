"""What a trigger does outside ordinary tables has no snapshot, so the preview must say that there is no undo."""

import pytest

from tests.harness import ok, refused
from tests.hosts import in_database_only
from tests.integration.writes.conftest import refused_undo, round_trip, trigger, warnings

TABLES = """CREATE TABLE t (id serial PRIMARY KEY, body oid); INSERT INTO t (body) VALUES (lo_from_bytea(0, 'scan'));
            CREATE TABLE other (n int); CREATE SEQUENCE ticket;"""


def doing(deed, when="AFTER DELETE ON t"):
    return trigger("act", when, f"{deed}; RETURN NULL;") + "ALTER FUNCTION act SECURITY DEFINER;"


def test_lo_manage(db):
    db.create(
        f"""{TABLES} CREATE EXTENSION lo; ALTER FUNCTION lo_manage SECURITY DEFINER;
            CREATE TRIGGER tidy BEFORE UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION lo_manage(body)"""
    )
    bot = db.bot()
    round_trip(db, "UPDATE t SET id = 5")
    # In the last, it is the undo that would remove an object.
    for sql in ("DELETE FROM t", "UPDATE t SET body = NULL", "INSERT INTO t SELECT 2, body FROM t"):
        preview = ok(bot.propose(sql))
        assert preview["undo"]["possible"] is False and "large object" in preview["undo"]["reason"], sql
    refused_undo(db, bot.write("DELETE FROM t"), "not_undoable")


@pytest.mark.parametrize(
    ("deed", "reason"),
    [
        ("PERFORM lo_put(OLD.body, 0, 'x')", "large object"),
        pytest.param(
            "PERFORM setval('ticket', 7)", "sets a sequence", marks=in_database_only("track_functions is off")
        ),
        ("ALTER SEQUENCE ticket RESTART", "definitions"),
        ("DROP TABLE IF EXISTS other", "definitions"),
        ("CREATE OR REPLACE VIEW seen AS SELECT 1", "definitions"),
        ("REVOKE ALL ON other FROM bob", "privileges"),
        ("CREATE ROLE made_by_a_trigger", "roles"),
        ("CREATE TEMP TABLE scratch (n int); COMMENT ON TABLE other IS 'x'", "definitions"),
        ("CREATE TEMP TABLE scratch (n int); CREATE INDEX ON other (n)", "definitions"),
    ],
)
def test_the_preview_says_so(db, deed, reason):
    db.create(TABLES + doing(deed))
    preview = ok(db.bot().propose("DELETE FROM t"))
    assert preview["undo"]["possible"] is False and reason in preview["undo"]["reason"]
    assert "not_undoable" in warnings(preview)


def test_a_deferred_trigger_counts_too(db):
    db.create(TABLES + doing("PERFORM lo_put(OLD.body, 0, 'x')", "AFTER DELETE ON t INITIALLY DEFERRED"))
    assert "large object" in ok(db.bot().propose("DELETE FROM t"))["undo"]["reason"]


def test_scratch_tables_and_nextval_are_harmless(db):
    deed = """CREATE TEMP TABLE scratch (id serial PRIMARY KEY, note text); INSERT INTO scratch DEFAULT VALUES;
              ANALYZE scratch; DROP TABLE scratch; PERFORM nextval('ticket'), lo_get(OLD.body)"""
    db.create(TABLES + doing(deed, "AFTER INSERT OR DELETE ON t"))
    db.bot()
    round_trip(db, "DELETE FROM t")


def test_a_commit_that_would_do_what_its_preview_did_not_is_held_back(db):
    db.create(TABLES + doing("PERFORM lo_unlink(OLD.body) FROM other"))
    bot = db.bot()
    preview = ok(bot.propose("DELETE FROM t"))
    assert preview["undo"]["possible"] is True
    db.execute("INSERT INTO other VALUES (1)")
    assert refused(bot.confirm_write(preview["pending_id"]), "rows_changed")["preview"]["undo"]["possible"] is False


def test_an_undo_that_would_remove_an_object_is_refused(db):
    db.create(TABLES)
    change = db.bot().write("INSERT INTO t SELECT 2, body FROM t")
    db.execute(doing("PERFORM lo_unlink(OLD.body)"))
    assert "large object" in refused_undo(db, change, "not_undoable")["message"]
    assert db.value("SELECT lo_get(body) FROM t WHERE id = 1") == b"scan"
