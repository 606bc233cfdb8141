"""A table of common types has its rows captured as text alone. Its previews must be those that JSON would give."""

import pytest

from tests.harness import ok
from tests.integration.writes.conftest import round_trip, trigger
from tests.integration.writes.values import COMMON, TYPES, VALUES

MORE = {
    "boolean": ["true"],
    "numeric": ["-0.0", "1e400", "Infinity"],
    "float8": ["1e100", "1e300", "-1e-300", "-Infinity"],
    "timestamp": ["0044-03-15 12:00 BC", "infinity", "12026-01-01 00:00"],
    "timestamptz": ["0044-03-15 12:00+00 BC", "2026-01-01 00:00:00.5-08"],
    "jsonb": ["[1e400]", '"1e999 -0"', '{"a": [-0.0, "\\u00e9\\n"]}', "true"],
}
# Runs after the capture trigger, since triggers fire in the order of their names.
WATCH = """IF (SELECT bool_or(old_json IS NOT NULL) FROM countersign.captured_rows) THEN
               INSERT INTO public.seen VALUES (1);
           END IF;
           RETURN NULL;"""


def is_captured_as_json(db, table):
    db.create(f"CREATE TABLE seen (n int); {trigger('watch', f'AFTER DELETE ON {table}', WATCH)}")
    db.execute("ALTER FUNCTION watch SECURITY DEFINER")
    side_effects = ok(db.agent("bot").propose(f"DELETE FROM {table}"))["side_effects"]
    db.execute("DROP FUNCTION watch CASCADE; DROP TABLE seen")
    return bool(side_effects)


def deleted_rows(db, table):
    rows = round_trip(db, f"DELETE FROM {table}")["statements"][0]["rows"]
    return [{name: cell for name, cell in row["before"].items() if name != "tags"} for row in rows]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_cells_made_from_text_are_those_made_from_json(db, zone):
    columns = ", ".join(f"c{number} {name}" for number, name in enumerate(COMMON))
    db.create(f"CREATE TABLE common (id int PRIMARY KEY, {columns}); CREATE TABLE tagged (LIKE common INCLUDING ALL)")
    choices = [VALUES[name] + MORE.get(name, []) for name in COMMON]
    for row in range(max(map(len, choices)) + 1):
        values = [each[row] if row < len(each) else None for each in choices]
        db.execute(f"INSERT INTO common VALUES (%s{', %s' * len(values)})", row, *values)
    db.execute("INSERT INTO tagged TABLE common; ALTER TABLE tagged ADD tags text[]")
    db.bot(agent=f'settings = {{ timezone = "{zone}" }}')
    # Compared as text, in which 1.5 is not 1.50 and true is not 1.
    assert repr(deleted_rows(db, "common")) == repr(deleted_rows(db, "tagged"))
    assert (is_captured_as_json(db, "common"), is_captured_as_json(db, "tagged")) == (zone != "UTC", True)


@pytest.mark.parametrize("column", ["public.text", "code", "mood", "json", "int[]", "interval"])
def test_any_other_type_is_captured_as_json_too(db, column):
    db.create(f"{TYPES} CREATE DOMAIN public.text AS int; CREATE TABLE t (v {column}); INSERT INTO t DEFAULT VALUES")
    db.bot(agent='settings = { timezone = "UTC" }')
    assert is_captured_as_json(db, "t")


def test_a_column_that_is_added_between_two_changes_is_seen(db):
    db.create("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.bot(agent='settings = { timezone = "UTC" }')
    assert deleted_rows(db, "t") == [{"id": 1}]
    db.execute("ALTER TABLE t ADD sizes int[] DEFAULT '{1,2}'")
    db.bot(agent='settings = { timezone = "UTC" }')
    assert deleted_rows(db, "t") == [{"id": 1, "sizes": [1, 2]}]
