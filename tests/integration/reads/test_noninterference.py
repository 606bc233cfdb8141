"""Two databases that differ only in hidden columns and filtered-out rows must give an agent the same replies."""

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.harness import EVERYTHING

SCHEMA = """
CREATE TABLE masked (id int PRIMARY KEY, n int, label text, secret text, CHECK (n < 1000));
CREATE TABLE fenced (id int PRIMARY KEY, n int, label text, secret text, mine boolean DEFAULT true);
CREATE INDEX ON fenced (n);
INSERT INTO masked SELECT i, i % 3, i::text, {secret} FROM generate_series(1, 4) AS i;
INSERT INTO fenced SELECT i, i % 3 + 1, i::text, {secret} FROM generate_series(1, 4) AS i;
INSERT INTO fenced SELECT i, {n}, {label}, {secret}, false FROM generate_series(5, {last}) AS i;
"""
WORLDS = [
    {"secret": "i::text", "n": "1", "label": "'1'", "last": 6},
    {"secret": "nullif('word ' || i, 'word 2')", "n": "0", "label": "'not a number ' || i", "last": 9},
]
SCOPE = {
    "masked": f'hide = ["secret"]\n{EVERYTHING}',
    "fenced": f'hide = ["secret", "mine"]\nwhere = "mine"\n{EVERYTHING}',
}

tables = st.sampled_from(["masked", "fenced", "public.fenced", "ONLY masked"])
leaves = st.sampled_from(
    [
        "t.id",
        "t.n",
        "t.label::int",
        "t.label::int",
        "0",
        "1",
        "6",
        "2000",
        "t.secret::int",
        "length(t::text)",
        "length(to_jsonb(t)::text)",
        "(t).n",
        "t.xmin::text::int * 0",
        "pg_column_size(t.*)",
    ]
)


def _combine(inner):
    return st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-/%"), inner),
        st.builds("(CASE WHEN {} > {} THEN {} ELSE 1 END)".format, inner, inner, inner),
        st.builds(
            "(SELECT {}({})::int FROM {} t WHERE {} <> 0)".format,
            st.sampled_from(["count", "max", "sum"]),
            inner,
            tables,
            inner,
        ),
    )


numbers = st.recursive(leaves, _combine, max_leaves=4)
conditions = st.builds("{} {} {}".format, numbers, st.sampled_from(["=", "<", ">=", "IS DISTINCT FROM"]), numbers)
reads = st.one_of(
    st.builds("SELECT *, {} FROM {} t WHERE {} ORDER BY t.id".format, numbers, tables, conditions),
    st.builds(
        "SELECT count(*), sum({}) FROM {} t {} JOIN {} u ON u.n = {}".format,
        numbers,
        tables,
        st.sampled_from(["", "LEFT", "RIGHT"]),
        tables,
        numbers,
    ),
    st.builds("SELECT t.id, t.label, max({}) FROM {} t GROUP BY t.id ORDER BY 1".format, numbers, tables),
    st.builds("SELECT {} FROM {} t EXCEPT SELECT {} FROM {} t ORDER BY 1".format, numbers, tables, numbers, tables),
)
writes = st.one_of(
    st.builds("UPDATE {} t SET n = {} WHERE {} RETURNING *".format, tables, numbers, conditions),
    st.builds("DELETE FROM {} t WHERE {}".format, tables, conditions),
    st.builds("INSERT INTO masked (id, n) SELECT t.id + 50, {} FROM {} t".format, numbers, tables),
    st.builds(
        "INSERT INTO fenced AS t VALUES (1, 1), (5, 1) ON CONFLICT (id) DO UPDATE SET n = {} WHERE {}".format,
        numbers,
        conditions,
    ),
)


def test_replies_do_not_depend_on_what_is_hidden_or_filtered_out(db, new_db):
    bots = []
    for database, world in zip((db, new_db().install()), WORLDS, strict=True):
        database.create(SCHEMA.format(**world))
        bots.append(database.bot(SCOPE))
    outcomes = set()

    @seed(1)
    @settings(max_examples=250, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.one_of(reads.map(lambda sql: ("run_sql", sql)), writes.map(lambda sql: ("propose", sql))))
    def same(call):
        first, second = (
            {key: value for key, value in getattr(bot, call[0])(call[1]).items() if not key.endswith(("_id", "_at"))}
            for bot in bots
        )
        assert first == second
        outcomes.add((call[0], first.get("error", {}).get("code")))

    same()
    assert outcomes >= {
        (tool, code) for tool in ("run_sql", "propose") for code in (None, "database_error", "out_of_scope")
    }
