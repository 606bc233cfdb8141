from tests.integration.builds.support import build, propose

REFUSED = {
    "statement_not_allowed": [
        "SELECT 1",
        "CREATE TABLE t (a int); TRUNCATE job",
        "CREATE VIEW work.v AS SELECT 1",
        "CREATE TEMP TABLE t (a int)",
        "CREATE UNLOGGED TABLE t (a int)",
        "CREATE TABLE t ()",
        "CREATE TABLE t (a int, LIKE payroll)",
        "CREATE TABLE t (a int) INHERITS (job)",
        "CREATE TABLE t PARTITION OF job DEFAULT",
        "CREATE TABLE t (a int) PARTITION BY LIST (a)",
        "CREATE TABLE t OF stage",
        "CREATE TABLE t (a int) WITH (autovacuum_enabled = off)",
        "CREATE TABLE t (a int) TABLESPACE pg_default",
        "CREATE TABLE t (a int PRIMARY KEY WITH (fillfactor = 10))",
        "CREATE TABLE t (a int4range, EXCLUDE USING gist (a WITH &&))",
        "CREATE TABLE t (a int GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME public.elsewhere))",
        "CREATE TABLE t (a int CHECK (a IN (SELECT salary FROM payroll)))",
        "CREATE INDEX CONCURRENTLY ON mine (a)",
        "ALTER TABLE mine RENAME TO other",
        "ALTER TABLE mine OWNER TO bob",
        "ALTER TABLE mine ADD COLUMN b int, INHERIT job",
        "ALTER TABLE mine DROP COLUMN a",
        "ALTER TABLE mine DROP COLUMN a CASCADE, ADD b int",
        "DROP TABLE mine CASCADE",
        "DROP SCHEMA work",
        "GRANT ALL ON work.mine TO PUBLIC",
        "ALTER TABLE job ADD n serial",
        "ALTER TABLE job ADD n cents",
        "ALTER TABLE job ADD n uuid DEFAULT gen_random_uuid()",
        "ALTER TABLE job ADD n timestamptz DEFAULT clock_timestamp()",
        "ALTER TABLE job ADD n int GENERATED ALWAYS AS IDENTITY",
        "ALTER TABLE customer ADD n bool GENERATED ALWAYS AS (secret IS NULL) STORED",
        "ALTER TABLE customer ADD n int CHECK (secret = 'low')",
        "ALTER TABLE job ADD n varchar(28) DEFAULT now()",
        "ALTER TABLE job ADD n date DEFAULT '01/13/2026'::text::date",
        "ALTER TABLE job ADD n int UNIQUE",
        "ALTER TABLE job ADD n int REFERENCES mine",
        "ALTER TABLE job ADD n int NOT NULL",
        "ALTER TABLE job ADD n int NOT NULL DEFAULT NULL::int",
    ],
    "out_of_scope": [
        "CREATE TABLE public.t (a int)",
        "CREATE TABLE pg_temp.t (a int)",
        "CREATE TABLE t (a int REFERENCES payroll)",
        "CREATE TABLE t (a int, FOREIGN KEY (a) REFERENCES job)",
        "CREATE TABLE t (a payroll)",
        "CREATE TABLE t (a customer[])",
        "CREATE TABLE t (a _job)",
        "CREATE TABLE t (a pg_authid)",
        "CREATE TABLE t (a clearance)",
        "CREATE TABLE t (a text DEFAULT (NULL::payroll)::text)",
        "CREATE INDEX ON job (title)",
        "CREATE INDEX ON payroll (salary)",
        "ALTER TABLE price ADD n int",
        "ALTER TABLE payroll ADD n int",
        "ALTER TABLE job DROP COLUMN title",
        "ALTER TABLE customer DROP COLUMN IF EXISTS secret",
        "DROP TABLE mine, job",
        "DROP TABLE countersign.usage",
    ],
    "function_not_allowed": [
        "CREATE TABLE t (a text DEFAULT current_setting('data_directory'))",
        "CREATE TABLE t (a int DEFAULT nextval('elsewhere'))",
        "CREATE TABLE t (a int CHECK (peek(a) > 0))",
        "CREATE TABLE t (a int CHECK ((a).peek > 0))",
        "CREATE TABLE t (a int CHECK (a ### 1))",
        "CREATE TABLE t (a int GENERATED ALWAYS AS (peek(1)) STORED)",
        "CREATE TABLE t (a regclass)",
        "CREATE TABLE t (a text DEFAULT 'payroll'::regclass)",
        "CREATE INDEX ON mine (peek(a))",
        "CREATE INDEX ON mine (a) WHERE a ### 1",
        "ALTER TABLE mine ADD b int DEFAULT tick()",
        "ALTER TABLE mine ADD b stage DEFAULT 1",
        "ALTER TABLE job ADD b text DEFAULT pg_read_file('postgresql.conf')",
    ],
    "invalid_sql": [
        "-- nothing",
        "CREATE TABEL t (a int)",
        "CREATE TABLE t (a int CHECK (b > 0))",
        "CREATE TABLE IF NOT EXISTS theirs (a int)",
        "ALTER TABLE job ADD COLUMN IF NOT EXISTS stage text",
        "ALTER TABLE customer ADD COLUMN IF NOT EXISTS secret text",
    ],
    "too_large": [
        "DROP TABLE mine;" * 21,
        "ALTER TABLE job " + ", ".join(f"ADD c{n} int" for n in range(21)),
        "ALTER TABLE job ADD n char(100000) DEFAULT 'x'",
        "ALTER TABLE work.theirs ADD n int",
        "CREATE TABLE t (a int) -- " + "x" * 21_000,
        "CREATE TABLE t (a int DEFAULT 1" + "+1" * 5000 + ")",
    ],
}


def test_what_reaches_further_than_a_build_may_is_refused(db, bot, policy):
    db.execute(
        """CREATE FUNCTION peek(int) RETURNS int IMMUTABLE RETURN (SELECT max(salary) FROM payroll);
           CREATE FUNCTION beats(int, int) RETURNS bool IMMUTABLE RETURN peek($1) > $2;
           CREATE OPERATOR ### (FUNCTION = beats, LEFTARG = int, RIGHTARG = int);
           CREATE FUNCTION staged(int) RETURNS stage RETURN 'open'::stage;
           CREATE CAST (int AS stage) WITH FUNCTION staged AS ASSIGNMENT;
           CREATE FUNCTION tick() RETURNS int VOLATILE RETURN 1;
           CREATE FUNCTION fair(int) RETURNS bool IMMUTABLE RETURN $1 > 0;
           CREATE TABLE work.theirs (a int); ALTER TABLE work.theirs OWNER TO alice"""
    )
    db.execute("ALTER TABLE work.theirs " + ", ".join(f"ADD c{n} int" for n in range(799)))
    policy({"work.theirs": ""}, agent='functions = ["tick", "fair"]')
    build(bot, "CREATE TABLE mine (a int PRIMARY KEY CHECK (fair(a)))")
    answers = {sql: propose(bot, sql).get("error", {}).get("code") for cases in REFUSED.values() for sql in cases}
    assert answers == {sql: code for code, cases in REFUSED.items() for sql in cases}
