import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from agentctl.cli import agentctl
from countersign.features.saved.schedule import next_run
from tests.harness import in_background, ok, refused
from tests.hosts import ON_SERVICE
from tests.integration.builds.support import details
from tests.integration.saved.support import apply, publish, save, time_passes

DAILY = {"kind": "automation", "schedule": "0 7 * * *", "time_zone": "asia/tokyo"}


@pytest.fixture
def running(db, bot):
    publish(
        db,
        bot,
        "SELECT item FROM sale WHERE id >= :least ORDER BY id",
        {"least": {"type": "int", "default": 1}},
        **DAILY,
    )
    ok(bot.resume_query("q"))
    return bot


def run(db):
    time_passes(db)
    return db.run_due()["ran"]


def test_it_runs_once_for_each_due_time_as_its_agent(db, running):
    assert db.run_due() == {"ok": True, "ran": None}
    refused(running.run_scheduled("q"), "not_permitted")
    refused(running.run_report("q"), "invalid_argument")
    db.execute("UPDATE countersign.query_schedules SET due_at = now() - interval '3 days'")
    with db.connection.transaction(force_rollback=True):  # A service's transaction is its own, and so is not lost.
        lost = db.run_due()["ran"]
    assert db.usage("tool, client, user_email, result, row_count, produced_id")[-1] == (
        ("run_scheduled", "bot", "alice@example.com", "ok", 2, lost["run_id"])
    )
    refused(running.run_scheduled("q"), "not_permitted")
    assert [db.run_due()["ran"], db.run_due()["ran"]] == [None if ON_SERVICE else lost, None]
    (kept,) = running.list_runs("q")["runs"]
    assert kept["result"]["rows"] == [["tea"], ["pot"]]
    assert (
        db.value("SELECT (next_run_at AT TIME ZONE 'Asia/Tokyo')::time::text FROM countersign.saved_queries")
        == "07:00:00"
    )


def test_switch_scope_and_key_apply_to_a_run_and_its_refusal_is_kept(db, running):
    db.set_switch(False)
    assert run(db)["error"]["code"] == "switched_off"
    assert db.run_due()["ran"] is None
    db.set_switch(True)
    apply(db, {"sale": 'hide = ["item"]'})
    assert run(db)["error"]["code"] == "out_of_scope"
    db.revoke_key("bot")
    assert run(db)["error"]["code"] == "key_revoked"
    codes = ["switched_off", "out_of_scope", "key_revoked"]
    assert [code for tool, _, code in db.usage() if tool == "run_scheduled"] == codes
    assert db.login("carol").all("SELECT error->>'code' FROM countersign.query_runs") == [(c,) for c in codes[::-1]]
    db.apply_policy("")
    assert run(db) is None
    db.maintain()
    assert db.all("TABLE countersign.saved_queries") == []


def test_it_cannot_write_even_through_a_function_that_the_agent_may_call(db, bot):
    db.execute("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM public.sale RETURNING 1'")
    apply(db, agent='functions = ["wipe"]')
    publish(db, bot, "SELECT wipe()", **DAILY)
    ok(bot.resume_query("q"))
    assert run(db)["error"]["sqlstate"] == "25006"
    assert db.value("SELECT count(*) FROM sale") == 3


def test_a_second_worker_passes_a_run_under_way_and_a_pause_does_not_wait_for_it(db, running):
    holder = db.another(db)
    time_passes(db)
    holder.execute("BEGIN; LOCK sale")
    first = in_background(db.another(db).run_due)
    db.wait_for_blocked()
    assert db.run_due()["ran"] is None
    ok(running.pause_query("q"))
    holder.execute("COMMIT")
    assert "paused or changed" in first.result()["ran"]["error"]["message"]


def test_a_new_version_does_not_wait_for_a_run_under_way_and_keeps_its_own_schedule(db, running):
    ok(save(running, "SELECT 2", kind="automation", schedule="@yearly"))
    carol, holder, waiting = db.login("carol"), db.another(db), ok(running.publish_query("q"))
    preview = ok(carol.dry_run(waiting["pending_id"]))
    time_passes(db)
    holder.execute("BEGIN; LOCK sale")
    first = in_background(db.another(db).run_due)
    db.wait_for_blocked()
    ok(carol.approve_write(waiting["pending_id"], preview["preview_id"]))
    holder.execute("COMMIT")
    assert "paused or changed" in first.result()["ran"]["error"]["message"]
    assert (
        db.value("SELECT to_char(next_run_at AT TIME ZONE 'UTC', 'DDD HH24') FROM countersign.saved_queries")
        == "001 00"
    )


def test_a_result_is_withheld_once_the_person_may_not_read_what_it_came_from(db, running):
    assert run(db)["ok"] and "tea" in str(running.list_runs("q"))
    for rights in ("", "; GRANT SELECT (id, branch) ON sale TO alice"):
        db.execute(f"REVOKE ALL ON sale FROM alice{rights}")
        (shown,) = running.list_runs("q")["runs"]
        assert shown["withheld"] and shown["result"] is None


def test_an_agents_results_take_only_so_much_room(db, running):
    assert run(db)["ok"] and db.value("SELECT bytes FROM countersign.query_run_records") > 100
    db.execute("UPDATE countersign.query_run_records SET bytes = 256000000")
    assert run(db)["error"]["code"] == "too_large"
    db.execute("UPDATE countersign.query_run_records SET expires_at = now()")
    assert run(db)["ok"]


def test_results_are_kept_seven_days_and_shown_only_under_the_policy_they_were_read_by(db, running):
    apply(db, read_bytes=150, more='[agents.other]\nperson = "bob"\napprovers = ["erin"]')
    older, newer = run(db), run(db)
    shown = running.list_runs("q")["runs"]
    assert [(each["run_id"], bool(each["result"])) for each in shown] == [
        (newer["run_id"], True),
        (older["run_id"], False),
    ]
    assert running.list_runs("q", older["run_id"])["runs"][0]["result"]["row_count"] == 2
    assert [each["run_id"] for each in running.list_runs("q", before=shown[0]["ran_at"])["runs"]] == [older["run_id"]]
    refused(running.list_runs("q", "nonsense"), "not_found")
    erin = db.login("erin")
    assert erin.all("TABLE countersign.query_runs") == erin.all("TABLE countersign.saved_queries") == []
    refused(erin.pause_query("q", "bot"), "not_found")
    apply(db, {"sale": 'hide = ["item"]'})
    assert "tea" not in str(running.list_runs("q"))
    age = "UPDATE countersign.query_run_records SET expires_at = expires_at - %s::interval WHERE id = %s"
    db.execute(age, "6 days 23 hours", newer["run_id"])
    db.execute(age, "7 days", older["run_id"])
    assert len(running.list_runs("q")["runs"]) == len(db.login("carol").all("TABLE countersign.query_runs")) == 1
    assert db.maintain()["query_runs_deleted"] == 1


def test_an_approvers_pause_holds_until_an_approver_lifts_it(db, running):
    def command(*words):
        with db.serving():
            result = CliRunner().invoke(agentctl, ["queries", *words, "--dsn", db.login("carol").dsn])
        assert result.exception is None
        return result.output

    publish(db, running, "SELECT 1", name="figure")
    refused(running.pause_query("figure"), "invalid_argument")
    refused(db.login("carol").pause_query("q"), "invalid_argument")
    assert [command("pause", "bot", name) for name in ("q", "figure")] == ["q is held.\n", "figure is held.\n"]
    ok(running.pause_query("q"))
    refused(running.resume_query("q"), "switched_off")
    refused(running.run_report("figure"), "switched_off")
    assert "figure" not in str(running.list_tools())
    assert run(db) is None
    assert "Its next run is at" in command("resume", "bot", "q")
    assert command("resume", "bot", "figure") == "figure is published.\n"
    assert run(db)["ok"]
    assert command("list").splitlines()[2].split()[:4] == ["bot", "q", "automation", "on"]
    command("delete", "bot", "q")
    assert json.loads(command("runs", "--name", "q", "--json"))["runs"][0]["result"]["rows"] == [["tea"], ["pot"]]


def test_a_new_version_keeps_the_switch_and_takes_its_own_schedule(db, running):
    ok(save(running, "SELECT 2", kind="automation", schedule="@yearly"))
    assert run(db)["row_count"] == 2
    waiting = ok(running.publish_query("q"))
    assert details(waiting)["Switch"] == "Stays on"
    assert "-01-01T00:00:00" in db.login("carol").approve(waiting)["query"]["next_run_at"]
    assert run(db)["row_count"] == 1
    assert publish(db, running, "SELECT 3")["query"]["state"] == "published"
    assert run(db) is None


@pytest.mark.parametrize(
    "schedule, after, expected",
    [
        ("30 2 * * *", "2026-03-29T01:59+01:00", "2026-03-29T03:00:00+02:00"),  # 02:30 is skipped that night
        ("30 2 * * *", "2026-10-25T02:30+02:00", "2026-10-26T02:30:00+01:00"),  # and comes twice on this one
        ("30 2 * * *", "2026-10-25T02:10+01:00", "2026-10-26T02:30:00+01:00"),
        ("*/30 * * * *", "2026-10-25T02:30+02:00", "2026-10-25T02:00:00+01:00"),
    ],
)
def test_a_change_of_the_clocks_neither_loses_a_run_nor_repeats_one(schedule, after, expected):
    assert next_run(schedule, "Europe/Paris", datetime.fromisoformat(after)) == expected
