"""What stays in the cluster when a database, or plpython3u, has gone."""

import json

from click.testing import CliRunner

from agentctl.commands.setup import clean_roles
from tests.harness import ok


def clean(dsn, *options, stdin=""):
    return CliRunner().invoke(clean_roles, [*options, "--dsn", dsn], input=stdin, catch_exceptions=False)


def roles(db):
    return {name for (name,) in db.all("SELECT rolname::text FROM pg_roles")}


def test_the_roles_of_a_dropped_database_are_cleaned_and_no_others(db, new_db):
    db.bot()
    ok(json.loads(clean(db.dsn, "--yes", "--json").stdout))  # whatever other tests have left
    before, gone = roles(db), new_db().install()
    gone.apply_policy('approvers = ["carol"]\n[agents.gone_bot]\nperson = "alice"\n[agents.hoarder]\nperson = "bob"')
    made = roles(db) - before
    gone.close()
    db.server.add_database(f"{gone.name}_copy", f"TEMPLATE {gone.name}")
    db.execute(f"DROP DATABASE {gone.name} WITH (FORCE)")
    assert clean(db.dsn, "--yes").stdout == "No roles are left over.\n"  # the copy needs them

    db.execute(f"DROP DATABASE {gone.name}_copy WITH (FORCE)")
    assert "agentctl clean-roles" in json.dumps(db.doctor())
    assert set(json.loads(clean(db.dsn, "--dry-run", "--json").stdout)["dropped"]) == made
    assert clean(db.dsn, stdin="n\n").exit_code == 1 and roles(db) == before | made

    db.execute("CREATE TABLE hoard (); GRANT SELECT ON hoard TO hoarder")
    partly = clean(db.dsn, stdin="y\n")
    assert partly.exit_code == 1 and "Kept hoarder: privileges for table hoard." in partly.stdout
    db.execute("DROP TABLE hoard")
    assert clean(db.server.dsn(), "--yes").exit_code == 0 and roles(db) == before
    ok(db.another(db.agent("bot")).whoami())


def test_uninstall_succeeds_where_plpython_no_longer_loads(new_db):
    db = new_db().install()
    db.execute("COMMENT ON EXTENSION plpython3u IS 'Theirs, so it stays'")
    db.execute("UPDATE pg_proc SET probin = '$libdir/absent' WHERE proname LIKE 'plpython3%'")
    result = db.agentctl("uninstall", "--yes")
    assert result.returncode == 0 and result.stdout.startswith("Countersign is removed.")
    assert f"delete the folder {db.server.data}/countersign" in result.stdout
    assert db.value("SELECT to_regnamespace('countersign')") is None
