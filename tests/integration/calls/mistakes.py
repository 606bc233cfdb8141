"""Mistakes that models make. Each has its refusal, what the hint must hold, and the call that the hint leads to."""

SCHEMA = """
    CREATE TYPE mood AS ENUM ('new', 'paid');
    CREATE TABLE "Invoice" ("InvoiceId" int PRIMARY KEY, "BillingCountry" text, "Total" float8, issued timestamptz);
    CREATE TABLE customer (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, first_name varchar(10) NOT NULL,
        email text UNIQUE, active boolean, status mood, credit int CHECK (credit >= 0), ssn text);
    CREATE TABLE "order" (id int PRIMARY KEY, customer_id int REFERENCES customer, placed date) PARTITION BY RANGE (id);
    CREATE TABLE order_early PARTITION OF "order" DEFAULT;
    CREATE TABLE reading (id int PRIMARY KEY, n int, mine boolean);
    INSERT INTO "Invoice" VALUES (1, 'Chile', 1.5, now());
    INSERT INTO customer (first_name, email, active, credit)
        VALUES ('Ann', 'a@x.org', true, 0), ('Ben', 'b@x.org', false, 5);
    INSERT INTO "order" VALUES (1, 1, '2027-01-01');
    INSERT INTO reading SELECT n, 0, n <= 70 FROM generate_series(1, 90) AS n"""


def read(wrong, code, hint, right):
    return ("run_sql", wrong), code, hint, ("run_sql", right)


def write(wrong, code, hint, right):
    return ("propose", wrong), code, hint, ("propose", right)


def select(wrong, code, hint, right, table="customer"):
    return read(f"SELECT {wrong} FROM {table}", code, hint, f"SELECT {right} FROM {table}")


def where(wrong, code, hint, right):
    return read(f"SELECT id FROM customer WHERE {wrong}", code, hint, f"SELECT id FROM customer WHERE {right}")


INVALID, FUNCTION, STATEMENT, DATA = "invalid_sql", "function_not_allowed", "statement_not_allowed", "database_error"
INVOICE, OF_SCHEMA = '"Invoice"', ("describe_schema", None, None, True)
UPSERT = "INSERT INTO customer (first_name, email) VALUES ('A', 'a@x.org')"
ON_CONFLICT = f"{UPSERT} ON CONFLICT (email) DO UPDATE SET first_name = excluded.first_name"

NAMES = [
    select('"Invoice.BillingCountry"', INVALID, '"Invoice"."BillingCountry"', '"Invoice"."BillingCountry"', INVOICE),
    select("BillingCountry", INVALID, 'mean "BillingCountry"?', '"BillingCountry"', INVOICE),
    select("billing_country", INVALID, '"BillingCountry"', '"BillingCountry"', INVOICE),
    select('Invoice."Total"', INVALID, "double quotes", '"Invoice"."Total"', INVOICE),
    select("frist_name", INVALID, "first_name", "first_name"),
    select('"First_Name"', INVALID, "mean first_name?", "first_name"),
    select("given", INVALID, "has id, first_name, email", "first_name"),
    select("customer.id", INVALID, "alias", "c.id", "customer c"),
    select("id", INVALID, "t.id", "c.id", 'customer c, "order"'),
    select("ssn", "out_of_scope", "read id, first_name", "id"),
    read("TABLE Invoice", "out_of_scope", 'public."Invoice"', 'TABLE public."Invoice"'),
    read('TABLE "public.customer"', "out_of_scope", "mean public.customer?", "TABLE public.customer"),
    read("TABLE customers", "out_of_scope", "public.customer", "TABLE public.customer"),
    read("TABLE dbo.customer", "out_of_scope", "public.customer", "TABLE public.customer"),
    read("SELECT * FROM order", INVALID, '"order"', 'SELECT * FROM "order"'),
    where('first_name = "Ann"', INVALID, "single quotes", "first_name = 'Ann'"),
    read(
        "SELECT credit AS c FROM customer WHERE c > 0", INVALID, "select list", "SELECT FROM customer WHERE credit > 0"
    ),
]
DIALECTS = [
    select("`id`", INVALID, "double quotes", '"id"'),
    select("[id]", INVALID, "double quotes", '"id"'),
    read("SELECT TOP 1 id FROM customer", INVALID, "LIMIT n", "SELECT id FROM customer LIMIT 1"),
    where("true LIMIT 1, 1", INVALID, "OFFSET", "true LIMIT 1 OFFSET 1"),
    select("now() - INTERVAL 7 DAY", INVALID, "interval '7 days'", "now() - interval '7 days'"),
    where("email REGEXP '^a'", INVALID, "~", "email ~ '^a'"),
    where(r"first_name = 'O\'Brien'", INVALID, "''", "first_name = 'O''Brien'"),
    where("first_name = \u2018Ann\u2019 \u2018", INVALID, "plain quotes", "first_name = 'Ann'"),
    where("id = ?", INVALID, "Write the values", "id = 1"),
    where("id = :id", INVALID, "Write the values", "id = 1"),
    where("id = $1", STATEMENT, "Write the values", "id = 1"),
    where("id == 1", INVALID, "one =", "id = 1"),
    where("active = 1", INVALID, "true or false", "active = true"),
    where("id LIKE '1%'", INVALID, "::text LIKE", "id::text LIKE '1%'"),
    where("email = 5", INVALID, "Cast", "email = 5::text"),
    select("id,", INVALID, "comma", "id"),
    select("first_name + ' x'", INVALID, "||", "first_name || ' x'"),
    select("CAST(id AS SIGNED)", INVALID, "integer", "CAST(id AS integer)"),
    read("```sql\nSELECT 1\n```", INVALID, "SQL alone", "SELECT 1"),
    read("SELECT 1 FROM dual", "out_of_scope", "Leave out FROM dual", "SELECT 1"),
    select("IFNULL(credit, 0)", FUNCTION, "coalesce(", "coalesce(credit, 0)"),
    select("IF(active, 1, 0)", FUNCTION, "CASE WHEN", "CASE WHEN active THEN 1 ELSE 0 END"),
    select("GROUP_CONCAT(email)", FUNCTION, "string_agg(", "string_agg(email, ', ')"),
    select("GROUP_CONCAT(email SEPARATOR ',')", INVALID, "string_agg(", "string_agg(email, ',')"),
    select("strftime('%Y', issued)", FUNCTION, "to_char(", "to_char(issued, 'YYYY')", INVOICE),
    select("DATE_FORMAT(issued, '%Y')", FUNCTION, "to_char(", "to_char(issued, 'YYYY')", INVOICE),
    select("YEAR(issued)", FUNCTION, "extract(year", "extract(year FROM issued)", INVOICE),
    select("DATEDIFF(now(), issued)", FUNCTION, "::date -", "now()::date - issued::date", INVOICE),
    select("CURDATE()", FUNCTION, "current_date", "current_date"),
    select("INSTR(email, '@')", FUNCTION, "strpos(", "strpos(email, '@')"),
    select("median(credit)", FUNCTION, "percentile_cont", "percentile_cont(0.5) WITHIN GROUP (ORDER BY credit)"),
    select("date('now', '-7 day')", INVALID, "current_date - interval", "current_date - interval '7 days'"),
    select("lenght(email)", FUNCTION, "length", "length(email)"),
    select('round("Total", 2)', INVALID, "::numeric", 'round("Total"::numeric, 2)', INVOICE),
]
QUERIES = [
    read(
        "SELECT email, count(*) FROM customer", INVALID, "GROUP BY", "SELECT email, count(*) FROM customer GROUP BY 1"
    ),
    where("count(*) > 1", INVALID, "HAVING", "true GROUP BY id HAVING count(*) > 1"),
    where("id = (SELECT id FROM customer)", DATA, "IN", "id IN (SELECT id FROM customer)"),
    select("10 / credit", DATA, "nullif(", "10 / nullif(credit, 0)"),
    where("status = 'PAID'", DATA, "values of an enum", "status = 'paid'"),
    select("'31/01/2027'::date", DATA, "2027-01-31", "'2027-01-31'::date"),
    where("true FOR UPDATE", STATEMENT, "Leave the clause out", "true"),
    read("SELECT 1; SELECT 2", STATEMENT, "one at a time", "SELECT 1"),
]
TOOLS = [
    (("run_sql", "SHOW TABLES"), STATEMENT, "describe_schema", OF_SCHEMA),
    (("run_sql", "DESCRIBE customer"), INVALID, "describe_schema", ("describe_schema", "customer")),
    (("run_sql", "PRAGMA table_info(customer)"), INVALID, "describe_schema", ("describe_schema", "customer")),
    (("run_sql", "TABLE information_schema.tables"), "out_of_scope", "compact => true", OF_SCHEMA),
    (("run_sql", "SELECT name FROM sqlite_master"), "out_of_scope", "compact => true", OF_SCHEMA),
    (
        ("run_sql", "EXPLAIN ANALYZE TABLE customer"),
        STATEMENT,
        "analyze => true",
        ("explain_sql", "TABLE customer", True),
    ),
    (("explain_sql", "TABLE reading", True), STATEMENT, "without analyze", ("explain_sql", "TABLE reading")),
    (
        ("run_sql", "DELETE FROM reading WHERE id = 1"),
        STATEMENT,
        "propose_write",
        ("propose", "DELETE FROM reading WHERE id = 1"),
    ),
    (("propose", "TABLE customer"), STATEMENT, "run_sql", ("run_sql", "TABLE customer")),
    (("run_sql", "COPY customer TO STDOUT"), STATEMENT, "export_csv", ("export_csv", "TABLE customer")),
    (("describe_schema", "Invoices"), "out_of_scope", 'public."Invoice"', ("describe_schema", 'public."Invoice"')),
]
WRITES = [
    write('BEGIN; DELETE FROM "order"; COMMIT', STATEMENT, "Leave out BEGIN", 'DELETE FROM "order"'),
    write('TRUNCATE "order"', STATEMENT, "DELETE FROM", 'DELETE FROM "order"'),
    write(f"{UPSERT} ON DUPLICATE KEY UPDATE first_name = 'A'", INVALID, "ON CONFLICT (", ON_CONFLICT),
    write(UPSERT.replace("INSERT", "INSERT OR IGNORE"), INVALID, "DO NOTHING", f"{UPSERT} ON CONFLICT DO NOTHING"),
    write(UPSERT, DATA, "ON CONFLICT (email)", ON_CONFLICT),
    write(f"{UPSERT} ON CONFLICT (first_name) DO NOTHING", INVALID, "unique key", ON_CONFLICT),
    write("UPDATE customer c SET c.credit = 1", INVALID, "SET credit =", "UPDATE customer c SET credit = 1"),
    write(
        "UPDATE customer SET credit = 1 LIMIT 1",
        INVALID,
        "WHERE id IN (SELECT",
        "UPDATE customer SET credit = 1 WHERE id IN (SELECT id FROM customer ORDER BY id LIMIT 1)",
    ),
    write(
        'UPDATE customer c JOIN "order" o ON o.customer_id = c.id SET credit = 1',
        INVALID,
        "FROM other",
        'UPDATE customer c SET credit = 1 FROM "order" o WHERE o.customer_id = c.id',
    ),
    write("UPDATE customer SET active = 1", INVALID, "true or false", "UPDATE customer SET active = true"),
    write("UPDATE customer SET credit = -1", DATA, "credit >= 0", "UPDATE customer SET credit = 0"),
    write("UPDATE customer SET first_name = 'Maximiliana'", DATA, "Shorten", "UPDATE customer SET first_name = 'Max'"),
    write("INSERT INTO customer (email) VALUES ('c')", DATA, "Give first_name", UPSERT.replace("a@x.org", "c")),
    write("INSERT INTO customer (id, first_name) VALUES (9, 'C')", INVALID, "Leave that column out", ON_CONFLICT),
    write('INSERT INTO "order" VALUES (2, 99)', DATA, "row of public.customer", 'INSERT INTO "order" VALUES (2, 1)'),
    write(
        "DELETE FROM customer WHERE id = 1",
        DATA,
        'public."order" (customer_id)',
        'DELETE FROM "order" WHERE customer_id = 1; DELETE FROM customer WHERE id = 1',
    ),
    write(
        "UPDATE reading SET n = 1", "too_many_rows", "proposals of 50 rows", "UPDATE reading SET n = 1 WHERE id <= 50"
    ),
]
ALL = NAMES + DIALECTS + QUERIES + TOOLS + WRITES
