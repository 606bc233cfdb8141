import pytest
from psycopg.types.json import Jsonb

from tests.harness import EVERYTHING, in_background, ok, refused
from tests.integration.builds.support import build
from tests.integration.saved.support import apply, publish, save, time_passes

TOTALS = "SELECT sum(amount) AS amount, item FROM sale WHERE amount >= :least GROUP BY item; -- by item"
INTO = {"kind": "pipeline", "target_table": "work.total"}
CONTENTS = "SELECT item, amount FROM work.total ORDER BY item"


@pytest.fixture
def piped(db, bot):
    build(
        bot, "CREATE TABLE total (item text UNIQUE, amount numeric CHECK (amount < 100), at timestamptz DEFAULT now())"
    )
    done = publish(db, bot, TOTALS, {"least": {"type": "numeric", "default": 0}}, schedule="@hourly", **INTO)
    assert "resume_query" in done["next"]
    assert ok(bot.refresh_pipeline("q"))["row_count"] == 2
    return bot


def test_a_refresh_replaces_the_rows_on_demand_and_on_schedule(db, piped):
    assert piped.rows(CONTENTS) == [["pot", 30], ["tea", 5]]
    done = ok(piped.refresh_pipeline("q", Jsonb({"least": 10})))
    assert (done["row_count"], done["replaced"], piped.rows(CONTENTS)) == (1, 2, [["pot", 30]])
    ok(piped.resume_query("q"))
    time_passes(db)
    assert db.run_due()["ran"]["row_count"] == len(piped.rows(CONTENTS)) == 2
    assert [bool(run["due_at"]) for run in piped.list_runs("q")["runs"]] == [True, False, False]
    assert piped.whoami()["budget_left"]["writes_per_hour"] == 196


def test_only_a_table_that_the_agent_built_is_a_target(db, bot):
    db.execute("CREATE TABLE work.theirs (item text); ALTER TABLE work.theirs OWNER TO alice")
    apply(db, {"work.theirs": EVERYTHING, "payroll": EVERYTHING})
    build(bot, "CREATE TABLE total (item text, amount int)")
    for code, sql, table in [
        ("out_of_scope", "SELECT 1 AS salary", "payroll"),
        ("out_of_scope", "SELECT item FROM sale", "work.theirs"),
        ("out_of_scope", "SELECT card AS item FROM sale", "total"),
        ("invalid_sql", "SELECT count(*) FROM sale", "total"),
        ("invalid_sql", "SELECT day AS amount FROM sale", "total"),
        ("statement_not_allowed", "TABLE work.total", "total"),
        ("statement_not_allowed", "WITH w AS (DELETE FROM payroll RETURNING 1 AS amount) TABLE w", "total"),
    ]:
        assert save(bot, sql, kind="pipeline", target_table=table)["error"]["code"] == code, sql
    ok(save(bot, "SELECT item FROM sale", **INTO))
    refused(bot.refresh_pipeline("q"), "approval_required")
    ok(db.login("carol").approve(bot.publish_query("q")))
    db.execute("DROP TABLE work.total; ALTER TABLE work.theirs RENAME TO total")
    refused(bot.refresh_pipeline("q"), "out_of_scope")


def test_no_key_trigger_or_function_carries_a_refresh_to_another_table(db, piped):
    build(piped, "CREATE TABLE note (item text REFERENCES total (item) ON DELETE CASCADE)")
    piped.write("INSERT INTO work.note VALUES ('tea')")
    refused(piped.refresh_pipeline("q"), "out_of_scope")
    assert build(piped, "DROP TABLE note")["row_count"] == 1
    db.execute(
        """CREATE FUNCTION pay() RETURNS text LANGUAGE sql AS 'INSERT INTO public.payroll VALUES (1) RETURNING 1::text';
           CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.pay(); RETURN NULL; END';
           CREATE CONSTRAINT TRIGGER echo AFTER INSERT ON work.total INITIALLY DEFERRED
               FOR EACH ROW EXECUTE FUNCTION echo()"""
    )
    refused(piped.refresh_pipeline("q"), "out_of_scope")
    db.execute("DROP TRIGGER echo ON work.total")
    apply(db, {"payroll": EVERYTHING}, agent='functions = ["pay"]')
    publish(db, piped, "SELECT pay() AS item", **INTO)
    refused(piped.refresh_pipeline("q"), "out_of_scope")
    assert db.all("TABLE payroll") == []


def test_a_refused_refresh_leaves_the_old_rows(db, piped):
    def scheduled():
        time_passes(db)
        return db.run_due()["ran"]["error"]["code"]

    ok(piped.resume_query("q"))
    for switch in ("writes", "deletes"):
        db.set_switch(False, switch)
        assert scheduled() == "switched_off"
        db.set_switch(True, switch)
    for change, code in [
        ({"write": "none"}, "not_permitted"),
        ({"writes_per_hour": 2}, "budget_exhausted"),
        ({"tables": {"work.*": "gate = true"}}, "approval_required"),
        ({"agent": "pipeline_rows = 1"}, "too_many_rows"),
    ]:
        apply(db, **change)
        assert scheduled() == code
    db.execute("UPDATE sale SET amount = 100")
    apply(db)
    assert scheduled() == "database_error"
    assert piped.rows(CONTENTS) == [["pot", 30], ["tea", 5]]
    db.execute("DELETE FROM work.total; UPDATE sale SET amount = 1")
    apply(db, agent="pipeline_rows = 1")
    assert scheduled() == "too_many_rows"


def test_two_refreshes_at_once_leave_one_result(db, bot):
    build(bot, "CREATE TABLE total (item text)")
    publish(db, bot, "SELECT item FROM sale", **INTO)
    holder, twin = db.another(db), db.another(bot)
    ok(twin.whoami())
    holder.execute("BEGIN; SELECT FROM countersign.query_definitions FOR UPDATE")
    racing = [in_background(session.refresh_pipeline, "q") for session in (bot, twin)]
    db.wait_for_blocked(2)
    holder.execute("COMMIT")
    assert sorted(ok(each.result())["replaced"] for each in racing) == [0, 2]
    assert bot.rows("SELECT count(*) FROM work.total") == [[2]]
