import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.writes.conftest import STAMP, counts, round_trip, trigger
from tests.previews import unnamed


@pytest.fixture
def sales(db):
    """One partition has its columns in another order, and one has had a column dropped."""
    db.create(
        """CREATE TABLE sale (id int, year int, note text, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
           CREATE TABLE sale_1 PARTITION OF sale FOR VALUES IN (1);
           CREATE TABLE sale_2 (note text, gone int, year int NOT NULL, id int NOT NULL); ALTER TABLE sale_2 DROP gone;
           ALTER TABLE sale ATTACH PARTITION sale_2 FOR VALUES IN (2);
           INSERT INTO sale VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c')"""
    )
    return db


def test_a_row_that_moves_is_one_update(sales):
    sales.bot(write_rows=3)
    change = round_trip(sales, "UPDATE sale SET year = 3 - year")
    assert counts(change["statements"]) == [("UPDATE", "sale", 3)]
    assert unnamed(change["statements"][0]["rows"])[2] == {
        "key": {"id": 3, "year": 2},
        "before": {"year": 2},
        "after": {"year": 1},
    }
    round_trip(sales, "DELETE FROM sale")


def test_the_cascades_of_a_row_that_moves_are_cascades(sales):
    sales.create(
        """CREATE TABLE refund (id int PRIMARY KEY, sale int, year int,
                                FOREIGN KEY (sale, year) REFERENCES sale ON UPDATE CASCADE ON DELETE CASCADE);
           INSERT INTO refund VALUES (7, 1, 1), (8, 2, 1)"""
    )
    sales.bot()
    assert counts(round_trip(sales, "UPDATE sale SET year = 2 WHERE year = 1")["cascades"]) == [("UPDATE", "refund", 2)]
    change = round_trip(
        sales,
        """MERGE INTO sale USING (VALUES (1), (2), (9)) AS v (n) ON id = n WHEN MATCHED AND n = 1 THEN DELETE
           WHEN MATCHED THEN UPDATE SET year = 2 WHEN NOT MATCHED THEN INSERT VALUES (n, 2)""",
    )
    assert sorted(counts(change["cascades"])) == [("DELETE", "refund", 1), ("UPDATE", "refund", 1)]


def test_partitions_added_later_are_captured(sales):
    bot, before = sales.bot({"sale": EVERYTHING}), sales.all("TABLE sale ORDER BY id")
    sales.execute("CREATE TABLE sale_3 PARTITION OF sale FOR VALUES IN (3)")
    change = bot.write("UPDATE sale SET year = 3 WHERE id = 1; DELETE FROM sale WHERE id = 2")
    sales.execute("DROP TABLE sale_1; CREATE TABLE sale_rest PARTITION OF sale DEFAULT")
    ok(bot.undo_write(change["undo_id"]))
    assert sales.all("TABLE sale ORDER BY id") == before


def test_a_partition_can_be_the_scope(sales):
    sales.bot({"sale_2": EVERYTHING})
    change = round_trip(sales, "UPDATE sale_2 SET note = 'z'; DELETE FROM sale_2")
    assert counts(change["statements"]) == [("UPDATE", "sale_2", 1), ("DELETE", "sale_2", 1)]


def test_a_partitioned_table_with_no_key(db):
    db.create(
        """CREATE TABLE hit (day int) PARTITION BY LIST (day); CREATE TABLE hit_1 PARTITION OF hit FOR VALUES IN (1);
           CREATE TABLE hit_2 PARTITION OF hit DEFAULT; INSERT INTO hit VALUES (1), (1), (2), (2)"""
    )
    db.bot()
    round_trip(db, "UPDATE hit SET day = day + 1")


@pytest.fixture
def cities(db):
    db.create(
        """CREATE TABLE city (id int PRIMARY KEY, name text); CREATE TABLE capital (country text) INHERITS (city);
           INSERT INTO city VALUES (1, 'Lyon'); INSERT INTO capital VALUES (1, 'Paris', 'France')"""
    )
    return db


def test_rows_of_an_inheritance_child_go_back_to_the_child(cities):
    bot = cities.bot({"city": EVERYTHING})
    for sql in ("UPDATE city SET name = upper(name)", "DELETE FROM city"):
        change = round_trip(cities, sql)
        assert (change["row_count"], "France" in str(change)) == (2, False)
    assert round_trip(cities, "DELETE FROM ONLY city")["row_count"] == 1
    cities.create("CREATE TABLE port () INHERITS (city); INSERT INTO port VALUES (2, 'Brest')")
    assert "public.port" in refused(bot.propose("DELETE FROM city"), "out_of_scope")["message"]


def test_an_insert_that_a_trigger_routes_to_a_child_is_the_agents_own(cities):
    cities.execute(trigger("route", "BEFORE INSERT ON city", "INSERT INTO capital VALUES (NEW.*); RETURN NULL;"))
    cities.bot({"city": EVERYTHING})
    change = round_trip(cities, "INSERT INTO city VALUES (2, 'Rome')")
    assert (change["row_count"], change["statements"][0]["rows"][0]["after"]) == (1, {"id": 2, "name": "Rome"})
    bot = cities.bot({"city": f'{EVERYTHING}\nwhere = "id < 5"'})
    refused(bot.propose("INSERT INTO city VALUES (7, 'Oslo')"), "out_of_scope")


def test_one_statement_may_delete_from_a_partition_and_insert_into_its_parent(sales):
    sales.bot({"public.sale": EVERYTHING, "public.sale_1": EVERYTHING})
    sql = "WITH gone AS (DELETE FROM sale_1 RETURNING *) INSERT INTO sale SELECT id + 10, year, note FROM gone"
    assert sorted(counts(round_trip(sales, sql)["statements"])) == [("DELETE", "sale_1", 2), ("INSERT", "sale", 2)]


@pytest.mark.parametrize("together", [True, False], ids=["one change", "two changes"])
def test_undo_knows_a_row_by_either_of_its_tables(sales, together):
    sales.create("ALTER TABLE sale ADD stamp timestamptz;" + trigger("stamp", "BEFORE INSERT OR UPDATE ON sale", STAMP))
    bot, before = sales.bot({"public.sale": EVERYTHING, "public.sale_1": EVERYTHING}), sales.contents()
    steps = ["INSERT INTO sale VALUES (9, 1, 'new')", "DELETE FROM sale_1 WHERE id = 9"]
    changes = [bot.write(sql) for sql in (["; ".join(steps)] if together else steps)]
    for change in reversed(changes):
        ok(bot.undo_write(change["undo_id"]))
    assert sales.contents() == before


def test_a_counter_goes_back_by_what_both_tables_added(sales):
    sales.create("ALTER TABLE sale ADD n int DEFAULT 0")
    bot = sales.bot(dict.fromkeys(("public.sale", "public.sale_1"), 'update = true\ncounters = ["n"]'))
    change = bot.write("UPDATE sale SET n = n + 10 WHERE id = 1; UPDATE sale_1 SET n = n + 5 WHERE id = 1")
    sales.execute("UPDATE sale SET n = n + 100")
    ok(bot.undo_write(change["undo_id"]))
    assert sales.all("SELECT DISTINCT n FROM sale") == [(100,)]


def test_a_partial_undo_keeps_together_what_both_tables_did_to_a_row(sales):
    sales.create("ALTER TABLE sale ADD n int DEFAULT 0")
    bot = sales.bot({"public.sale": EVERYTHING, "public.sale_1": EVERYTHING})
    change = bot.write("UPDATE sale SET n = 1 WHERE year = 1; UPDATE sale_1 SET note = 'new'")
    sales.execute("UPDATE sale SET n = 2 WHERE id = 1")
    ok(bot.undo_write(change["undo_id"], skip_conflicts=True))
    assert sales.all("SELECT id, note, n FROM sale_1 ORDER BY id") == [(1, "new", 2), (2, "b", 0)]
