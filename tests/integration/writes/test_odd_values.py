"""Values that JSON or UTF-8 can't carry, or that JSON makes look alike."""

from decimal import Decimal

import pytest

from tests.harness import ok, refused
from tests.integration.writes.conftest import refused_undo, round_trip, trigger

HUGE = "1" + "0" * 5000
# A type, and two of its values that are the same as JSON.
ALIKE = [
    ("jsonb", "null", None),
    ("json", None, "null"),
    ("json", '{"a":1}', '{"a": 1}'),
    ("json", '{"a":1,"b":2}', '{"b":2,"a":1}'),
    ("json", '{"a":0,"a":1}', '{"a":1}'),
    ("json", '"\\u0061"', '"a"'),
    ("json", "100", "1e2"),
    ("jsonb[]", "{NULL}", '{"null"}'),
    ("numeric", "1.5", "1.50"),
]


def test_values_that_differ_never_look_the_same(db):
    pairs = [*ALIKE, ("float8", "0", "-0"), ("float8[]", "{0}", "{-0}"), ("int[]", "{1}", "[0:0]={1}")]
    db.create(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {pair[0]}' for n, pair in enumerate(pairs))})")
    db.execute(f"INSERT INTO t VALUES (1{', %s' * len(pairs)})", *(old for _, old, _ in pairs))
    db.bot()
    values = ["NULL" if new is None else f"'{new}'" for *_, new in pairs]
    change = round_trip(db, f"UPDATE t SET {', '.join(f'c{n} = {value}' for n, value in enumerate(values))}")
    (row,) = change["statements"][0]["rows"]
    names = [f"c{number}" for number in range(len(pairs))]
    assert [row["before"][name] for name in names] == [*(old for _, old, _ in ALIKE), 0, [0], [1]]
    assert [row["after"][name] for name in names] == [new for *_, new in pairs]
    (line,) = ok(db.row_history("t", '{"id": 1}'))["history"]
    assert (line["before"], line["after"]) == (row["before"], row["after"])


def test_ordinary_values_keep_their_json_form(db):
    db.create("CREATE TABLE t (j json, f float8, day date, words text)")
    db.bot()
    change = round_trip(db, r"""INSERT INTO t VALUES ('["\ud83d\ude00", "1e999 -0"]', -0.5, '2027-01-02', '\ud800')""")
    shown = {"j": ["😀", "1e999 -0"], "f": Decimal("-0.5"), "day": "2027-01-02", "words": r"\ud800"}
    assert change["statements"][0]["rows"][0]["after"] == shown


@pytest.mark.parametrize("value", [r'"\ud800"', r'{"\udc00": ["\u0000"]}', "[1e9999999]"])
def test_json_that_jsonb_cannot_hold_is_given_as_its_text(db, value):
    db.create(f"CREATE TABLE t (id int PRIMARY KEY, n int, j json); INSERT INTO t VALUES (1, 1, '{value}')")
    db.create("CREATE TABLE keyless AS TABLE t")
    bot = db.bot()
    assert bot.rows("SELECT *, NULL::json FROM t") == [[1, 1, value, None]]
    for table in ("t", "keyless"):
        round_trip(db, f"UPDATE {table} SET n = 2")
        round_trip(db, f"INSERT INTO {table} SELECT 2, n, j FROM {table}")
        change = round_trip(db, f"DELETE FROM {table}")
        assert change["statements"][0]["rows"][0]["before"] == {"id": 1, "n": 1, "j": value}
    assert refused(bot.run_sql("SELECT j, j::text::int FROM t"), "database_error")["sqlstate"] == "22P02"


@pytest.mark.parametrize(("encoding", "byte"), [("SQL_ASCII", "e9"), ("WIN1252", "81")])
def test_bytes_that_are_no_unicode_are_refused_by_name(new_db, encoding, byte):
    db = new_db(f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0").install()
    spoil = f"UPDATE word SET w = convert_from('\\x61{byte}', '{encoding}') WHERE id = "
    db.create(
        rf"""CREATE TABLE word (id int PRIMARY KEY, n int, w text, j json);
             INSERT INTO word VALUES (1, 1, 'a', NULL), (2, 2, 'b', '"\u4e2d"'); {spoil} 1"""
    )
    bot = db.bot()
    assert "not valid UTF-8" in refused(bot.run_sql("SELECT * FROM word"), "database_error")["message"]
    assert bot.rows("SELECT j FROM word WHERE id = 2") == [[r'"\u4e2d"']]
    for sql in ("UPDATE word SET n = 3", "DELETE FROM word WHERE id = 1"):
        assert "public.word holds bytes" in refused(bot.propose(sql), "database_error")["message"]
    ok(bot.undo_write(bot.write("DELETE FROM word WHERE id = 2")["undo_id"]))
    change = bot.write("UPDATE word SET n = 3 WHERE id = 2")
    db.execute(f"{spoil} 2")
    assert "public.word holds bytes" in refused(bot.undo_write(change["undo_id"]), "database_error")["message"]


def test_a_key_keeps_every_digit(db):
    db.create("CREATE TABLE t (id numeric PRIMARY KEY, n int)")
    bot = db.bot()
    assert bot.write("INSERT INTO t VALUES (1e5000, 1)")["new_keys"][0]["key"] == {"id": HUGE}
    assert bot.rows("SELECT id FROM t") == [[Decimal(HUGE)]]
    change = bot.write("INSERT INTO t VALUES (0.12345678901234567890123, 1)")
    db.execute("UPDATE t SET n = 2")
    assert refused_undo(db, change)["conflicts"][0]["key"] == {"id": Decimal("0.12345678901234567890123")}


def test_a_key_may_be_a_domain_over_an_enum(db):
    db.create(
        """CREATE TYPE size AS ENUM ('s', 'm'); CREATE DOMAIN fit AS size;
           CREATE TABLE t (id fit PRIMARY KEY, n int); INSERT INTO t VALUES ('s', 1)"""
    )
    db.bot()
    round_trip(db, "UPDATE t SET n = 2, id = 'm'")


SPOIL = "UPDATE countersign.{} WHERE undo_id = '{{}}'"
TROUBLES = {
    "none": None,
    "a key that an earlier version stored as a number": SPOIL.format("""snapshots SET new_key = '{{"id": 1e5000}}'"""),
    "unreadable record": SPOIL.format("commits SET undo_plan = '[]'"),
    "unreadable snapshot": SPOIL.format("snapshots SET new_values = '[]'"),
    "lost connection": trigger(
        "quit", "BEFORE DELETE ON t", "PERFORM pg_terminate_backend(pg_backend_pid()) WHERE OLD.id > 9; RETURN OLD;"
    )
    + "ALTER FUNCTION quit SECURITY DEFINER",
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_one_bad_change_never_stops_the_others(db, trouble):
    db.create("CREATE TABLE t (id numeric PRIMARY KEY)")
    bot = db.bot()
    first, odd, last = (bot.write(f"INSERT INTO t VALUES ({key})")["undo_id"] for key in ("1", "1e5000", "2"))
    if TROUBLES[trouble]:
        db.execute(TROUBLES[trouble].format(odd))
    stuck = [odd] if trouble.startswith(("unreadable", "lost")) else []
    trial = ok(db.undo_since("bot", "2020-01-01", True))
    assert [line["undo_id"] for line in trial["conflicts"]] == stuck
    assert [line["undo_id"] for line in trial["not_tried"]] == ([first] if trouble == "lost connection" else [])
    assert db.value("SELECT count(*) FROM t") == 3
    done = db.agentctl("undo", "--agent", "bot", "--since", "1 hour")
    assert f"{3 - len(stuck)} undone, {len(stuck)} in conflict." in done.stdout, done.stderr
    assert first in done.stdout and last in done.stdout
    assert db.value("SELECT count(*) FROM t") == len(stuck)
