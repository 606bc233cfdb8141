"""On a restricted table, a query gives what it gives the person directly."""

import pytest

from tests.harness import EVERYTHING, refused

SCHEMA = """
CREATE TABLE emp (id int PRIMARY KEY, name text, doc json, secret text);
INSERT INTO emp VALUES (1, 'Ann', '{"a": 1}', 's'), (2, 'Bo', '{"a": 2}', 's');
CREATE TABLE par (id int PRIMARY KEY, v int, secret text);
CREATE TABLE kid () INHERITS (par);
INSERT INTO par VALUES (1, 10); INSERT INTO kid VALUES (1, 20);
CREATE TABLE plain (id int); INSERT INTO plain VALUES (2), (2);
"""


@pytest.fixture(params=["", 'where = "id > 0"'])
def bot(request, db):
    db.create(SCHEMA)
    restricted = f'hide = ["secret"]\n{request.param}'
    return db.bot({"emp": restricted, "par": restricted, "plain": EVERYTHING})


def test_grouping_by_a_key(db, bot):
    for sql in (
        "SELECT id, name FROM emp GROUP BY id, ROLLUP (name) ORDER BY 1, 2",
        "SELECT id, sum(v) FROM par GROUP BY id",
        "SELECT id, max(doc->>'a'), json_agg(doc) FROM emp GROUP BY id ORDER BY 1",
        "SELECT e.id AS k, e.name FROM emp e GROUP BY k ORDER BY 1",
        "SELECT e.name, count(*) FROM emp e, plain p GROUP BY (p.id, e.id) ORDER BY 1",
        "SELECT max(name) OVER () FROM emp GROUP BY id",
    ):
        assert bot.rows(sql) == [list(row) for row in db.all(sql)], sql


def test_a_full_name_is_never_taken_for_an_alias(bot):
    sql = "SELECT id FROM public.emp WHERE EXISTS (SELECT FROM plain {0} WHERE {0}.id = public.emp.id + 1)"
    assert bot.rows(sql.format("p")) == [[1]]
    refused(bot.run_sql(sql.format("emp")), "statement_not_allowed")


def test_duplicates_can_be_told_apart_only_where_nothing_is_withheld(bot):
    assert bot.write("DELETE FROM plain WHERE ctid NOT IN (SELECT min(ctid) FROM plain)")["row_count"] == 1
    assert not bot.run_sql("SELECT ctid FROM emp")["ok"]
