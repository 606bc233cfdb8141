"""agentctl check names what a migration has done, for the administrator and for an operator alike."""

import psycopg
import pytest

from agentctl import administration
from tests.harness import EVERYTHING, ok

OPERATOR = 'operators = ["sam"]'


def check(db, policy, role):
    """Whether it passes, and each finding as `level kind: message`."""
    report = administration.call((db.login(role) if role else db).connection, "check_policy", policy=policy)
    return report["ok"], "\n".join(f"{f['level']} {f['kind']}: {f['message']}" for f in report["findings"])


def applied(db, tables):
    policy = db.policy(tables, write="review", top=OPERATOR)
    db.apply_policy(policy)
    return policy, db.agent("bot")


either = pytest.mark.parametrize("role", [None, "sam"], ids=["administrator", "operator"])


@either
def test_what_the_file_would_newly_reach_is_drift_and_a_column_left_out_is_named(db, app, role):
    policy, _ = applied(db, {"public.*": EVERYTHING, "other": 'columns = ["id"]'})
    assert check(db, f"# Only a comment is new.\n{policy}", role) == (True, "")
    app.execute("ALTER TABLE other ADD phone text")
    assert check(db, policy, role) == (
        True,
        "note new_column: The column public.other.phone is new, and hidden from bot.",
    )
    app.execute("ALTER TABLE customer ADD iban text; CREATE TABLE visit (customer int)")
    before = db.status(), db.all("SELECT relacl::text FROM pg_class WHERE relname = 'visit'")
    passes, found = check(db, policy, role)
    drift = "".join(line for line in found.splitlines() if line.startswith("drift policy"))
    assert not passes and "iban" in drift and "public.visit" in drift and "phone" not in drift
    assert (db.status(), db.all("SELECT relacl::text FROM pg_class WHERE relname = 'visit'")) == before
    db.apply_policy(policy)
    assert check(db, policy, role) == (True, "")


@either
def test_a_file_that_is_not_in_force_or_does_not_fit_is_drift(db, app, role):
    policy, _ = applied(db, {"customer": 'hide = ["note"]\ndelete = true'})
    passes, found = check(db, policy.replace("delete = true", "delete = false"), role)
    assert not passes and "customer" in found
    app.execute("CREATE TABLE visit (customer int REFERENCES customer ON DELETE CASCADE)")
    assert "capture delete, insert, update on public.visit" in check(db, policy, role)[1]
    app.execute("ALTER TABLE customer RENAME note TO remark")
    passes, found = check(db, policy, role)
    assert not passes and "there is no column note" in found


@either
def test_closed_tables_stranded_proposals_and_lost_undos_are_named_without_a_value(db, app, role):
    tables = {"customer": EVERYTHING, "other": "insert = true", "branch": 'where = "id = 1"'}
    policy, bot = applied(db, tables)
    lost, kept = (
        ok(db.login("carol").approve(ok(bot.propose(f"UPDATE customer SET {column} = 'secret' WHERE id = 1"))))
        for column in ("note", "name")
    )
    *stranded, fitting = (
        ok(bot.propose_write("A secret summary", sql))["pending_id"]
        for sql in (
            "UPDATE customer SET credit = 1; DELETE FROM customer WHERE note = 'secret'",
            "UPDATE customer SET credit = 1 WHERE mood = 'calm'",
            "INSERT INTO other VALUES (1, 'secret')",
            "DELETE FROM customer WHERE name = 'secret'",
        )
    )
    app.execute(
        """ALTER TABLE customer DROP note; ALTER TABLE other ADD due date NOT NULL;
           ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'; ALTER TABLE branch ALTER id TYPE text"""
    )
    contents = db.contents()
    passes, found = check(db, policy, role)
    assert not passes and "drift closed_table: public.branch is closed to bot" in found
    assert all(f"drift waiting_proposal: The waiting proposal {each}" in found for each in stranded), found
    assert f"drift change: The change {lost['undo_id']}" in found
    assert not any(word in found for word in (fitting, kept["undo_id"], "secret", "calm"))
    assert db.contents() == contents

    policy, _ = applied(db, tables | {"branch": ""})
    passes, found = check(db, policy, role)
    assert passes and f"note change: The change {lost['undo_id']}" in found


def test_an_operators_file_never_reaches_sql_and_nobody_else_may_check(db, app):
    policy, bot = applied(db, {"customer": ""})
    app.execute("CREATE DOMAIN trap AS int CHECK (1 / VALUE = 1)")
    trapped = db.policy({"customer": "where = \"'{0}'::trap[] IS NULL\""}, write="review", top=OPERATOR)
    assert "division by zero" in check(db, trapped, None)[1]
    assert check(db, trapped, "sam") == (
        False,
        "drift policy: agents.bot.tables.customer.where is in the file, and not in force.",
    )
    for session in (bot, db.login("carol"), app):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            administration.call(session.connection, "check_policy", policy=policy)
