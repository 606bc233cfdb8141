from tests.harness import ok, refused
from tests.integration.builds.support import build, propose


def test_a_build_does_not_fill_the_servers_table_of_locks(db, bot):
    columns = ", ".join(f"a{n} serial UNIQUE" for n in range(51))
    refused(propose(bot, f"CREATE TABLE t ({columns}); CREATE TABLE u ({columns})"), "too_large")
    build(bot, "CREATE TABLE t (a int); CREATE TABLE u (a int)")
    for table in "tu":
        db.execute(f"ALTER TABLE work.{table} " + ", ".join(f"ADD CONSTRAINT c{n} CHECK (a > 0)" for n in range(1000)))
    assert "2,000" in refused(propose(bot, "CREATE INDEX ON t (a)"), "too_large")["message"]


def test_a_held_dry_run_takes_no_lock_until_an_approver_asks(db, bot, policy):
    policy({"public.job": "hold_dry_run = true\nadd_columns = true"})
    application = db.another(db.login("bob"))
    application.execute("BEGIN; SELECT FROM job")
    waiting = ok(propose(bot, "ALTER TABLE job ADD a int"))
    assert waiting["preview_id"] is None
    application.execute("COMMIT")
    refused(bot.confirm_write(waiting["pending_id"]), "approval_required")
    assert ok(db.login("carol").approve(waiting))["built"] == ["public.job.a"]


def test_a_build_gives_way_to_the_application_and_can_be_confirmed_later(db, bot, policy):
    policy(write_seconds=2)
    waiting = ok(propose(bot, "ALTER TABLE job ADD a int"))
    application = db.another(db.login("bob"))
    application.execute("BEGIN; SELECT FROM job")
    refused(bot.confirm_write(waiting["pending_id"]), "locked")
    application.execute("COMMIT")
    ok(bot.confirm_write(waiting["pending_id"]))


def test_a_build_waits_for_a_lock_less_long_than_a_write(db, bot, policy):
    db.execute("CREATE FUNCTION patience() RETURNS text STABLE RETURN current_setting('lock_timeout')")
    policy(agent='functions = ["patience"]')
    build(bot, "CREATE TABLE t (a int)")
    db.execute("INSERT INTO work.t VALUES (1)")
    build(bot, "ALTER TABLE t ADD b text DEFAULT patience()")
    assert bot.rows("SELECT b FROM work.t") == [["500ms"]]


def test_an_applications_table_is_not_kept_locked_for_slow_work(db, bot):
    db.execute(
        """CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(10); END';
           CREATE EVENT TRIGGER slow ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION slow()"""
    )
    reply = propose(bot, "ALTER TABLE job ADD a int")
    db.execute("DROP EVENT TRIGGER slow")
    refused(reply, "timeout")


def test_no_expression_of_the_agents_runs_while_an_applications_table_is_locked(db, bot, policy):
    db.execute(
        """CREATE FUNCTION locks() RETURNS bigint STABLE
           RETURN (SELECT count(*) FROM pg_locks WHERE relation = 'job'::regclass AND pid = pg_backend_pid())"""
    )
    policy(agent='functions = ["locks"]')
    build(bot, "CREATE TABLE t (a int)")
    db.execute("INSERT INTO work.t VALUES (1)")
    build(bot, "ALTER TABLE job ADD a int; ALTER TABLE t ADD b int DEFAULT locks()")
    assert bot.rows("SELECT b FROM work.t") == [[0]]
