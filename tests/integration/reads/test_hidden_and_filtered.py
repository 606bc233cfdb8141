from tests.harness import EVERYTHING, ok, refused
from tests.integration.reads.conftest import FILTER, HIDE


def test_every_way_to_name_a_table_shows_only_the_visible_columns(restricted):
    for sql in (
        "SELECT * FROM client",
        "TABLE client",
        "TABLE ONLY public.client",
        'SELECT c.* FROM ONLY (public . /* é */ "client") c',
        "SELECT public.client.* FROM public.client *",
        "SELECT (c).* FROM client c",
        'SELECT*FROM"client"AS x(id)',
        "SELECT * FROM U&\"cl!0069ent\" UESCAPE '!'",
        "WITH client AS (SELECT * FROM client) SELECT * FROM client",
    ):
        reply = ok(restricted.run_sql(sql))
        assert [column["name"] for column in reply["columns"]] == ["id", "region", "name"], sql
    assert restricted.rows("SELECT to_jsonb(c), c::text FROM client c WHERE id = 1") == [
        [{"id": 1, "region": 1, "name": "Ann"}, "(1,1,Ann)"]
    ]


def test_a_hidden_column_cannot_be_read_filtered_on_or_written(restricted):
    replies = [
        *map(
            restricted.run_sql,
            (
                "SELECT pin FROM client",
                "SELECT id FROM client c WHERE c.pin LIKE 'p%'",
                "SELECT id FROM client ORDER BY pin",
                "SELECT (c).pin FROM client c",
                "SELECT 1 FROM client a JOIN client b USING (pin)",
            ),
        ),
        *map(
            restricted.propose,
            (
                "UPDATE client SET pin = 'x'",
                "UPDATE client SET name = pin",
                "DELETE FROM client WHERE pin = 'x'",
                "DELETE FROM client WHERE id = 9 RETURNING pin",
                "INSERT INTO client (id, region, pin) VALUES (9, 1, 'x')",
                "INSERT INTO client (id, region) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET name = excluded.pin",
                "INSERT INTO client (id, region) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET name = excluded::text",
                "INSERT INTO client (id, region) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET name = client.pin",
            ),
        ),
    ]
    for reply in replies:
        assert "pin" not in str(refused(reply, "out_of_scope"))


def test_a_whole_row_of_the_target_holds_no_hidden_column(restricted):
    assert "pin-" not in str(restricted.propose("UPDATE client c SET name = c::text WHERE id = 1"))
    assert "pin" not in str(restricted.propose("UPDATE client SET name = pon"))


def test_tables_outside_the_scope_look_like_tables_that_do_not_exist(scoped):
    bot = scoped()
    unlisted, missing = (refused(bot.run_sql(f"TABLE {name}"), "out_of_scope") for name in ("payroll", "payrolx"))
    assert str(unlisted).replace("payroll", "payrolx") == str(missing)
    for sql in (
        "TABLE pg_class",
        "TABLE information_schema.columns",
        "TABLE countersign.usage",
        "WITH a AS (TABLE pg_roles), pg_roles AS (SELECT 1) TABLE a",
        "WITH pg_roles AS (TABLE pg_roles) TABLE pg_roles",
        "SELECT (WITH pg_roles AS (SELECT 1) TABLE pg_roles) FROM pg_roles",
        "(WITH pg_am AS (SELECT 1) SELECT 1) UNION SELECT 1 FROM pg_am",
    ):
        refused(bot.run_sql(sql), "out_of_scope")


def test_the_filter_runs_before_the_agents_own_conditions(scoped):
    bot = scoped()
    assert bot.rows("SELECT id FROM client ORDER BY id") == [[1], [3]]
    assert bot.rows("SELECT id FROM client WHERE (CASE id WHEN 2 THEN name ELSE '1' END)::int = 1 ORDER BY id") == [
        [1],
        [3],
    ]
    assert bot.rows("SELECT count(*) FROM visit v JOIN client c ON c.id = v.client") == [[800]]


def test_a_filter_may_use_hidden_columns_subqueries_and_stable_functions(db, scoped):
    db.execute(
        "CREATE FUNCTION lowest() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT min(id) FROM "
        "payroll); END'"
    )
    bot = scoped(f"{HIDE}\nwhere = \"pin <> 'pin-cy' AND region = lowest() AND EXISTS (SELECT FROM payroll) -- why\"")
    assert bot.rows("SELECT name FROM client") == [["Ann"]]


def test_grouping_by_the_key_lets_a_query_name_other_columns(restricted):
    for group in ("c.id", "1", "(c.id)"):
        sql = (
            f"SELECT c.id, name, count(*) FROM client c JOIN visit v ON v.client = c.id WHERE c.id = 3 GROUP BY {group}"
        )
        assert restricted.rows(sql) == [[3, "Cy", 400]]


def test_tablesample_works_past_hidden_columns_and_is_refused_past_a_filter(scoped):
    sql = "SELECT * FROM client AS c (a) TABLESAMPLE SYSTEM (100) REPEATABLE (2) WHERE a = 1"
    assert scoped(HIDE).rows(sql) == [[1, 1, "Ann"]]
    assert "random()" in refused(scoped(FILTER).run_sql(sql), "statement_not_allowed")["hint"]


def test_writes_stay_within_the_filter(db, scoped):
    bot = scoped()
    assert bot.write("UPDATE client SET name = 'x'")["row_count"] == 2
    assert bot.write("DELETE FROM client WHERE id = 2")["row_count"] == 0
    for sql in ("UPDATE client SET region = 2 WHERE id = 1", "INSERT INTO client VALUES (9, 2)"):
        assert "pin" not in str(refused(bot.propose(sql), "out_of_scope"))
    assert db.value("SELECT name FROM client WHERE id = 2") == "Ben-elsewhere"


def test_an_upsert_neither_takes_over_nor_prints_a_row_outside_the_filter(db, scoped):
    bot = scoped()
    upsert = "INSERT INTO client VALUES ({}, 1, 'new') ON CONFLICT (id) DO UPDATE SET region = 1, name = excluded.name"
    for ending in ("", " WHERE client.name::int = 1", " RETURNING id", " -- done"):
        # Some minor versions refuse this themselves. On the others the row is skipped.
        reply = bot.propose(upsert.format(2) + ending)
        assert (reply.get("row_count") == 0 or reply["error"]["code"] == "out_of_scope") and "Ben" not in str(reply)
    assert bot.write(upsert.format(1) + " WHERE client.name = 'Ann' RETURNING *")["row_count"] == 1
    assert db.all("SELECT region, name FROM client WHERE id < 3 ORDER BY id") == [(1, "new"), (2, "Ben-elsewhere")]
    refused(
        bot.propose("INSERT INTO client VALUES (1, 1) ON CONFLICT ON CONSTRAINT client_pkey DO NOTHING"),
        "statement_not_allowed",
    )


def test_merge_into_a_filtered_table_works_from_17(db, scoped):
    reply = scoped().propose(
        "MERGE INTO client c USING (VALUES (1), (2)) v (id) ON c.id = v.id WHEN MATCHED THEN UPDATE SET name = 'm'"
    )
    if db.server.major >= 17:
        assert ok(reply)["row_count"] == 1
    else:
        refused(reply, "statement_not_allowed")


def test_defaults_positions_and_returning_follow_the_visible_columns(db, restricted):
    restricted.write("UPDATE public.client SET name = DEFAULT WHERE public.client.id = 1 RETURNING *")
    restricted.write(
        "WITH c AS (INSERT INTO client AS n VALUES (7, 1) RETURNING *) INSERT INTO visit SELECT 0, id FROM c"
    )
    restricted.write("INSERT INTO client SELECT * FROM (SELECT 8, 1, 'Di') AS s")
    assert db.all("SELECT name, pin FROM client WHERE id IN (1, 7, 8) ORDER BY id") == [
        ("unnamed", "pin-ann"),
        ("unnamed", "pin-new"),
        ("Di", "pin-new"),
    ]


def test_only_the_listed_verbs_and_columns_can_be_written(db, scoped):
    bot = db.bot({"client": 'update = ["name"]', "visit": 'insert = ["id"]'})
    for sql in (
        "UPDATE client SET region = 3",
        "DELETE FROM client",
        "INSERT INTO client VALUES (9, 1)",
        "INSERT INTO visit VALUES (0, 1)",
        "INSERT INTO visit (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET minutes = 1",
        "MERGE INTO client USING visit ON false WHEN MATCHED THEN DELETE",
        "UPDATE client SET name = amount FROM payroll",
        "WITH d AS (DELETE FROM visit) UPDATE client SET name = 'x'",
    ):
        refused(bot.propose(sql), "out_of_scope")
    assert bot.write("INSERT INTO visit VALUES (0)")["row_count"] == 1


def test_errors_name_their_cause_and_nothing_hidden(db, scoped):
    db.execute(
        """ALTER TABLE client ADD CONSTRAINT short_name CHECK (length(name) < 20),
            ADD CONSTRAINT pin_differs CHECK (name <> pin),
               ADD CHECK (CASE name WHEN 'cast' THEN pin::int > 0 END);
           CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no: %'', OLD; END';
           CREATE TRIGGER shout BEFORE DELETE ON client FOR EACH ROW EXECUTE FUNCTION shout();
           CREATE TRIGGER shout BEFORE DELETE ON visit FOR EACH ROW EXECUTE FUNCTION shout()"""
    )
    bot = scoped()
    for sql, cause in (
        ("UPDATE client SET name = repeat('x', 30)", "short_name"),
        ("UPDATE client SET name = 'pin' || '-ann'", "check constraint"),
        ("UPDATE client SET name = 'cast'", "invalid text representation"),
        ("UPDATE client SET id = 3 WHERE id = 1", "client_pkey"),
        ("UPDATE client SET id = NULL", "not-null"),
        ("DELETE FROM client", "shout"),
        ("DELETE FROM visit WHERE id = 1", "no: (1,2,1)"),
    ):
        error = refused(bot.propose(sql), "database_error")
        assert cause in error["message"] and "pin" not in str(error), error


def test_postgresql_enforces_the_scope_if_the_rewrite_is_missed(db, scoped):
    scoped()
    role = db.value("SELECT countersign_private.role_name('scope', id) FROM countersign.agents WHERE login IS NOT NULL")
    holds = "SELECT has_any_column_privilege(%s, %s, 'SELECT, INSERT, UPDATE')"
    assert [db.value(holds, role, table) for table in ("client", "payroll", "visit")] == [False, False, True]


def test_a_view_is_closed_once_it_is_replaced_by_one_that_shows_more(db, scoped):
    db.create("CREATE VIEW names AS SELECT id, name FROM client")
    bot = db.bot({"client": f"{HIDE}\n{EVERYTHING}", "names": ""})
    assert bot.rows("SELECT name FROM names WHERE id = 1") == [["Ann"]]
    db.execute("CREATE OR REPLACE VIEW names AS SELECT id, pin AS name FROM client")
    refused(bot.run_sql("TABLE names"), "out_of_scope")
