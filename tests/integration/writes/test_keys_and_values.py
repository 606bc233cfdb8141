"""Rows are found again whatever their key, and values come back byte for byte."""

import pytest

from tests.harness import ok
from tests.integration.writes.conftest import refused_undo, round_trip, trigger
from tests.integration.writes.values import TYPES, VALUES


def test_every_type_comes_back_byte_for_byte(db):
    names = [f"c{number}" for number in range(len(VALUES))]
    columns = ", ".join(f"{name} {type_name}" for name, type_name in zip(names, VALUES, strict=True))
    db.create(
        f"""{TYPES}
            CREATE TABLE keyed (id int PRIMARY KEY, {columns}); CREATE TABLE keyless (LIKE keyed);
            ALTER ROLE alice SET TimeZone = 'America/St_Johns'; ALTER ROLE alice SET DateStyle = 'German';
            ALTER ROLE alice SET extra_float_digits = -3"""
    )
    for row in range(6):
        values = [each[row] if row < len(each) else None for each in VALUES.values()]
        db.execute(f"INSERT INTO keyed VALUES (%s{', %s' * len(values)})", row, *values)
    db.execute("INSERT INTO keyless TABLE keyed")
    db.bot()
    for table in ("keyed", "keyless"):
        round_trip(db, f"DELETE FROM {table}")
        round_trip(db, f"UPDATE {table} SET {', '.join(f'{name} = NULL' for name in names)}")
        round_trip(db, f"INSERT INTO {table} SELECT id + 10, {', '.join(names)} FROM {table}")


def test_values_come_back_whatever_a_trigger_has_set(db):
    db.create(
        """CREATE TABLE log (t timestamptz, i interval, f float8, b bytea);
           INSERT INTO log VALUES ('2027-04-03 12:00+00', '-1 day +1 hour', 0.30000000000000004, '\\x00');
           CREATE TABLE job (id int)"""
    )
    db.bot(agent='settings = { timezone = "UTC" }')
    for setting in (
        "TimeZone = 'Asia/Tokyo'",
        "DateStyle = German",
        "IntervalStyle = iso_8601",
        "extra_float_digits = -3",
        "bytea_output = escape",
    ):
        db.execute(
            "DROP FUNCTION IF EXISTS sweep CASCADE;"
            + trigger("sweep", "AFTER INSERT ON job", "DELETE FROM log; RETURN NULL;")
            + f"ALTER FUNCTION sweep SET {setting}"
        )
        round_trip(db, "INSERT INTO job VALUES (1)")


def test_large_values_come_back(db):
    db.create(
        """CREATE TABLE doc (id int PRIMARY KEY, body text, scan bytea);
           INSERT INTO doc SELECT 1, string_agg(md5(n::text), '"'), decode(string_agg(md5(n::text), ''), 'hex')
           FROM generate_series(1, 20000) AS n"""
    )
    db.bot()
    for sql in ("UPDATE doc SET body = '', scan = NULL", "DELETE FROM doc"):
        assert round_trip(db, sql)["statements"][0]["truncated"] is True


def test_composite_and_changed_keys(db):
    db.create(
        """CREATE TABLE bin (aisle int, slot text, rank int UNIQUE DEFERRABLE, PRIMARY KEY (aisle, slot));
           INSERT INTO bin VALUES (3, 'a', 3), (2, 'a', 2), (1, 'a', 1), (1, 'b', 4);
           CREATE TABLE seat (id int PRIMARY KEY, holder text NOT NULL UNIQUE);
           INSERT INTO seat VALUES (1, 'Ada'), (2, 'Bo')"""
    )
    db.bot()
    change = round_trip(db, "UPDATE bin SET slot = 'c' WHERE slot = 'b'")
    assert change["statements"][0]["rows"][0]["key"] == {"aisle": 1, "slot": "b"}
    round_trip(db, "UPDATE bin SET rank = 5 - rank")
    swap = "UPDATE seat SET holder = '{}' WHERE id = {};"
    round_trip(db, swap.format("nobody", 1) + swap.format("Ada", 2) + swap.format("Bo", 1))


def test_values_that_shifted_along_a_unique_index_go_back_without_a_lock_for_each(db):
    guard = """IF (SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid()) > 9
               THEN RAISE 'too many locks'; END IF; RETURN NULL;"""
    db.create(
        "CREATE TABLE queue (place int PRIMARY KEY); INSERT INTO queue SELECT generate_series(1, 20);"
        + trigger("count_locks", "AFTER UPDATE ON queue", guard)
    )
    db.bot()
    round_trip(db, "UPDATE queue SET place = place - 1")


def test_a_table_with_no_key_and_duplicate_rows(db):
    db.create("CREATE TABLE tick (n int, tag json); INSERT INTO tick VALUES (1, '1'), (1, '1'), (2, '1'), (NULL, NULL)")
    bot = db.bot()
    for sql in (
        "INSERT INTO tick VALUES (1, '1'), (NULL, NULL)",
        "UPDATE tick SET n = 1 WHERE n = 2",
        "UPDATE tick SET n = n + 1",
        "UPDATE tick SET n = 3 - n; DELETE FROM tick WHERE n = 2",
    ):
        round_trip(db, sql)
    change = bot.write("UPDATE tick SET n = 5 WHERE n = 1")
    db.execute("DELETE FROM tick WHERE ctid = (SELECT min(ctid) FROM tick WHERE n = 5)")
    refused_undo(db, change)


def test_identity_and_generated_columns(db):
    db.create(
        """CREATE TABLE line (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, price int, amount int,
                              total int GENERATED ALWAYS AS (price * amount) STORED);
           INSERT INTO line (price, amount) VALUES (2, 3)"""
    )
    bot = db.bot()
    round_trip(db, "DELETE FROM line")
    assert ok(bot.propose("UPDATE line SET id = DEFAULT"))["undo"]["possible"] is False
    change = bot.write("UPDATE line SET price = 5")
    assert change["statements"][0]["rows"][0]["after"] == {"price": 5, "total": 15}
    db.execute("UPDATE line SET amount = 10")
    assert ok(bot.undo_write(change["undo_id"]))["not_restored"] == []
    assert db.all("TABLE line") == [(1, 2, 10, 20)]


def test_a_virtual_column_is_left_out_of_the_preview(db):
    if db.server.major < 18:
        pytest.skip("virtual columns came with 18")
    db.create("CREATE TABLE line (price int, twice int GENERATED ALWAYS AS (price * 2) VIRTUAL)")
    db.execute("INSERT INTO line VALUES (2)")
    db.bot()
    assert round_trip(db, "DELETE FROM line")["statements"][0]["rows"][0]["before"] == {"price": 2}
    round_trip(db, "UPDATE line SET price = 3")


def test_names_that_clash_with_generated_sql_work_like_any_other(db):
    columns = """t int, old int, new int, v int, column1 int, n int, "a""b" text, "%s '" text"""
    db.create(
        f"""CREATE TABLE w0 ({columns}, PRIMARY KEY (t, "a""b")); CREATE TABLE "v ""'%" ({columns});
            INSERT INTO w0 VALUES (1, 2, 3, 4, 5, 6, 'x', 'y'); INSERT INTO "v ""'%" TABLE w0"""
    )
    db.bot()
    for table in ("w0", '''"v ""'%"'''):
        round_trip(db, f"""UPDATE {table} SET t = 0, old = 0, new = 0, column1 = 0, "a""b" = 'z'""")
        round_trip(db, f"DELETE FROM {table}")
