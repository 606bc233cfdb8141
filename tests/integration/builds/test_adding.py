import pytest

from tests.harness import in_background, ok, refused
from tests.integration.builds.support import build, details, propose


def test_tables_keys_and_indexes_are_built_as_the_person_and_only_at_confirm(db, bot):
    preview = ok(
        propose(
            bot,
            """CREATE TABLE IF NOT EXISTS "Café" (
                   id bigint GENERATED ALWAYS AS IDENTITY (START 10) PRIMARY KEY, "a""b" varchar(9) COLLATE "C" UNIQUE,
                   tags text[] NOT NULL DEFAULT ARRAY['x', 'y'], stage stage DEFAULT 'open', cost cents,
                   twice int GENERATED ALWAYS AS (cost * 2) STORED, CONSTRAINT short CHECK (length("a""b") < 5));
               -- its children
               CREATE TABLE work.cup (id serial, cafe bigint REFERENCES "Café" ON DELETE CASCADE DEFERRABLE,
                                      token uuid DEFAULT gen_random_uuid(), at timestamptz DEFAULT now());
               CREATE UNIQUE INDEX IF NOT EXISTS folded ON "Café" (lower("a""b") DESC) WHERE cost > 0;
               ALTER TABLE cup ADD COLUMN IF NOT EXISTS size int CHECK (size > id - id);""",
        )
    )
    assert details(preview)["Statement 4"].split() == (
        ["ALTER", "TABLE", "work.cup", "ADD", "COLUMN", "size", "int", "CHECK", "(size", ">", "id", "-", "id)"]
    )
    assert db.all("SELECT FROM pg_tables WHERE schemaname = 'work'") == []
    done = ok(bot.confirm_write(preview["pending_id"]))
    assert done["built"] == ['work."Café"', "work.cup", "work.cup.size"]
    assert bot.confirm_write(preview["pending_id"]) == done
    assert db.all("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'work'") == [("alice",)]
    change = bot.write('INSERT INTO work."Café" (cost) VALUES (4)')
    assert bot.rows('SELECT id >= 10, tags, twice FROM work."Café"') == [[True, ["x", "y"], 8]]
    ok(bot.undo_write(change["undo_id"]))
    assert build(bot, 'DROP TABLE "Café", cup')["dropped"] == ['work."Café"', "work.cup"]


def test_default_privileges_give_public_nothing(db, bot):
    db.execute(
        """ALTER DEFAULT PRIVILEGES FOR ROLE alice IN SCHEMA work GRANT ALL ON TABLES TO PUBLIC, dana;
           ALTER DEFAULT PRIVILEGES FOR ROLE alice IN SCHEMA work GRANT ALL ON SEQUENCES TO PUBLIC"""
    )
    build(bot, "CREATE TABLE t (a serial, b int GENERATED ALWAYS AS IDENTITY)")
    build(bot, "ALTER TABLE t ADD c bigserial")
    holders = db.all(
        "SELECT relname::text, grantee FROM pg_class, aclexplode(relacl) WHERE relnamespace = 'work'::regnamespace"
    )
    assert {name for name, _ in holders} == {"t", "t_a_seq", "t_b_seq", "t_c_seq"}
    assert [name for name, grantee in holders if grantee == 0] == []
    assert db.value("SELECT has_table_privilege('dana', 'work.t', 'SELECT')")


def test_a_column_joins_an_applications_table_without_a_rewrite(db, bot, policy):
    file = "SELECT pg_relation_filenode('customer')"
    before = db.value(file)
    assert bot.rows("SELECT * FROM customer") == [[1, 1, "Ada"]]
    db.execute("CREATE PUBLICATION outward FOR TABLE customer")
    done = build(bot, "ALTER TABLE customer ADD tier text NOT NULL DEFAULT 'basic', ADD seen timestamptz DEFAULT now()")
    db.execute("DROP PUBLICATION outward")
    assert [warning["code"] for warning in done["warnings"]] == ["application_table", "replicated"]
    assert db.value(file) == before
    assert bot.write("UPDATE customer SET tier = 'gold'")["undo"]["possible"]
    assert db.all("SELECT tier FROM customer ORDER BY id") == [("gold",), ("basic",)]
    refused(bot.propose("UPDATE customer SET name = 'Eve'"), "out_of_scope")
    refused(bot.propose("INSERT INTO customer (tier) VALUES ('gold')"), "out_of_scope")
    build(bot, "ALTER TABLE job ADD tags text[] DEFAULT ARRAY['new']")
    bot.write("INSERT INTO job (id, tags) VALUES (2, '{}')")
    assert policy()["changes"] == []


def test_a_partitioned_table_takes_a_column_and_an_inheritance_parent_does_not(db, bot, policy):
    db.execute(
        """CREATE TABLE event (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE event_all PARTITION OF event DEFAULT; INSERT INTO event VALUES (1);
           CREATE TABLE rush_job (bonus int) INHERITS (job);
           ALTER TABLE event OWNER TO alice; ALTER TABLE event_all OWNER TO alice;
           ALTER TABLE rush_job OWNER TO alice"""
    )
    policy({"event": "add_columns = true"})
    refused(propose(bot, "ALTER TABLE job ADD bonus int"), "out_of_scope")
    build(bot, "ALTER TABLE event ADD mark int NOT NULL DEFAULT 0")
    bot.write("UPDATE event SET mark = 1")
    assert policy({"event": "add_columns = true"})["changes"] == []
    db.execute("CREATE INDEX by_mark ON event_all (mark)")
    refused(propose(bot, "ALTER TABLE event DROP mark"), "out_of_scope")
    db.execute("DROP INDEX by_mark")
    assert build(bot, "ALTER TABLE event DROP mark")["row_count"] == 1


def test_a_build_can_do_no_more_than_its_person(db, bot, policy):
    db.execute("REVOKE CREATE ON SCHEMA work FROM alice; ALTER TABLE job OWNER TO bob; GRANT ALL ON job TO alice")
    refused(propose(bot, "CREATE TABLE t (a int)"), "not_permitted")
    refused(propose(bot, "ALTER TABLE job ADD a int"), "not_permitted")
    schema, table = policy()["warnings"]
    assert 'GRANT USAGE, CREATE ON SCHEMA "work" TO "alice"' in schema and "does not own public.job" in table


def test_a_new_name_may_not_hide_a_table_from_the_person(db, bot):
    db.execute("ALTER ROLE alice SET search_path = work, public")
    refused(propose(bot, "CREATE TABLE job (a int)"), "statement_not_allowed")
    refused(propose(bot, "CREATE TABLE t (a int); CREATE INDEX payroll ON t (a)"), "statement_not_allowed")


def test_nor_may_the_name_of_a_key_or_a_sequence(db, bot):
    db.execute("ALTER ROLE alice SET search_path = work, public; CREATE SEQUENCE t_a_seq")
    for sql in ("CREATE TABLE t (a int CONSTRAINT payroll UNIQUE)", "CREATE TABLE t (a serial)"):
        assert "would hide" in refused(propose(bot, sql), "statement_not_allowed")["message"]
    ok(propose(bot, "CREATE TABLE t (b serial CONSTRAINT once UNIQUE)"))


def test_a_new_column_may_not_take_the_place_of_a_parameter_or_an_outer_column(db, bot, policy):
    db.execute("CREATE FUNCTION finish(wanted int) RETURNS void LANGUAGE sql AS 'DELETE FROM job WHERE id = wanted'")
    policy({"public.customer": 'where = "EXISTS (SELECT FROM job WHERE job.id = branch)"'})
    for column, kind in [("wanted", "function"), ("branch", "row filter")]:
        assert kind in refused(propose(bot, f"ALTER TABLE job ADD {column} int"), "statement_not_allowed")["message"]
    ok(propose(bot, "ALTER TABLE job ADD want int"))


def test_no_column_is_added_where_a_trigger_copies_whole_rows(db, bot):
    function = "CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; RETURN NULL; END';"
    db.execute(
        function.format("INSERT INTO log VALUES (now(), to_jsonb(NEW.*))")
        + "CREATE TRIGGER audit AFTER INSERT ON job FOR EACH ROW EXECUTE FUNCTION audit()"
    )
    ok(propose(bot, "ALTER TABLE job ADD mark int"))
    for copy in ("SELECT now(), NEW.*", "VALUES (old.*)"):
        db.execute(function.format(f"INSERT INTO log {copy}"))
        assert "trigger" in refused(propose(bot, "ALTER TABLE job ADD mark int"), "statement_not_allowed")["message"]


def test_a_default_on_an_applications_table_is_not_converted_at_each_insert(bot):
    # The first fails under DateStyle DMY, and the second in a time zone such as +05:30.
    for column in ("date[] DEFAULT ARRAY['01/13/2020'::text]::date[]", "varchar(22) DEFAULT '2020-01-01'::timestamptz"):
        refused(propose(bot, f"ALTER TABLE job ADD a {column}"), "statement_not_allowed")
    ok(propose(bot, "ALTER TABLE job ADD a date[] DEFAULT ARRAY['2020-01-13']::date[], ADD b int DEFAULT 1::integer"))


def test_two_confirms_at_once_build_once(db, bot):
    waiting = ok(propose(bot, "CREATE TABLE t (a int)"))["pending_id"]
    holder, twin = db.another(db), db.another(bot)
    ok(twin.whoami())
    holder.execute("BEGIN; SELECT FROM countersign.proposals FOR UPDATE")
    racing = [in_background(session.confirm_write, waiting) for session in (bot, twin)]
    db.wait_for_blocked(2)
    holder.execute("COMMIT")
    assert ok(racing[0].result()) == racing[1].result()
    assert db.value("SELECT sum(used) FROM countersign.budgets") == 1


@pytest.mark.parametrize(
    "change, sql",
    [
        ({"write": "review"}, "CREATE TABLE t (a int)"),
        ({"tables": {"public.job": "gate = true\nadd_columns = true"}}, "ALTER TABLE job ADD a int"),
    ],
)
def test_review_and_gates_need_an_approver(db, bot, policy, change, sql):
    earlier = ok(propose(bot, sql))
    policy(**change)
    refused(bot.confirm_write(earlier["pending_id"]), "approval_required")
    waiting = ok(propose(bot, sql))
    assert waiting["needs_approver"]
    assert ok(db.login("carol").approve(waiting))["built"]
    assert bot.check_proposal(waiting["pending_id"])["state"] == "committed"


def test_switches_budget_and_policy_are_asked_again_at_confirm(db, bot, policy):
    policy(write="direct", writes_per_hour=1)
    waiting = ok(propose(bot, "CREATE TABLE t (a int)"))
    assert waiting["state"] == "waiting"
    for switch in ("builds", "writes"):
        db.set_switch(False, switch)
        assert "propose_build" not in str(bot.list_tools())
        refused(propose(bot, "CREATE TABLE u (a int)"), "switched_off")
        refused(bot.confirm_write(waiting["pending_id"]), "switched_off")
        db.set_switch(True, switch)
    policy(schema=None)
    assert "propose_build" not in str(bot.list_tools())
    refused(propose(bot, "CREATE TABLE u (a int)"), "not_permitted")
    refused(bot.confirm_write(waiting["pending_id"]), "not_permitted")
    policy(writes_per_hour=1)
    assert "Your build schema is work." in str(bot.list_tools())
    ok(bot.confirm_write(waiting["pending_id"]))
    refused(bot.confirm_write(ok(propose(bot, "DROP TABLE t"))["pending_id"]), "budget_exhausted")


def test_an_agent_has_at_most_a_hundred_tables(db, bot):
    build(bot, "CREATE TABLE t (a int)")
    builder = db.value(
        "SELECT countersign_private.role_name('builder', max(id)) FROM countersign.agents WHERE name = 'bot'"
    )
    made = (f"CREATE TABLE work.t{n} (); GRANT REFERENCES ON work.t{n} TO {builder};" for n in range(99))
    db.execute(f"SET ROLE alice; {''.join(made)} RESET ROLE")
    refused(propose(bot, "CREATE TABLE u (a int)"), "too_large")
    ok(propose(bot, "DROP TABLE t; CREATE TABLE t (b int)"))
