"""CREATE TABLE AS, and DROP INDEX."""

from tests.harness import ok, refused
from tests.integration.builds.support import build, details, propose


def test_a_table_is_made_of_what_the_agent_can_read_and_is_then_its_own(db, bot):
    done = build(
        bot, "CREATE TABLE IF NOT EXISTS copy (n) AS TABLE customer WITH DATA; CREATE INDEX ON copy (lower(name))"
    )
    assert (done["built"], done["row_count"]) == (["work.copy"], 1)
    assert db.all("SELECT to_jsonb(c) FROM work.copy c") == [({"n": 1, "branch": 1, "name": "Ada"},)]
    shown = details(done)
    assert " ".join(shown["Statement 1"].split()) == "CREATE TABLE work.copy (n) AS TABLE customer WITH DATA"
    assert shown["Rows of work.copy"] == "1 row of (n, branch, name):\n(1,1,Ada)"
    ok(bot.undo_write(bot.write("UPDATE work.copy SET name = 'x'")["undo_id"]))
    assert build(bot, "CREATE TABLE none AS SELECT stage, amount FROM job, price WITH NO DATA")["row_count"] == 0
    assert build(bot, "DROP TABLE copy, none")["row_count"] == 1


def test_the_commit_is_held_to_the_previewed_rows_and_clock(db, bot):
    preview = ok(propose(bot, "CREATE TABLE t AS SELECT title, now() FROM job"))
    db.execute("UPDATE job SET title = 'Sand'")
    fresh = refused(bot.confirm_write(preview["pending_id"]), "rows_changed")["preview"]
    assert db.value("SELECT to_regclass('work.t')") is None
    ok(bot.confirm_write(preview["pending_id"]))
    assert bot.rows("SELECT concat(t) FROM work.t")[0][0] in details(fresh)["Rows of work.t"]


def test_row_security_and_the_limits_of_a_write_hold(db, bot, policy):
    db.execute(
        """INSERT INTO payroll SELECT n, n FROM generate_series(1, 20) AS n;
           ALTER TABLE payroll ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON payroll USING (id <= 6)"""
    )
    policy({"payroll": ""}, write_rows=10, write_bytes=1000)
    preview = ok(propose(bot, "CREATE TABLE t AS TABLE payroll"))
    refused(bot.confirm_write(preview["pending_id"]), "bulk_not_allowed")
    assert ok(bot.confirm_write(preview["pending_id"], True))["row_count"] == 6
    refused(propose(bot, "CREATE TABLE a AS TABLE payroll; CREATE TABLE b AS TABLE payroll"), "too_many_rows")
    refused(propose(bot, "CREATE TABLE a AS SELECT repeat('x', 2000) AS x"), "too_large")


def test_a_query_that_reaches_further_than_a_read_or_a_build_is_refused(db, bot, policy):
    db.execute("CREATE FUNCTION tick() RETURNS int VOLATILE RETURN 1")
    policy(agent='functions = ["tick"]')
    cases = {
        "t AS TABLE payroll": "out_of_scope",
        "t AS SELECT secret FROM customer": "out_of_scope",
        "t AS SELECT job FROM job": "out_of_scope",
        "public.t AS TABLE job": "out_of_scope",
        "t AS SELECT pg_read_file('x')": "function_not_allowed",
        "t AS SELECT tick()": "function_not_allowed",
        "t AS SELECT random()": "not_repeatable",
        "t AS WITH gone AS (UPDATE job SET title = '' RETURNING id) TABLE gone": "statement_not_allowed",
        "t AS EXECUTE prepared": "statement_not_allowed",
        "t WITH (fillfactor = 10) AS TABLE job": "statement_not_allowed",
        "pg_temp.t ON COMMIT DROP AS TABLE job": "statement_not_allowed",
        "t AS SELECT id, id FROM job": "invalid_sql",
        "t (a, b) AS SELECT 1": "invalid_sql",
        "t AS SELECT FROM job": "invalid_sql",
    }
    assert {sql: propose(bot, f"CREATE TABLE {sql}").get("error", {}).get("code") for sql in cases} == cases
    for sql in ("CREATE UNLOGGED TABLE t AS TABLE job", "CREATE MATERIALIZED VIEW t AS TABLE job"):
        refused(propose(bot, sql), "statement_not_allowed")
    db.execute("UPDATE customer SET name = id WHERE id = 1")
    assert build(bot, "CREATE TABLE t AS SELECT id FROM customer WHERE name::int = 1")["row_count"] == 1


def test_only_an_index_that_it_built_is_dropped(db, bot, policy):
    build(
        bot, "CREATE TABLE t (a int PRIMARY KEY, b int); CREATE INDEX plain ON t (b); CREATE UNIQUE INDEX one ON t (b)"
    )
    db.execute("CREATE INDEX theirs ON work.t (a, b); CREATE TABLE follower (b int REFERENCES work.t (b))")
    for name in ("theirs", "one", "t_pkey", "job_pkey", "public.plain", "absent", "plain, theirs", "t"):
        assert "follower" not in str(refused(propose(bot, f"DROP INDEX {name}"), "out_of_scope"))
    for sql in ("DROP INDEX CONCURRENTLY plain", "DROP INDEX plain CASCADE"):
        refused(propose(bot, sql), "statement_not_allowed")
    policy({"work.t": ""})
    refused(propose(bot, "DROP INDEX plain"), "out_of_scope")
    policy()
    done = build(bot, "DROP INDEX IF EXISTS work.plain; CREATE INDEX plain ON t (b DESC)")
    assert done["dropped"] == ["work.plain"] and "DESC" in db.value("SELECT pg_get_indexdef('work.plain'::regclass)")


def test_a_change_in_a_row_that_the_preview_does_not_show_is_noticed_too(db, bot):
    db.execute("INSERT INTO job SELECT n, 'Old' FROM generate_series(2, 9) AS n")
    preview = ok(propose(bot, "CREATE TABLE t AS TABLE job"))
    assert details(preview)["Rows of work.t"].endswith("(5,Old,)\nand 4 more")
    db.execute("UPDATE job SET title = 'New' WHERE id = 9")
    refused(bot.confirm_write(preview["pending_id"], True), "rows_changed")
