"""Which statements can be backfills, and that each does what it would have done in one piece."""

import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.backfills.conftest import TIDY, check, committed, previewed, standing, work
from tests.integration.writes.conftest import STAMP, run_directly, trigger

MORE = """
CREATE TABLE sale (region text, n int, amount numeric, PRIMARY KEY (region, n)) PARTITION BY LIST (region);
CREATE TABLE sale_north PARTITION OF sale FOR VALUES IN ('north');
CREATE TABLE sale_other PARTITION OF sale DEFAULT;
INSERT INTO sale SELECT r, n, n FROM unnest(ARRAY['north', 'it''s "south"', '']) AS r, generate_series(1, 50) AS n;
CREATE TABLE letter (id int PRIMARY KEY, address int REFERENCES address ON DELETE CASCADE, body text);
INSERT INTO letter SELECT n, n / 2 FROM generate_series(2, 300) AS n;
CREATE TABLE keyless (n int);
"""


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE sale AS s SET (amount) = ROW(amount * 2) WHERE n > 3 OR n = 1 -- but not 2",
        "UPDATE letter SET body = a.town FROM address a WHERE a.id = letter.address RETURNING body;",
        "DELETE FROM address WHERE id % 2 = 0",
        """WITH skip AS (SELECT 'Town 0' AS town)
           INSERT INTO letter SELECT 1000 + a.id, a.id, street FROM address a LEFT JOIN skip USING (town)
           WHERE skip.town IS NULL AND NOT EXISTS (SELECT FROM letter WHERE address = a.id)
           ORDER BY street ON CONFLICT DO NOTHING""",
        "INSERT INTO sale (SELECT region, n + 50, amount FROM sale)",
    ],
)
def test_it_does_what_the_statement_would_and_its_undo_restores_all(addresses, sql):
    db = addresses
    db.create(MORE)
    db.bot(backfill_rows=1000)
    before, expected = db.contents(), run_directly(db, sql)
    done = committed(db, sql)
    assert db.contents() == expected != before
    assert standing(db, done) == ("committed", done["row_count"], done["row_count"], 0)
    assert db.value("SELECT count(*) FROM countersign.backfill_batches") > 1
    assert ok(db.login("carol").undo_write(done["undo_id"]))["state"] == "undoing"
    work(db)
    assert (check(db, done)["state"], db.contents()) == ("undone", before)


def test_serial_keys_stamps_and_the_clock(addresses):
    db = addresses
    db.create(
        "CREATE TABLE visit (id serial PRIMARY KEY, town text, at timestamptz, stamp timestamptz);"
        + trigger("stamp", "BEFORE UPDATE ON visit", STAMP)
    )
    db.bot(backfill_rows=1000)
    assert committed(db, "INSERT INTO visit (town, at) SELECT town, now() FROM address")["row_count"] == 350
    assert db.all("SELECT count(DISTINCT id), count(DISTINCT at) FROM visit") == [(350, 1)]
    done = committed(db, "UPDATE visit SET town = upper(town)")
    ok(db.login("carol").undo_write(done["undo_id"]))
    work(db)
    undone = check(db, done)
    assert (undone["state"], undone["row_count"], undone["not_restored"]) == ("undone", 350, ["public.visit.stamp"])


def test_it_keeps_to_the_filter_and_shows_nothing_hidden(addresses):
    db = addresses
    entry = f'{EVERYTHING}\nwhere = "town = \'Town 1\'"\nhide = ["visits"]\nmask = {{ street = "last4" }}'
    db.bot({"public.address": entry}, backfill_rows=1000)
    backfill = previewed(db, "DELETE FROM address")
    for reply in (getattr(db.login("carol"), tool)(backfill["pending_id"]) for tool in ("dry_run", "show_backfill")):
        assert "Town 1" in str(ok(reply)) and not any(word in str(reply) for word in ("visits", "main str", "Town 2"))
    assert committed(db, "DELETE FROM address")["row_count"] == 117
    assert db.all("SELECT DISTINCT town FROM address ORDER BY 1") == [("Town 0",), ("Town 2",)]


def test_what_cannot_be_cut_is_refused_with_the_reason(addresses):
    db = addresses
    db.create(f"{MORE} CREATE TABLE kin (id int PRIMARY KEY); CREATE TABLE child () INHERITS (kin)")
    bot = db.bot({"public.*": EVERYTHING, "public.letter": f'{EVERYTHING}\nhide = ["id"]'}, backfill_rows=1000)
    into = "INSERT INTO address (id) SELECT"
    for sql, reason in {
        f"{TIDY}; {TIDY}": "one statement",
        "MERGE INTO address USING sale ON id = n WHEN MATCHED THEN DELETE": "plain UPDATE",
        "WITH gone AS (DELETE FROM sale RETURNING n) SELECT * FROM gone": "plain UPDATE",
        "UPDATE address SET id = id + 1000": "sets id",
        "UPDATE keyless SET n = 1": "no key",
        "DELETE FROM letter": "no key",
        "DELETE FROM kin": "inheritance",
        "UPDATE address SET visits = (SELECT max(visits) + 1 FROM address)": "reads public.address again",
        "DELETE FROM sale WHERE n IN (SELECT n FROM sale LIMIT 5)": "reads public.sale again",
        "INSERT INTO address (id) VALUES (0)": "select from a table",
        f"{into} generate_series(400, 500)": "select from a table",
        f"{into} n FROM sale RIGHT JOIN kin ON id = n": "select from a table",
        f"{into} n FROM keyless": "no key",
        f"{into} max(n) FROM sale": "aggregate",
        f"{into} max(n) FROM sale ORDER BY 1": "aggregate",
        f"{into} n FROM sale GROUP BY n": "GROUP BY",
        f"{into} DISTINCT n FROM sale": "DISTINCT",
        f"{into} n FROM sale LIMIT 5": "LIMIT",
        f"{into} n FROM sale UNION SELECT 1": "UNION",
        f"{into} row_number() OVER () FROM sale": "window",
        f"{into} n FROM sale ON CONFLICT (id) DO UPDATE SET visits = 1": "ON CONFLICT",
    }.items():
        assert reason in refused(bot.propose_backfill("A test", sql), "statement_not_allowed")["message"], sql
    refused(bot.propose_backfill("A test", "UPDATE address SET nothing = 1"), "invalid_sql")
    assert bot.list_proposals()["proposals"] == []


def test_a_preview_fails_on_what_only_a_run_can_show(addresses):
    db = addresses
    db.create(
        """CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node ON DELETE CASCADE);
           INSERT INTO node VALUES (1, NULL), (2, 1);"""
        + trigger(
            "softly", "BEFORE DELETE ON address", "UPDATE address SET town = NULL WHERE id = OLD.id; RETURN NULL;"
        )
    )
    db.bot(backfill_rows=300)
    before = db.contents()
    for sql, reason in {
        TIDY: "more than 300 rows",
        "UPDATE address SET visits = 1 / (id - 250)": "division by zero",
        "UPDATE address SET town = random()": "each time",
        "DELETE FROM node WHERE id = 1": "a foreign key",
        "DELETE FROM address": "a trigger",
    }.items():
        failed = previewed(db, sql)
        assert failed["state"] == "failed" and reason in failed["note"], sql
    assert (db.contents(), db.value("SELECT count(*) FROM countersign.backfill_parts")) == (before, 0)


def test_it_needs_the_limit_and_a_dry_run(addresses):
    bot = addresses.bot()
    assert "propose_backfill" not in str(bot.list_tools())
    assert "backfill_rows" in refused(bot.propose_backfill("A test", TIDY), "not_permitted")["message"]
    addresses.bot({"public.address": "update = true\nhold_dry_run = true"}, backfill_rows=1000)
    refused(bot.propose_backfill("A test", TIDY), "statement_not_allowed")
