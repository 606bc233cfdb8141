import json
import subprocess
import sys

import psycopg
import pytest

from tests.harness import EVERYTHING, in_background, ok, refused
from tests.hosts import ADMINISTRATOR, ON_SERVICE
from tests.integration.calls.conftest import finish

EXAMPLE = """SELECT execution_timestamp, user_email, tool, result, decision, guard
FROM prio_mcp_usage_statistics ORDER BY execution_timestamp DESC LIMIT 50"""


def test_the_analyst_sees_every_call_with_no_search_path_set(new_db):
    db = new_db().install()
    db.create("CREATE TABLE job (id int PRIMARY KEY, status text); INSERT INTO job VALUES (1)")
    bot = db.bot(write="review", writes_per_hour=1)
    ok(db.login("carol").approve(ok(bot.propose(finish()))))
    bot.run_sql("TABLE pg_authid"), bot.run_sql("SELEC"), bot.run_sql("SELECT 1 / 0")
    db.login("carol").approve(bot.propose(finish()))
    db.set_switch(False)
    bot.whoami()
    assert [row[1:] for row in db.login("dana").all(EXAMPLE)][::-1] == [
        ("alice@example.com", "propose_write", "ok", "approval_required", "permission"),
        ("carol", "dry_run", "ok", "allow", "permission"),
        ("carol", "approve_write", "ok", "allow", "permission"),
        ("alice@example.com", "run_sql", "denied", "deny", "permission"),
        ("alice@example.com", "run_sql", "invalid", "deny", "permission"),
        ("alice@example.com", "run_sql", "error", "allow", "permission"),
        ("alice@example.com", "propose_write", "ok", "approval_required", "permission"),
        ("carol", "dry_run", "ok", "allow", "permission"),
        ("carol", "approve_write", "rejected", "deny", "budget"),
        ("alice@example.com", "whoami", "rejected", "deny", "switches"),
    ]


def test_a_usage_row_holds_keys_but_no_sql_or_content(jobs):
    bot = jobs.bot()
    change = bot.write("UPDATE job SET contact = 'a-private-word' WHERE id = 3")
    assert jobs.usage("client, target_ids, produced_id")[1] == (
        "bot",
        [{"table": "public.job", "key": {"id": 3}}],
        change["undo_id"],
    )
    assert "private" not in str(jobs.usage("*"))
    jobs.bot({"job": 'hide = ["id"]\nupdate = true'}).write("UPDATE job SET status = 'x' WHERE contact = 'contact 1'")
    assert jobs.usage("target_ids")[-1] == (None,)


def test_the_hash_tells_equal_arguments_and_is_keyed(jobs, new_db):
    other = new_db().install()
    for db, sql in ((jobs, "SELECT 1"), (jobs, "SELECT 1"), (jobs, "SELECT 2"), (other, "SELECT 1")):
        db.bot().run_sql(sql)
    first, again, different, elsewhere = (row[0] for row in jobs.usage("args_hash") + other.usage("args_hash"))
    assert first == again and len({first, different, elsewhere}) == 3


def test_the_policy_version_and_history_follow_every_change(jobs):
    bot = jobs.bot()
    for change in (
        lambda: jobs.bot(),
        lambda: jobs.bot(),
        lambda: jobs.bot(read_rows=9),
        lambda: jobs.set_switch(False, "builds"),
    ):
        change()
        bot.whoami()
    versions = [version for (version,) in jobs.usage("policy_version")]
    assert [version - versions[0] for version in versions] == [0, 0, 1, 2]
    assert jobs.login("dana").all("SELECT changed_by, changes FROM countersign.policy_history LIMIT 2") == [
        ("postgres", ["switch builds off"]),
        (ADMINISTRATOR if ON_SERVICE else "postgres", ["bot: read_rows 500 -> 9"]),
    ]


def test_nobody_but_a_superuser_can_alter_the_log(jobs):
    views = (
        "usage",
        "prio_mcp_usage_statistics",
        "ai_activity_log",
        "ai_usage_summary",
        "policy_history",
        "policy_events",
        "alerts",
        "alert_events",
    )
    for session in (jobs.bot(), jobs.login("dana"), jobs.login("carol")):
        for view in views:
            with pytest.raises((psycopg.errors.InsufficientPrivilege, psycopg.errors.ObjectNotInPrerequisiteState)):
                session.execute(f"DELETE FROM countersign.{view}")
    for view in ("pending_proposals", "changes", "evidence", "snapshots"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            jobs.login("dana").execute(f"TABLE countersign.{view}")


def test_usage_charts_calls_against_the_budget(jobs):
    bot = jobs.bot(writes_per_hour=4)
    bot.write(finish()), bot.run_sql("SELECT 1"), bot.run_sql("oops")
    jobs.execute(
        "UPDATE countersign.usage SET execution_timestamp = now(); UPDATE countersign.budgets SET hour = "
        "date_trunc('hour', now())"
    )
    dana = jobs.login("dana")
    assert dana.all(
        "SELECT agent, calls, reads, proposals, refused, person_writes FROM countersign.ai_usage_summary"
    ) == [("bot", 4, 1, 1, 1, 1)]
    assert "1 of 4  " + "█" * 5 + "·" * 15 in jobs.agentctl("usage", dsn=dana.dsn).stdout


def test_log_follow_prints_each_call_once_as_it_finishes(jobs):
    bot = jobs.bot()
    bot.whoami()
    command = [sys.executable, "-m", "agentctl", "log", "--follow", "--json", "--dsn", jobs.login("dana").dsn]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            for tool in ("whoami", "list_tools", "describe_schema"):
                if tool != "whoami":
                    getattr(bot, tool)()
                assert json.loads(in_background(follower.stdout.readline).result(30))["tool"] == tool
        finally:
            follower.terminate()
    assert "describe_schema" in jobs.agentctl("log", "-n", 1).stdout


def alerts(db):
    return db.login("dana").all("SELECT rule, message FROM countersign.alerts ORDER BY id")


def test_committed_deletes_and_sensitive_changes_raise_a_row_and_a_notification(jobs):
    bot = jobs.bot(
        more=(
            '[alerts.purge]\nkind = "bulk_delete"\nrows = 3\n[alerts.pii]\nkind = "sensitive_change"\ncolumns = '
            '["job.cont*"]'
        )
    )
    listener = jobs.another(jobs.login("dana"))
    listener.execute("LISTEN countersign_alerts")
    bot.write(finish()), ok(bot.propose("DELETE FROM job"))
    assert alerts(jobs) == []
    (
        bot.write("UPDATE job SET contact = NULL WHERE id = 1"),
        bot.write("DELETE FROM job WHERE id > 8"),
        bot.write("DELETE FROM job WHERE id > 5"),
    )
    pii = ("pii", "bot changed public.job.contact")
    assert alerts(jobs) == [pii, pii, ("purge", "bot deleted 3 rows"), pii]
    heard = [note.payload for note in listener.connection.notifies(timeout=20, stop_after=4)]
    assert heard == [str(id) for (id,) in jobs.all("SELECT id FROM countersign.alerts ORDER BY id")]


def test_a_run_of_refusals_raises_one_alert(jobs):
    bot = jobs.bot(more='[alerts.probing]\nkind = "refusals"\ncount = 3')
    for count, raised in ((2, 0), (1, 1), (2, 1), (1, 2)):
        for _ in range(count):
            bot.run_sql("TABLE pg_authid"), bot.run_sql("SELECT 1")
        assert len(alerts(jobs)) == raised


def test_activity_outside_working_hours_raises_one_alert_an_hour(jobs):
    def rule(name, start, end, days):
        hours = jobs.value(
            "SELECT concat(to_char(t + %s::interval, 'HH24:MI'), '-', to_char(t + %s::interval, 'HH24:MI')) "
            "FROM timezone('Asia/Tokyo', now()) t",
            start,
            end,
        )
        return f'[alerts.{name}]\nkind = "outside_hours"\ntime_zone = "Asia/Tokyo"\nhours = "{hours}"\ndays = {days}\n'

    week = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    bot = jobs.bot(
        more=rule("open", "-1h", "1h", week)
        + rule("long", "-22h", "1h", week)
        + rule("closed", "1h", "2h", week)
        + rule("holiday", "-1h", "1h", [])
    )
    bot.whoami(), bot.whoami()
    assert [rule for rule, _ in alerts(jobs)] == ["closed", "holiday"]


def test_evidence_is_off_by_default_and_traces_each_column_to_its_sources(jobs):
    jobs.create(
        "CREATE TABLE site (gone int, code text, job int, city text); ALTER TABLE site DROP gone; CREATE TABLE "
        "crew (old int, job int, size int); ALTER TABLE crew DROP old"
    )
    scope = {"job": 'where = "id < 3"', "site": 'hide = ["code"]', "crew": ""}
    jobs.bot(scope).run_sql("SELECT 1")
    sql = """WITH j AS (SELECT id, upper(status) AS s FROM job)
             SELECT s || city, count(n), 1, (SELECT max(size) FROM crew WHERE job = j.id), job
             FROM j LEFT JOIN site ON site.job = j.id LEFT JOIN crew c (job, n) USING (job) WHERE id = 1 GROUP BY s,
                 city, id, job
             UNION ALL SELECT contact, 0, 0, 0, 0 FROM job WHERE false"""
    reply = ok(jobs.bot(scope, agent="evidence = true").run_sql(sql, "Planning"))
    carol = jobs.login("carol")
    ((purpose, kept_sql, result, sources),) = carol.all(
        "SELECT purpose, sql, result, sources FROM countersign.evidence"
    )
    assert (purpose, kept_sql, result["rows"]) == ("Planning", sql, reply["rows"])
    assert sources == [
        ["public.job.contact", "public.job.status", "public.site.city"],
        ["public.crew.size"],
        [],
        ["public.crew.size"],
        ["public.site.job"],
    ]
    jobs.execute("UPDATE countersign.evidence_records SET expires_at = expires_at - interval '7 days'")
    assert carol.all("TABLE countersign.evidence") == []


def test_maintain_applies_expiry_and_retention(jobs):
    bot = jobs.bot({"job": EVERYTHING}, agent="evidence = true", top="usage_days = 40")
    old, kept = bot.write(finish()), bot.write(finish(2))
    bot.run_sql("SELECT 1"), bot.propose(finish(3))
    jobs.execute("UPDATE countersign.commits SET undo_until = now() WHERE undo_id = %s", old["undo_id"])
    jobs.execute(
        """UPDATE countersign.proposals SET expires_at = now();
            UPDATE countersign.evidence_records SET expires_at = now();
           CREATE TABLE countersign.usage_2020_01 PARTITION OF countersign.usage FOR VALUES
               FROM ('2020-01-01Z') TO ('2020-02-01Z');
           UPDATE countersign.usage SET execution_timestamp = '2020-01-15' WHERE tool = 'run_sql';
           UPDATE countersign.usage SET execution_timestamp = '2020-06-15' WHERE tool = 'confirm_write'"""
    )
    counts = {
        "proposals_expired": 1,
        "changes_expired": 1,
        "evidence_deleted": 1,
        "usage_rows_deleted": 2,
        "usage_months_dropped": 1,
    }
    printed = json.loads(jobs.agentctl("maintain", "--json").stdout)
    assert {name: count for name, count in printed.items() if count} == {"ok": True} | counts
    assert [name for name, count in jobs.maintain().items() if count] == ["ok"]
    assert jobs.usage("tool") == [("propose_write",)] * 3
    refused(bot.undo_write(old["undo_id"]), "not_undoable")
    ok(bot.undo_write(kept["undo_id"]))
