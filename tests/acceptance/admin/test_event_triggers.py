"""An event trigger of the application's that is in the way is named, and what is advised works."""

import re

import psycopg
import pytest

from agentctl import administration
from agentctl.database import Problem
from agentctl.installer.install import install
from agentctl.installer.uninstall import uninstall
from tests.integration.admin.conftest import SCHEMA
from tests.integration.admin.test_doctor import problems

FUNCTION = "CREATE OR REPLACE FUNCTION {}() RETURNS event_trigger LANGUAGE plpgsql {} AS $$ BEGIN {} END $$;"
FORBID = "RAISE feature_not_supported USING MESSAGE = 'the schema is frozen';"
FILTERED = {"member": 'where = "club = 1"\nupdate = true'}


def problem_of(function, *arguments, **named):
    with pytest.raises(Problem) as caught:
        function(*arguments, **named)
    return str(caught.value), caught.value.hint


def trigger(name, event, body, options=""):
    creation = f"CREATE EVENT TRIGGER {name} ON {event} EXECUTE FUNCTION {name}_function();"
    return FUNCTION.format(f"{name}_function", options, body) + creation


def test_each_trigger_that_blocks_the_install_is_named_in_turn(new_db):
    db = new_db()
    db.create(SCHEMA + "CREATE TABLE ddl_log (tag text)")
    hand_over = """IF to_regclass('countersign.snapshots') IS NOT NULL THEN
                       ALTER TABLE countersign.snapshots OWNER TO alice; END IF;"""
    db.execute(
        trigger("harmless", "ddl_command_end", "")
        + trigger("owning", "ddl_command_end WHEN TAG IN ('CREATE TABLE')", hand_over)
        + trigger("audit", "ddl_command_end WHEN TAG IN ('CREATE SCHEMA')", "INSERT INTO ddl_log VALUES (tg_tag);")
        + trigger("frozen", "ddl_command_start WHEN TAG IN ('CREATE EXTENSION', 'CREATE VIEW', 'DROP OWNED')", FORBID)
    )
    roles = db.all("SELECT rolname FROM pg_roles ORDER BY 1")

    message, hint = problem_of(install, db.dsn, dry_run=True)
    assert "event trigger frozen fails" in message and "the schema is frozen" in message
    db.execute(FUNCTION.format("frozen_function", "", re.search("IF .* END IF;", hint)[0] + FORBID))

    message, hint = problem_of(install, db.dsn, dry_run=False)
    assert "event trigger audit fails" in message and db.all("SELECT rolname FROM pg_roles ORDER BY 1") == roles
    db.execute(hint.splitlines()[-1])

    with pytest.raises(psycopg.Error, match=r"countersign\.snapshots now belongs to alice.*owning"):
        install(db.dsn, dry_run=False)
    db.execute("ALTER EVENT TRIGGER owning DISABLE")

    assert db.install().bot(FILTERED).rows("SELECT name FROM member") == [["Ann"]] and problems(db) == {}
    db.execute(trigger("keeping", "sql_drop", FORBID))
    message, hint = problem_of(uninstall, db.connection)
    assert "event trigger keeping fails" in message
    db.execute(re.search("ALTER EVENT TRIGGER .*", hint)[0])
    assert uninstall(db.connection) == "Countersign is removed."


@pytest.mark.parametrize("options", ["", "SECURITY DEFINER"])
def test_a_later_trigger_is_named_by_apply_and_the_doctor(club, options):
    club.execute(trigger("frozen", "ddl_command_start WHEN TAG IN ('CREATE VIEW')", FORBID, options))
    message, hint = problem_of(administration.call, club.connection, "apply_policy", policy=club.policy(FILTERED))
    (found,) = problems(club).values()
    assert "event trigger frozen fails" in message and (found["message"] in message and found["fix"] == hint)
    club.execute(FUNCTION.format("frozen_function", options, re.search("IF .* END IF;", hint)[0] + FORBID))
    assert club.bot(FILTERED).rows("SELECT name FROM member") == [["Ann"]] and problems(club) == {}
