"""Who read which column for whom, and what tells apart the users of one role."""

import psycopg
import pytest

from tests.harness import EVERYTHING, ok, refused

SHOP = """
    CREATE TABLE customer (id int PRIMARY KEY, name text, email text, ssn text);
    CREATE TABLE sale (id int PRIMARY KEY, customer_id int REFERENCES customer ON DELETE CASCADE, total int);
    INSERT INTO customer VALUES (1, 'Ann', 'ann@example.com', '111'); INSERT INTO sale VALUES (1, 1, 5)"""
LAST_CALL = """SELECT table_name, column_names FROM countersign.data_access
               WHERE usage_id = (SELECT max(id) FROM countersign.usage)"""
# PostgreSQL's own record of the columns that a view uses.
TRUTH = """SELECT DISTINCT refobjid::regclass::text, attname::text FROM pg_depend d JOIN pg_rewrite r ON r.oid = objid
           JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) WHERE ev_class = 'probe'::regclass"""


def test_the_columns_of_a_read_are_those_that_postgresql_finds(db):
    db.create(SHOP)
    bot = db.bot({"customer": "", "sale": ""})
    for sql in (
        "SELECT name FROM customer WHERE email LIKE 'a%'",
        "SELECT c.name, sum(total) FROM customer c JOIN sale s ON s.customer_id = c.id GROUP BY 1",
        "SELECT total FROM customer JOIN sale USING (id)",
        "SELECT j.email FROM (customer JOIN sale ON total > 0) j",
        "SELECT (SELECT max(id) FROM sale WHERE email > '') FROM customer",
        "SELECT (SELECT x FROM sale, (SELECT id AS x) AS outer_id) FROM customer",
        "SELECT (SELECT public.customer.ssn FROM (SELECT 1) AS customer) FROM customer",
        "SELECT n FROM customer, LATERAL (SELECT length(email) AS n) l, unnest(ARRAY[name])",
        "WITH c AS (SELECT id FROM customer) SELECT id FROM c UNION SELECT total FROM sale",
        "SELECT s.* FROM sale s, customer ORDER BY rank() OVER (ORDER BY ssn)",
    ):
        ok(bot.run_sql(sql))
        logged = {(table.removeprefix("public."), name) for table, names in db.all(LAST_CALL) for name in names}
        db.execute(f"CREATE VIEW probe AS {sql}")
        assert logged == set(db.all(TRUTH)), sql
        db.execute("DROP VIEW probe")
    for sql in ("SELECT c FROM customer c", "SELECT c.to_json FROM customer c", "SELECT z FROM customer c (x, y, z)"):
        ok(bot.run_sql(sql))
        assert db.all(LAST_CALL) == [("public.customer", ["email", "id", "name", "ssn"])], sql
    ok(bot.run_sql("SELECT count(*) FROM customer"))
    assert db.all(LAST_CALL) == [("public.customer", [])]


def test_matches_failures_and_previews_are_logged_and_denials_are_not(db):
    db.create(SHOP)
    bot = db.bot({"customer": f'{EVERYTHING}\nhide = ["ssn"]\nmatch = ["ssn"]', "sale": EVERYTHING})
    bot.rows("SELECT id FROM customer WHERE ssn = '111'")
    assert db.all(LAST_CALL) == [("public.customer", ["id", "ssn"])]
    refused(bot.run_sql("SELECT email::int FROM customer"), "database_error")  # the error quotes the value
    assert db.all(LAST_CALL) == [("public.customer", ["email"])]
    refused(bot.run_sql("SELECT email, ssn FROM customer"), "out_of_scope")
    assert db.all(LAST_CALL) == []
    ok(bot.propose("DELETE FROM customer WHERE id = 1"))
    assert dict(db.all(LAST_CALL)) == {
        "public.customer": ["email", "id", "name"],
        "public.sale": ["customer_id", "id", "total"],
    }
    question = (
        "SELECT client, user_email, tool, row_count FROM countersign.data_access WHERE 'ssn' = ANY (column_names)"
    )
    for reader in ("dana", "carol"):
        assert db.login(reader).all(question) == [("bot", "alice@example.com", "run_sql", 1)]


def test_a_person_sees_the_log_of_their_own_agents_alone(db):
    db.create(SHOP)
    db.apply_policy(db.policy(more='[agents.other]\nperson = "bob"\ntables.sale = {}'))
    for name in ("bot", "other"):
        db.agent(name).rows("TABLE sale")
    for view, column in (
        ("data_access", "client"),
        ("prio_mcp_usage_statistics", "client"),
        ("ai_activity_log", "agent"),
    ):
        assert db.login("bob").all(f"SELECT {column} FROM countersign.{view}") == [("other",)]
        for outsider in (db.login("sam"), db.agent("bot")):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                outsider.all(f"TABLE countersign.{view}")


def test_agents_of_one_role_are_told_apart_by_email_in_the_log_and_in_budgets(db):
    db.create(SHOP)
    agents = {"first": "ann@example.com", "second": "Ann@Example.com", "third": "ben@example.com"}
    section = '[agents.{}]\nperson = "alice"\nemail = "{}"\nwrite = "confirm"\ntables.sale = {{ update = true }}\n'
    more = "[limits]\nwrites_per_hour = 1\n" + "".join(section.format(*pair) for pair in agents.items())
    db.apply_policy(db.policy(more=more))
    raise_total = "UPDATE sale SET total = total + 1"
    for name in ("first", "third", "bot"):
        db.agent(name).write(raise_total)
    second = db.agent("second")
    assert ok(second.whoami())["budget_left"]["writes_per_hour"] == 0
    reply = second.propose(raise_total)
    reply = second.confirm_write(reply["pending_id"]) if reply["ok"] else reply
    assert "ann@example.com's agents" in refused(reply, "budget_exhausted")["message"]
    assert dict(db.usage("client, user_email")) == agents | {"bot": "alice@example.com"}
    spent = db.login("dana").all("SELECT agent, person_writes FROM countersign.ai_usage_summary")
    assert dict(spent) == dict.fromkeys([*agents, "bot"], 1)
