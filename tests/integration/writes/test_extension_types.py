"""Values of PostGIS, pgvector, citext, hstore and ltree are previewed, committed and undone exactly."""

import pytest

from tests.acceptance.programs import missing
from tests.harness import EVERYTHING, Database, ok
from tests.integration.writes.conftest import refused_undo, round_trip
from tests.previews import unnamed

# By type: its extension, and three values.
SAMPLES = {
    "geometry": ("postgis", "CIRCULARSTRING(0 0,1 1,2 0)", "SRID=4326;POINT(0.30000000000000004 1)", "POINTM(1 2 3)"),
    "geography": ("postgis", "POINT(1 2)", "LINESTRING(0 0,1 1e-20)", "POINT(1 2 3)"),
    "vector": ("vector", "[0.1,-0,1e-38]", "[1,2,3]", "[1,2,3.0000002]"),
    "citext": ("citext", "Ada", 'b "O"', "CY"),
    "hstore": ("hstore", 'a=>NULL, "b c"=>"\\""', "", "a=>1"),
    "ltree": ("ltree", "Top.a_1", "", "top"),
}
# CI runs two servers, and each of these must be on the one whose source of packages has it.
REQUIRED_ON = {"postgis": 15, "vector": 18}
SHAPES = [
    "POINTM(1 2 99)",
    "SRID=4326;POINT(0.30000000000000004 -0 1e-20 4)",
    "POINT EMPTY",
    "POINT ZM EMPTY",
    "POLYGON((0 0,4 0,4 4,0 0),(1 1,2 1,2 2,1 1))",
    "MULTIPOINT((1 2),EMPTY)",
    "MULTIPOLYGON(((0 0,1 0,1 1,0 0)))",
    "GEOMETRYCOLLECTIONM(POINTM(1 2 3),LINESTRINGM(0 0 1,1 1 2))",
    "CURVEPOLYGON(COMPOUNDCURVE(CIRCULARSTRING(0 0,1 1,2 0),(2 0,0 0)))",
    "MULTISURFACE(((0 0,1 0,1 1,0 0)),CURVEPOLYGON(CIRCULARSTRING(0 0,2 0,0 0)))",
    "TIN(((0 0 0,0 1 0,1 1 0,0 0 0)))",
    "POLYHEDRALSURFACE(((0 0 0,0 1 0,1 1 0,0 0 0)))",
]


@pytest.fixture(scope="module", params=["public", "off_the_path", "without_rights"])
def extended(request, server):
    """A database with every extension that the server has, in a schema of this name."""
    with Database(server).install() as db:
        db.schema = request.param
        db.execute("CREATE SCHEMA off_the_path; GRANT USAGE ON SCHEMA off_the_path TO alice")
        db.execute("CREATE SCHEMA without_rights")
        wanted = [extension for extension, *_ in SAMPLES.values()]
        for (name,) in db.all("SELECT name FROM pg_available_extensions WHERE name = ANY (%s)", wanted):
            db.execute(f"CREATE EXTENSION {name} SCHEMA {db.schema}")
        yield db


def require(db, extension):
    if not db.value("SELECT true FROM pg_extension WHERE extname = %s", extension):
        (missing if REQUIRED_ON.get(extension, db.server.major) == db.server.major else pytest.skip)(
            f"The extension {extension} is not installed: scripts/extensions adds it."
        )
    db.execute("DROP TABLE IF EXISTS keyed, keyless, narrow, shape CASCADE; DROP DOMAIN IF EXISTS wrapped")


@pytest.mark.parametrize("name", SAMPLES)
def test_values_come_back_wherever_they_stand(extended, name):
    db, (extension, one, two, three) = extended, SAMPLES[name]
    require(db, extension)
    db.create(
        f"""CREATE DOMAIN wrapped AS {db.schema}.{name} NOT NULL;
            CREATE TABLE keyed (k {db.schema}.{name} PRIMARY KEY, n int, d wrapped, a {db.schema}.{name}[]);
            INSERT INTO keyed VALUES ('{one}', 1, '{one}'), ('{two}', 2, '{two}');
            UPDATE keyed SET a = ARRAY[k, NULL, k];
            CREATE TABLE keyless AS TABLE keyed;
            CREATE TABLE narrow (LIKE keyed, PRIMARY KEY (d)); INSERT INTO narrow TABLE keyed"""
    )
    bot = db.bot({"keyed": EVERYTHING, "keyless": EVERYTHING, "narrow": f'{EVERYTHING}\nwhere = "n = 1"\nhide = ["a"]'})
    for table in ("keyed", "keyless", "narrow"):
        round_trip(db, f"DELETE FROM {table} WHERE n = 1")
        round_trip(db, f"INSERT INTO {table} (k, n, d) VALUES ('{three}', 1, '{three}')")
        change = round_trip(db, f"UPDATE {table} SET k = '{three}', d = '{three}' WHERE n = 1")
        (row,) = change["statements"][0]["rows"]
        assert all(row["before"][column] != row["after"][column] for column in "kd")
        assert len(bot.rows(f"SELECT * FROM {table}")) == (1 if table == "narrow" else 2)
    round_trip(db, "UPDATE keyed SET n = n + 1, a = a[2:]; UPDATE keyless SET n = n + 1, a = a[2:]")
    change = bot.write(f"UPDATE keyed SET d = '{three}' WHERE n = 1")
    db.execute(f"UPDATE keyed SET d = '{two}' WHERE n = 1")
    assert refused_undo(db, change)["conflicts"][0]["key"] == change["statements"][0]["rows"][0]["key"]


def test_a_shape_is_shown_whole(extended):
    db = extended
    require(db, "postgis")
    db.create(f"CREATE TABLE shape (id int PRIMARY KEY, g {db.schema}.geometry, many {db.schema}.geometry[])")
    bot = db.bot({"shape": EVERYTHING})
    values = ", ".join(f"({number}, '{shape}')" for number, shape in enumerate(SHAPES))
    change = ok(bot.propose(f"INSERT INTO shape (id, g) VALUES {values}"))
    rows = ok(db.preview_rows(change["pending_id"], change["preview_id"]))["rows"]
    assert [row["after"]["g"] for row in rows] == SHAPES
    ok(bot.confirm_write(change["pending_id"], True))
    change = round_trip(db, "UPDATE shape SET g = 'POINTM(1 2 3)', many = ARRAY[g, NULL] WHERE id = 0")
    assert unnamed(change["statements"][0]["rows"]) == [
        {
            "key": {"id": 0},
            "before": {"g": "POINTM(1 2 99)", "many": None},
            "after": {"g": "POINTM(1 2 3)", "many": '{"POINTM(1 2 99)":NULL}'},
        }
    ]
    assert bot.rows("SELECT id, g FROM shape WHERE id = 8") == [[8, db.value("SELECT g FROM shape WHERE id = 8")]]


def test_an_edit_of_case_alone_is_a_change_and_a_conflict(extended):
    db = extended
    require(db, "citext")
    db.create(f"CREATE TABLE keyed (k {db.schema}.citext PRIMARY KEY); INSERT INTO keyed VALUES ('ada')")
    bot = db.bot({"keyed": EVERYTHING})
    round_trip(db, "UPDATE keyed SET k = 'Ada'")
    change = bot.write("UPDATE keyed SET k = 'Ada'")
    db.execute("UPDATE keyed SET k = 'ADA'")
    refused_undo(db, change)


def test_an_upsert_by_such_a_key_keeps_to_the_row_filter(extended):
    db = extended
    require(db, "ltree")
    db.create(
        f"CREATE TABLE branch (k {db.schema}.ltree PRIMARY KEY, n int); INSERT INTO branch VALUES ('a', 1), ('b', -1)"
    )
    bot = db.bot({"branch": f'{EVERYTHING}\nwhere = "n > 0"'})
    upsert = "INSERT INTO branch VALUES ('{}', 5) ON CONFLICT (k) DO UPDATE SET n = 5"
    bot.write(upsert.format("a"))
    # Some versions refuse this themselves. On the others the row is skipped.
    outside = bot.propose(upsert.format("b"))
    assert outside.get("row_count") == 0 or outside["error"]["code"] == "out_of_scope"
    assert db.all("SELECT n FROM branch ORDER BY 1") == [(-1,), (5,)]
