from countersign.statements import builtins
from tests.harness import ok, refused

# What implements an operator, a cast, a type or an aggregate, or takes what only C code can give it.
MACHINERY = """
    oid IN (SELECT oprcode FROM pg_operator UNION SELECT castfunc FROM pg_cast UNION SELECT amproc FROM pg_amproc
            UNION SELECT unnest(ARRAY[typinput, typoutput, typreceive, typsend, typmodin, typmodout]) FROM pg_type
            UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
                aggmfinalfn]) FROM pg_aggregate)
    OR (proargtypes::oid[] || prorettype) &&
        '{internal, cstring, trigger, event_trigger, language_handler}'::regtype[]::oid[]
"""


def test_every_built_in_is_allowed_or_refused_on_purpose(db):
    names = db.all(
        "SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND oid < 10000 "
        f"AND NOT ({MACHINERY})"
    )
    assert len(names) > 800
    assert sorted(name for (name,) in names if name not in builtins.ALLOWED and not builtins.refusal_reason(name)) == []


def test_no_allowed_built_in_has_side_effects_or_needs_a_privilege(db):
    volatile = db.all(
        "SELECT DISTINCT proname FROM pg_proc WHERE proname = ANY (%s) AND oid < 16384 AND (provolatile = 'v' OR NOT "
        "has_function_privilege('public', oid, 'EXECUTE'))",
        list(builtins.ALLOWED),
    )
    only_unpredictable = {
        "random",
        "random_normal",
        "array_sample",
        "array_shuffle",
        "clock_timestamp",
        "timeofday",
        "gen_random_uuid",
        "uuidv4",
        "uuidv7",
    }
    assert {name for (name,) in volatile} <= only_unpredictable


def test_a_refused_function_is_refused_in_every_disguise(scoped):
    bot = scoped()
    for sql, name in (
        ("SELECT pg_sleep(0)", "pg_sleep"),
        ("SELECT * FROM pg_catalog.pg_sleep(0)", "pg_sleep"),
        ("SELECT (0::float8).pg_sleep", "pg_sleep"),
        ("SELECT n.pg_sleep FROM generate_series(0, 0) n", "pg_sleep"),
        ("SELECT ('port'::text).current_setting", "current_setting"),
        ("SELECT 1 ORDER BY set_config('role', 'postgres', true)", "set_config"),
        ("SELECT count(*) OVER (ORDER BY pg_advisory_lock(1)::text)", "pg_advisory_lock"),
        ("SELECT query_to_xml('TABLE payroll', true, true, '')", "query_to_xml"),
        ("SELECT ts_stat('SELECT 1')", "ts_stat"),
        ("SELECT nextval('x')", "nextval"),
        ("SELECT 'payroll'::regclass", "regclass"),
        ("SELECT ('postgres'::text).regrole", "regrole"),
        ("SELECT countersign.whoami()", "whoami"),
    ):
        assert name in refused(bot.run_sql(sql), "function_not_allowed")["message"], sql


def test_a_column_may_have_a_refused_functions_name(db):
    db.create("CREATE TABLE odd (pg_sleep int, regclass int); INSERT INTO odd VALUES (1, 2)")
    assert db.bot().rows("SELECT o.pg_sleep, (o).regclass FROM odd o") == [[1, 2]]


def test_the_databases_own_functions_need_listing_however_they_are_reached(db, scoped):
    db.execute(
        """CREATE FUNCTION peek(int) RETURNS int LANGUAGE sql AS 'SELECT amount FROM public.payroll';
           CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql AS 'SELECT amount FROM public.payroll';
           CREATE TYPE mood AS ENUM ('calm');
           CREATE FUNCTION weigh(mood) RETURNS int LANGUAGE sql AS 'SELECT amount FROM public.payroll';
           CREATE CAST (mood AS int) WITH FUNCTION weigh AS IMPLICIT;
           CREATE OPERATOR ## (RIGHTARG = int, FUNCTION = peek)"""
    )
    queries = (
        "SELECT peek(1)",
        "SELECT (1).peek",
        "SELECT ## 1",
        "SELECT lower(1)",
        "SELECT 'calm'::mood::int",
        "SELECT 'calm'::mood + 0",
    )
    bot = scoped()
    for sql in queries:
        refused(bot.run_sql(sql), "function_not_allowed")
        refused(bot.propose(f"UPDATE visit SET minutes = ({sql}) WHERE id = 1"), "function_not_allowed")
    assert bot.rows("SELECT lower('A'), 1 + 1, 'calm'::mood") == [["a", 2, "calm"]]
    bot = scoped(agent='functions = ["peek", "public.lower", "weigh"]')
    assert [bot.rows(sql) for sql in queries] == [[[987654]]] * len(queries)


def test_a_listed_stable_function_may_read_what_only_the_person_can(db, scoped):
    db.execute(
        """CREATE FUNCTION first_id() RETURNS int STABLE LANGUAGE plpgsql AS
            'BEGIN RETURN (SELECT min(id) FROM payroll); END';
           CREATE FUNCTION ids() RETURNS int[] STABLE LANGUAGE sql AS 'SELECT array_agg(id) FROM payroll';
           CREATE FUNCTION totals() RETURNS TABLE (total bigint) STABLE LANGUAGE sql AS
               'SELECT sum(amount) FROM payroll';
           CREATE FUNCTION amounts() RETURNS SETOF int STABLE LANGUAGE sql AS 'SELECT amount FROM payroll';
           REVOKE ALL ON FUNCTION first_id FROM PUBLIC; GRANT EXECUTE ON FUNCTION first_id TO alice"""
    )
    bot = scoped(agent='functions = ["first_id", "ids", "totals", "amounts"]')
    reply = ok(bot.run_sql("SELECT id, first_id() FROM visit WHERE id = first_id() AND id = ANY (ids())"))
    assert (reply["rows"], reply["columns"][1]["name"]) == ([[1, 1]], "first_id")
    assert bot.rows("SELECT total, a FROM totals(), amounts() AS a") == [[987654, 987654]]


def test_an_extensions_type_works_without_listing_its_functions(db):
    db.create(
        "CREATE EXTENSION citext; CREATE EXTENSION pg_trgm; CREATE TABLE tag (name citext); INSERT INTO tag "
        "VALUES ('Tea')"
    )
    bot = db.bot()
    assert bot.rows(
        "SELECT max(name), replace(max(name), 'T', 'S') FROM tag WHERE name = 'TEA' AND name::text % 'teas'"
    ) == [["Tea", "Sea"]]
    refused(bot.run_sql("SELECT set_limit(0.1)"), "function_not_allowed")


def test_nextval_takes_only_the_sequences_of_writable_tables(db):
    db.create("CREATE TABLE mine (id serial PRIMARY KEY); CREATE SEQUENCE invoice_numbers")
    bot = db.bot()
    assert bot.write("INSERT INTO mine VALUES (nextval('mine_id_seq'))")["row_count"] == 1
    for argument in ("'invoice_numbers'", "'invoice' || '_numbers'"):
        refused(bot.propose(f"INSERT INTO mine VALUES (nextval({argument}))"), "function_not_allowed")
    refused(bot.propose("INSERT INTO mine VALUES (('invoice_numbers'::text).nextval)"), "function_not_allowed")
    assert db.value("SELECT is_called FROM invoice_numbers") is False
