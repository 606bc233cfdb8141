import psycopg
import pytest
from click.testing import CliRunner

from agentctl.cli import agentctl
from tests.harness import EVERYTHING, ok, refused
from tests.integration.builds.support import build, propose


def test_apply_leaves_what_was_built_for_as_long_as_the_policy_allows_builds(db, bot, policy):
    build(bot, "CREATE TABLE t (a int); ALTER TABLE customer ADD tier text")
    assert policy()["changes"] == []
    assert policy({"work.*": ""})["changes"] == []
    policy({"public.customer": ""}, schema=None)
    refused(bot.run_sql("TABLE work.t"), "out_of_scope")
    refused(bot.propose("UPDATE customer SET tier = 'a'"), "out_of_scope")
    policy()
    bot.write("INSERT INTO work.t VALUES (1); UPDATE customer SET tier = 'a'")
    policy({"public.customer": "update = true"})
    refused(propose(bot, "ALTER TABLE customer DROP tier"), "out_of_scope")


def test_the_policy_can_narrow_a_built_table(db, bot, policy):
    build(bot, "CREATE TABLE t (a int, pin text)")
    bot.write("INSERT INTO work.t VALUES (1, '1234')")
    policy({"work.t": ""})
    refused(bot.propose("DELETE FROM work.t"), "out_of_scope")
    refused(propose(bot, "DROP TABLE t"), "out_of_scope")
    policy(top='hide = ["*.pin"]')
    assert bot.rows("TABLE work.t") == [[1]]
    refused(propose(bot, "CREATE UNIQUE INDEX ON t (pin)"), "out_of_scope")
    policy(agent='exclude = ["work.t"]')
    refused(bot.run_sql("TABLE work.t"), "out_of_scope")
    policy({"work.*": "gate = true"})
    assert ok(propose(bot, "DROP TABLE t"))["needs_approver"]


def test_another_agent_cannot_drop_it_and_nor_can_a_successor(db, bot, policy):
    build(bot, "CREATE TABLE t (a int)")
    other = '[agents.other]\nperson = "alice"\nwrite = "confirm"\nbuild_schema = "work"\n'
    other += f'[agents.other.tables."work.*"]\n{EVERYTHING}'
    policy(more=other)
    refused(propose(db.agent("other"), "DROP TABLE t"), "out_of_scope")
    ok(propose(db.agent("other"), "ALTER TABLE t ADD b int"))
    holders = "SELECT count(DISTINCT grantee) FROM pg_class, aclexplode(relacl) WHERE oid = 'work.t'::regclass"
    db.apply_policy("")
    assert db.value(holders) == 1  # its owner
    policy({"work.t": EVERYTHING})
    refused(propose(db.agent("bot"), "DROP TABLE t"), "out_of_scope")


def test_slips_in_the_policy_are_named(db, bot, policy):
    db.execute("CREATE VIEW jobs AS TABLE job")
    for schema in ("pg_catalog", "countersign", "a.b", " ", "x" * 64):
        with pytest.raises(psycopg.Error, match=r"agents\.bot\.build_schema"):
            policy(schema=schema)
    with pytest.raises(psycopg.Error, match="add_columns needs a build_schema"):
        policy({"job": "add_columns = true"}, schema=None)
    with pytest.raises(psycopg.Error, match="add_columns is for tables"):
        policy({"jobs": "add_columns = true"})
    preview = db.apply_policy(db.policy({}, write="none", agent='build_schema = "Fresh"'), True)
    assert ["no schema fresh" in preview["warnings"][0], "nothing while" in preview["warnings"][1]] == [True, True]
    assert db.value("SELECT to_regnamespace('fresh')") is None


def test_an_approver_lists_what_their_agents_built(db, bot, policy):
    build(bot, "CREATE TABLE t (a int, b int); ALTER TABLE job ADD mark int")
    policy(more='[agents.other]\nperson = "bob"\napprovers = ["erin"]')
    shown = CliRunner().invoke(agentctl, ["builds", "--dsn", db.login("carol").dsn]).output
    assert [line.split() for line in shown.splitlines()[1:]] == [
        ["bot", "public.job", "columns", "mark"],
        ["bot", "work.t", "table", "a,", "b"],
    ]
    assert db.login("erin").all("SELECT * FROM countersign.list_builds()") == []
