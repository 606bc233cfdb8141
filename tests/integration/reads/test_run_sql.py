from decimal import Decimal

from agentctl.database import exact_loads
from tests.harness import ok, refused
from tests.hosts import in_database_only

# Each must give what it gives directly.
STANDARD_SYNTAX = [
    "SELECT timestamptz '2027-01-15 12:00+00' AT TIME ZONE 'America/Lima', extract(dow FROM date '2027-01-15')",
    "SELECT substring('teapot' FROM 2 FOR 3), substring('abc' SIMILAR '#\"a#\"%' ESCAPE '#'), position('p' IN 'cup')",
    "SELECT trim(BOTH 'x' FROM 'xax'), trim(LEADING FROM ' a'), overlay('abcd' PLACING 'X' FROM 2 FOR 2)",
    "SELECT 'a%' LIKE 'a!%' ESCAPE '!', 'A' ILIKE 'a', 'ab' SIMILAR TO '(a|b)+', 'ab' ~* 'A', 'a' || 1",
    "SELECT normalize('é', NFD) IS NFD NORMALIZED, COLLATION FOR ('a' COLLATE \"C\"), U&'\\00e9', E'a\\tb', $q$'$q$",
    "SELECT (date '2027-01-01', interval '1 day') OVERLAPS (date '2027-01-01', date '2027-02-01')",
    "SELECT 2 BETWEEN SYMMETRIC 3 AND 1, 1 IS DISTINCT FROM NULL, NULL IS UNKNOWN, 1 = ANY ('{1}'), 1 NOT IN (2, 3)",
    "SELECT CASE 1 WHEN 1 THEN 'a' END, coalesce(NULL, 1), nullif(1, 1), greatest(1, 2), CAST('1' AS numeric(3, 1))",
    "SELECT (ARRAY[[1, 2], [3, 4]])[1:1][2:], ARRAY(SELECT 1), (ROW(1, 2)).f2, B'101' & X'1'::bit(3), 1 "
    "OPERATOR(pg_catalog.+) 1",
    "SELECT make_interval(days => 2), interval '1-2' YEAR TO MONTH, current_date - current_date, current_user, "
    "session_user, current_schema",
    "SELECT minutes, count(*) FILTER (WHERE id > 9), grouping(minutes) FROM visit GROUP BY ROLLUP (minutes) ORDER BY 1",
    "SELECT client, minutes, sum(id) FROM visit GROUP BY DISTINCT CUBE (client, minutes), GROUPING SETS (()) "
    "ORDER BY 1, 2",
    "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id), string_agg(DISTINCT client::text, ',' ORDER BY "
    "client::text) FROM visit",
    "SELECT sum(id) OVER (w GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE TIES) FROM visit WINDOW w AS "
    "(ORDER BY id) LIMIT 3",
    "SELECT DISTINCT ON (client) client, id FROM visit ORDER BY client USING >, id DESC NULLS LAST",
    "SELECT minutes FROM visit WHERE id < 30 ORDER BY minutes OFFSET 1 ROW FETCH FIRST 1 ROW WITH TIES",
    "WITH RECURSIVE t (n) AS (VALUES (1) UNION ALL SELECT n % 3 + 1 FROM t) SEARCH DEPTH FIRST BY n SET o "
    "CYCLE n SET c USING p SELECT n, c FROM t",
    "WITH a AS MATERIALIZED (SELECT 1 AS n) TABLE a INTERSECT SELECT 1 EXCEPT ALL VALUES (2)",
    "SELECT * FROM ROWS FROM (generate_series(1, 2), unnest('{a}'::text[])) WITH ORDINALITY, LATERAL (SELECT 1) AS l",
    "SELECT * FROM jsonb_to_recordset('[{\"a\": 1}]') AS r (a int), unnest('{1}'::int[], '{2}'::int[])",
    "SELECT j.id FROM visit a FULL JOIN visit b USING (id) AS j NATURAL LEFT JOIN (SELECT 1 AS x) c WHERE j.id "
    "< 3 ORDER BY 1",
    "SELECT count(*) FROM ONLY visit TABLESAMPLE BERNOULLI (10) REPEATABLE (1)",
    "SELECT xmlserialize(CONTENT xmlelement(NAME a, xmlattributes(1 AS b), xmlforest(2 AS c)) AS text), "
    "xmlexists('/a' PASSING xml '<a/>')",
    "SELECT * FROM XMLTABLE('/a' PASSING xmlparse(DOCUMENT '<a b=\"1\"/>') COLUMNS n FOR ORDINALITY, b int "
    "PATH '@b' NOT NULL)",
    "SELECT '{\"a\": [1]}'::jsonb @? '$.a', ('{\"a\": 1}'::jsonb)['a'], to_tsvector('teas') @@ "
    "to_tsquery('tea'), json_object('{a,1}')",
    'SELECT 1 AS system_user, 2 AS "a""b", 3 AS json /* é */',
]
NEWER_SYNTAX = {
    16: (
        "SELECT JSON_OBJECT('a': 1), JSON_ARRAY(SELECT 1), JSON_ARRAYAGG(1), JSON_OBJECTAGG('a': 1), '1' IS JSON, 1_000"
    ),
    17: "SELECT JSON_VALUE(jsonb '[1]', '$[$i]' PASSING 0 AS i DEFAULT 2 ON EMPTY), JSON_SCALAR(1), "
    "JSON_SERIALIZE(JSON('1')), t.*"
    " FROM JSON_TABLE('[[1]]', '$[*]' COLUMNS (n FOR ORDINALITY, NESTED '$[*]' COLUMNS (v int PATH '$'))) AS t",
}


def direct(session, sql):
    return [list(row.values()) for (row,) in session.all(f"SELECT to_jsonb(ROW(q.*)) FROM ({sql}) AS q")]


def test_standard_syntax_gives_what_it_gives_directly(db, scoped):
    bot = scoped()
    for sql in STANDARD_SYNTAX:
        assert bot.run_sql(sql).get("rows") == direct(db.login("alice"), sql), (sql, bot.run_sql(sql))


def test_newer_syntax_runs_where_the_server_has_it_and_is_refused_elsewhere(db, scoped):
    bot = scoped()
    for version, sql in NEWER_SYNTAX.items():
        if db.server.major >= version:
            assert bot.rows(sql) == direct(db, sql)
        else:
            assert "needs PostgreSQL" in refused(bot.run_sql(sql), "statement_not_allowed")["message"]


def test_a_trailing_semicolon_or_comment_is_no_second_statement(scoped):
    bot = scoped()
    for sql in (
        "SELECT count(*) FROM visit; -- every one",
        "; SELECT count(*) FROM visit -- x",
        "/* é */ SELECT count(*) FROM visit;;",
    ):
        assert bot.rows(sql) == [[1200]]


def test_values_keep_every_digit(db):
    reply = ok(
        db.bot().run_sql(
            "SELECT 2::int8 ^ 0 * 0, 9007199254740993, 0.10000000000000000001, interval '2 mons', "
            "'NaN'::float8, NULL, 'null'::jsonb"
        )
    )
    assert reply["rows"] == [[0, 9007199254740993, Decimal("0.10000000000000000001"), "2 mons", "NaN", None, None]]
    assert [c["type"] for c in reply["columns"]][1:4] == ["bigint", "numeric", "interval"]


@in_database_only("with a service, no tool is called by SQL")
def test_a_reply_as_text_is_the_same_reply_of_the_same_call(db):
    bot = db.bot()
    for sql in (
        "SELECT 0.10000000000000000001, 'é\"', 1e100::float8 FROM generate_series(1, 2)",
        "TABLE pg_authid",
        None,
    ):
        assert exact_loads(bot.run_sql_text(sql, "Why")) == bot.run_sql(sql, "Why")
        as_text, as_jsonb = db.usage("tool, result, error_code, args_hash, client")[-2:]
        assert as_text == as_jsonb
    refused(exact_loads(db.login("carol").run_sql_text("SELECT 1")), "not_permitted")


def test_columns_of_one_name_and_many_columns_keep_their_order(scoped):
    bot = scoped()
    reply = ok(bot.run_sql("SELECT a.name, b.name FROM client a, client b WHERE a.id = 1 AND b.id = 3"))
    assert ([c["name"] for c in reply["columns"]], reply["rows"]) == (["name", "name"], [["Ann", "Cy"]])
    assert bot.rows("SELECT " + ", ".join(map(str, range(120)))) == [list(range(120))]


def test_an_empty_result_still_has_its_columns(scoped):
    reply = ok(scoped().run_sql("SELECT id FROM visit WHERE false"))
    assert (reply["columns"], reply["rows"], reply["truncated"]) == ([{"name": "id", "type": "integer"}], [], False)


def test_rows_are_capped_whatever_limit_the_query_has(scoped):
    bot = scoped()
    for limit, expected in ((500, (500, False)), (501, (500, True)), (1100, (500, True))):
        reply = ok(bot.run_sql(f"WITH v AS (SELECT * FROM visit LIMIT {limit}) SELECT minutes FROM v"))
        assert (len(reply["rows"]), reply["truncated"]) == expected


def test_bytes_are_capped(scoped):
    reply = ok(scoped().run_sql("SELECT repeat('x', 300000) FROM visit"))
    assert (reply["row_count"], reply["truncated"]) == (3, True)


def test_a_read_that_would_write_or_lock_is_refused_whole(db, scoped):
    bot, before = scoped(), db.contents()
    for sql in (
        "SELECT 1; COMMIT; DELETE FROM visit",
        "WITH d AS (DELETE FROM visit RETURNING id) SELECT count(*) FROM d",
        "DELETE FROM visit",
        "SELECT * INTO copied FROM visit",
        "SELECT 1 INTO copied UNION SELECT 2",
        "SELECT * FROM (SELECT * FROM visit FOR UPDATE) AS v",
        "EXPLAIN ANALYZE DELETE FROM visit",
        "SET ROLE postgres",
        "COPY visit TO STDOUT",
        "DO $$ BEGIN END $$",
        "SELECT $1",
    ):
        refused(bot.run_sql(sql), "statement_not_allowed")
    assert db.contents() == before


def test_an_allowed_function_cannot_write_during_a_read(db, scoped):
    db.execute("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM visit RETURNING 1'")
    assert (
        refused(scoped(agent='functions = ["wipe"]').run_sql("SELECT wipe()"), "database_error")["sqlstate"] == "25006"
    )


def test_a_mistake_is_named(scoped):
    bot = scoped()
    assert "Did you mean minutes?" in refused(bot.run_sql("SELECT minuts FROM visit"), "invalid_sql")["hint"]
    assert "public.visit" in refused(bot.run_sql("SELECT * FROM visits"), "out_of_scope")["hint"]
    assert "lower" in refused(bot.run_sql("SELECT lowr('A')"), "function_not_allowed")["hint"]
    assert "division by zero" in refused(bot.run_sql("SELECT id / minutes FROM visit"), "database_error")["message"]


def test_explain_gives_a_plan_and_runs_nothing(scoped):
    bot = scoped()
    reply = ok(bot.explain_sql("SELECT 1 / (a.id - a.id) FROM visit a, visit b, visit c, visit d"))
    assert reply["detailed"] and reply["plan"]["Plan Rows"] > 10**9
    refused(bot.explain_sql("SELECT * FROM payroll"), "out_of_scope")
    refused(bot.explain_sql("DELETE FROM visit"), "statement_not_allowed")


def test_the_plan_of_a_filtered_table_shows_neither_filter_nor_estimates(scoped):
    bot = scoped("hide = ['pin']\nwhere = \"pin <> 'pin-ben' AND EXISTS (SELECT FROM payroll)\"")
    text = str(ok(bot.explain_sql("SELECT * FROM client")))
    assert "client" in text and not any(word in text for word in ("pin", "payroll", "Rows", "Cost"))
