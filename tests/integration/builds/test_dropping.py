from tests.harness import in_background, ok, refused
from tests.integration.builds.support import build, details, propose


def test_a_drop_commits_only_the_loss_that_was_previewed(db, bot):
    build(bot, "CREATE TABLE t (a int, b int)")
    change = bot.write("INSERT INTO work.t VALUES (1, 1), (2, NULL)")
    assert details(ok(propose(bot, "ALTER TABLE t DROP b")))["Lost with work.t.b"] == "its values in 1 row"
    waiting = ok(propose(bot, "DROP TABLE IF EXISTS t"))
    assert (waiting["row_count"], waiting["undo"]["possible"]) == (2, False)
    db.execute("INSERT INTO work.t SELECT generate_series(3, 6)")
    assert refused(bot.confirm_write(waiting["pending_id"], True), "rows_changed")["preview"]["row_count"] == 6
    refused(bot.confirm_write(waiting["pending_id"]), "bulk_not_allowed")
    db.set_switch(False, "deletes")
    refused(bot.confirm_write(waiting["pending_id"], True), "switched_off")
    db.set_switch(True, "deletes")
    assert ok(bot.confirm_write(waiting["pending_id"], True))["row_count"] == 6
    assert "work.t" not in str(bot.describe_schema())
    refused(bot.undo_write(change["undo_id"]), "not_undoable")


def test_a_value_written_just_before_the_lock_is_counted(db, bot):
    build(bot, "ALTER TABLE job ADD mark int")
    waiting = ok(propose(bot, "ALTER TABLE job DROP mark"))
    application = db.another(db.login("bob"))
    application.execute("BEGIN; UPDATE job SET mark = 7")
    confirming = in_background(bot.confirm_write, waiting["pending_id"])
    db.wait_for_blocked()
    application.execute("COMMIT")
    assert refused(confirming.result(), "rows_changed")["preview"]["row_count"] == 1
    assert db.value("SELECT mark FROM job") == 7


def test_a_table_that_is_slow_to_count_is_not_locked_for_it(db, bot, policy):
    db.execute("CREATE FUNCTION slow(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT true FROM pg_sleep(10)'")
    build(bot, "ALTER TABLE job ADD mark int DEFAULT 1")
    policy({"public.job": 'where = "slow(id)"\nadd_columns = true'})
    assert "Counting" in refused(propose(bot, "ALTER TABLE job DROP mark"), "timeout")["message"]


def test_a_second_drop_of_a_name_does_not_hide_what_the_first_loses(bot):
    build(bot, "CREATE TABLE t (a int, b int)")
    sql = "ALTER TABLE t DROP b; ALTER TABLE t ADD b int; ALTER TABLE t DROP b"
    refused(propose(bot, sql), "statement_not_allowed")


def test_a_drop_previewed_for_one_table_does_not_take_its_successor(db, bot, policy):
    build(bot, "CREATE TABLE t (a int)")
    policy(write="review")
    carol = db.login("carol")
    stale = ok(propose(bot, "DROP TABLE t"))
    ok(carol.approve(ok(propose(bot, "DROP TABLE t; CREATE TABLE t (b text)"))))
    refused(carol.approve_write(stale["pending_id"], stale["preview_id"]), "rows_changed")


def test_a_built_thing_is_known_by_what_it_is_and_not_by_its_name(db, bot, policy):
    build(bot, "CREATE TABLE t (a int); CREATE TABLE u (a int); ALTER TABLE job ADD b int, ADD c int")
    db.execute(
        """ALTER TABLE work.t RENAME TO renamed; ALTER TABLE job RENAME b TO renamed;
           DROP TABLE work.u; CREATE TABLE work.u (a int); ALTER TABLE work.u OWNER TO alice;
           ALTER TABLE job DROP c, ADD c int"""
    )
    policy({"work.u": "insert = true\nupdate = true\ndelete = true", "public.job": "update = true\nadd_columns = true"})
    refused(propose(bot, "DROP TABLE u"), "out_of_scope")
    refused(propose(bot, "ALTER TABLE job DROP c"), "out_of_scope")
    done = build(bot, "DROP TABLE renamed; ALTER TABLE job DROP renamed")
    assert done["dropped"] == ["public.job.renamed", "work.renamed"]


TRIGGER = "CREATE TRIGGER x BEFORE INSERT ON {} FOR EACH ROW EXECUTE FUNCTION x()"
FUNCTION = "CREATE FUNCTION x() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {} RETURN NEW; END';"
COLUMN, TABLE = "ALTER TABLE job DROP mark", "DROP TABLE t"
DEPENDENTS = [
    (COLUMN, "index", "CREATE INDEX x ON job (title, mark)", "DROP INDEX x"),
    (COLUMN, "constraint", "ALTER TABLE job ADD CONSTRAINT x CHECK (mark > id)", "ALTER TABLE job DROP CONSTRAINT x"),
    (COLUMN, "view or rule", "CREATE VIEW x AS SELECT mark FROM job", "DROP VIEW x"),
    (COLUMN, "statistics object", "CREATE STATISTICS x ON id, mark FROM job", "DROP STATISTICS x"),
    (COLUMN, "function", FUNCTION.format("NEW.mark := 1;") + TRIGGER.format("job"), "DROP FUNCTION x CASCADE"),
    (COLUMN, "function", FUNCTION.format("UPDATE job SET mark = 1;"), "DROP FUNCTION x"),
    ("ALTER TABLE t DROP b", "index", "CREATE INDEX x ON work.t (b)", "DROP INDEX work.x"),
    (TABLE, "column", "ALTER TABLE work.t ADD x int", "ALTER TABLE work.t DROP x"),
    (TABLE, "constraint", "CREATE TABLE x (a int REFERENCES work.t)", "DROP TABLE x"),
    (TABLE, "trigger", FUNCTION.format("") + TRIGGER.format("work.t"), "DROP FUNCTION x CASCADE"),
    (TABLE, "policy", "CREATE POLICY x ON work.t USING (true)", "DROP POLICY x ON work.t"),
    (TABLE, "function", FUNCTION.format("PERFORM FROM work.t;"), "DROP FUNCTION x"),
]


def test_what_others_have_come_to_depend_on_is_not_dropped(db, bot, policy):
    build(bot, "CREATE TABLE t (a serial PRIMARY KEY, b int CHECK (b > 0)); ALTER TABLE job ADD mark int DEFAULT 5")
    build(bot, "CREATE INDEX ON t (b)")
    for drop, kind, make, remove in DEPENDENTS:
        db.execute(make)
        if kind == "column":
            policy()  # which brings it into the scope
        assert f"({kind})" in refused(propose(bot, drop), "out_of_scope")["message"], make
        db.execute(remove)
    policy(more='[agents.other]\nperson = "bob"\n[agents.other.tables.job]\nwhere = "mark = 5"')
    assert "(row filter)" in refused(propose(bot, COLUMN), "out_of_scope")["message"]
    policy()
    build(bot, "ALTER TABLE t DROP b")
    waiting = ok(propose(bot, f"{COLUMN}; {TABLE}"))
    db.execute("CREATE INDEX late ON job (mark)")
    refused(bot.confirm_write(waiting["pending_id"]), "out_of_scope")
    assert db.value("SELECT to_regclass('late') IS NOT NULL AND to_regclass('work.t') IS NOT NULL")


def test_a_table_that_the_application_has_taken_over_is_not_dropped(db, bot):
    build(bot, "; ".join(f"CREATE TABLE {name} (id int NOT NULL, amount cents)" for name in "abc"))
    db.execute(
        """ALTER SCHEMA work OWNER TO alice; ALTER TABLE work.a OWNER TO bob; GRANT ALL ON work.a TO alice;
           ALTER TABLE work.b SET SCHEMA public; ALTER TABLE work.c INHERIT price"""
    )
    for name in "abc":
        assert "still hold" in refused(propose(bot, f"DROP TABLE {name}"), "out_of_scope")["message"]


def test_a_column_is_not_dropped_with_values_that_the_agent_cannot_see(db, bot):
    build(bot, "ALTER TABLE customer ADD tier text DEFAULT 'basic'; ALTER TABLE job ADD mark int")
    db.execute("UPDATE customer SET tier = 'gold' WHERE id = 2")
    refused(propose(bot, "ALTER TABLE customer DROP tier"), "out_of_scope")
    db.execute("UPDATE customer SET tier = DEFAULT")
    assert build(bot, "ALTER TABLE customer DROP tier")["row_count"] == 1
    assert bot.rows("SELECT * FROM customer") == [[1, 1, "Ada"]]
    db.execute("ALTER TABLE job ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    refused(propose(bot, "ALTER TABLE job DROP mark"), "not_permitted")
