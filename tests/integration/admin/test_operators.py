"""Operators can stop agents and keep things running. They can widen nothing, and read no row."""

import json

import psycopg
import pytest

from tests.harness import ok, refused


@pytest.fixture
def on_call(db):
    """sam is the operator. One change is made, and another waits."""
    db.create("CREATE TABLE pay (id int PRIMARY KEY, note text); INSERT INTO pay VALUES (1, 'confidential')")
    bot = db.bot({"pay": "update = true"}, top='operators = ["sam"]')
    bot.write("UPDATE pay SET note = note || ' 1'")
    ok(bot.propose("UPDATE pay SET note = 'confidential 2'"))
    return db


def as_role(db, role, *arguments):
    return db.agentctl(*arguments, dsn=db.server.dsn(db.name, role))


@pytest.mark.parametrize("role", ["sam", "carol"])
def test_operators_and_approvers_switch_off_and_never_on(on_call, role):
    assert as_role(on_call, role, "switch", "off").returncode == 0
    refused(on_call.agent("bot").run_sql("SELECT 1"), "switched_off")
    assert "Only the administrator can switch on" in as_role(on_call, role, "switch", "on").stderr
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        on_call.login(role).set_switch(None)
    assert on_call.status()["switches"]["all"] is False
    assert on_call.value("SELECT changed_by FROM countersign.policy_events ORDER BY policy_version DESC") == role


def test_an_operator_revokes_a_key(on_call):
    bot = on_call.agent("bot")
    ok(on_call.login("sam").revoke_key("bot"))
    refused(bot.run_sql("SELECT 1"), "key_revoked")


def test_an_operator_runs_the_upkeep_and_sees_no_row_in_it(on_call):
    printed = {name: as_role(on_call, "sam", name, "--json").stdout for name in ("status", "doctor", "maintain")}
    assert json.loads(printed["status"])["waiting"] == 1 and json.loads(printed["maintain"])["ok"]
    assert json.loads(printed["doctor"])["ok"] and "confidential" not in str(printed)


def test_an_operator_can_neither_widen_nor_read(on_call):
    sam = on_call.login("sam")
    for sql in (
        "TABLE pay",
        "TABLE countersign.snapshots",
        "TABLE countersign.pending_proposals",
        "TABLE countersign.changes",
        "TABLE countersign.prio_mcp_usage_statistics",
        "SELECT countersign.apply_policy('')",
        "SELECT countersign.create_key('bot')",
        "SELECT countersign.forget('')",
        "SELECT countersign.run_sql('TABLE pay')",
        "SELECT countersign_private.record_event('switch', '{}')",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sam.execute(sql)
    assert as_role(on_call, "sam", "key", "create", "bot").returncode == 1


def test_nobody_else_is_an_operator_and_the_policy_takes_it_back(on_call):
    others = [on_call.agent("bot"), on_call.login("dana"), on_call.login("sam")]
    on_call.apply_policy(on_call.policy())
    for session in others:
        for call in ("set_switch(false)", "revoke_key('bot')", "status()", "maintain()", "claim_message('{}')"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                session.execute(f"SELECT countersign.{call}")
