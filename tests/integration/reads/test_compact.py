"""The schema as one text, and what one table's description adds."""

from tests.harness import ok

SHOP = """
    CREATE TYPE tier AS ENUM ('free', 'pro');
    CREATE TABLE customer (id serial PRIMARY KEY, "Name" varchar(40) NOT NULL CHECK ("Name" <> ''), tier tier,
        email text UNIQUE, ssn text CHECK (ssn <> 'secret'), CHECK (ssn <> "Name"),
        CHECK (customer IS NOT NULL OR true));
    CREATE INDEX ON customer (lower("Name")); CREATE INDEX ON customer (tier) WHERE ssn = 'secret';
    COMMENT ON TABLE customer IS E'Those who\\nbuy'; COMMENT ON COLUMN customer.tier IS 'What they pay for';
    CREATE TABLE sale (id int, line int, buyer int REFERENCES customer ON DELETE CASCADE, PRIMARY KEY (id, line));
    CREATE TABLE payroll (customer int REFERENCES customer);
    INSERT INTO customer ("Name") SELECT 'x' FROM generate_series(1, 1234); INSERT INTO sale VALUES (1, 1, 1);
    ANALYZE customer, sale"""
TABLES = {"customer": 'hide = ["ssn"]\nmask = { email = "email" }\nupdate = ["tier"]', "sale": 'where = "id < 5"'}


def test_compact_gives_each_table_in_scope_one_line(db):
    db.create(SHOP)
    reply = ok(db.bot(TABLES).describe_schema(compact=True))
    assert (reply["total"], reply["truncated"]) == (2, False)
    assert reply["schema"].splitlines()[2:] == [
        'public.customer (~1200; update): id int= key read-only, "Name" varchar(40) read-only, '
        "tier tier(free|pro)? /* What they pay for */, email text? masked read-only -- Those who buy",
        "public.sale (filtered): id int, line int, buyer int? >public.customer.id, key(id, line)",
    ]


def test_one_table_has_its_referrers_indexes_and_checks_within_the_scope(db):
    db.create(SHOP)
    bot = db.bot(TABLES)
    (customer,), (sale,) = (ok(bot.describe_schema(name))["tables"] for name in ("customer", "sale"))
    assert customer["referenced_by"] == [
        {"table": "public.sale", "columns": ["buyer"], "referenced_columns": ["id"], "on_delete": "cascade"}
    ]
    assert customer["indexes"] == ["UNIQUE btree (id)", 'btree (lower(("Name")::text))']
    assert customer["checks"] == ["\"Name\"::text <> ''::text"]
    assert (customer["about_rows"], sale["about_rows"]) == (1200, None)


def test_many_tables_come_in_bounded_pages(db):
    db.create("".join(f"CREATE TABLE t{number:03} (id int);" for number in range(130)))
    bot, names, offset = db.bot({"public.*": ""}, reply_bytes=3600), [], 0
    while offset is not None:
        page = ok(bot.describe_schema(compact=True, table_offset=offset))
        assert len(page["schema"]) < 4000 and page["truncated"] == ("table_offset" in page.get("hint", ""))
        names += [line.split()[0] for line in page["schema"].splitlines()[2:]]
        offset = page.get("next_offset")
    assert names == [f"public.t{number:03}" for number in range(130)]
