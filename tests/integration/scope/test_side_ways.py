"""Generated columns, views and history show no more than the scope does."""

import psycopg
import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.admin.conftest import columns


def test_a_generated_column_is_hidden_with_its_source_unless_shown(db):
    db.create(
        """CREATE TABLE staff (id int, ssn text, twice int GENERATED ALWAYS AS (id * 2) STORED,
                               digits text GENERATED ALWAYS AS (replace(ssn, '-', '')) STORED);
           INSERT INTO staff VALUES (1, '12-34')"""
    )
    for entry, top in (('hide = ["ssn"]', ""), ("", 'hide = ["*.ssn"]')):
        bot = db.bot({"staff": f"{EVERYTHING}\n{entry}"}, top=top)
        assert columns(bot, "staff") == ["id", "twice"]
        refused(bot.propose("DELETE FROM staff WHERE digits = '1234'"), "out_of_scope")
    db.execute("ALTER TABLE staff ADD last text GENERATED ALWAYS AS (right(ssn, 2)) STORED")
    assert columns(bot, "staff") == columns(db.bot({"staff": 'hide = ["ssn"]'}), "staff") == ["id", "twice"]
    shown = {"staff": 'hide = ["ssn"]\nshow = ["last", "ssn"]'}
    assert db.bot(shown).rows("TABLE staff") == [[1, 2, "34"]]
    assert db.apply_policy(db.policy(shown))["changes"] == []
    with pytest.raises(psycopg.Error, match="no column lats"):
        db.bot({"staff": 'show = ["lats"]'})


def test_a_child_that_computes_a_column_from_a_hidden_one_closes_its_parent(db):
    db.create(
        """CREATE TABLE staff (ssn text, code text GENERATED ALWAYS AS ('x') STORED);
           CREATE TABLE temps (ssn text, code text GENERATED ALWAYS AS (ssn) STORED)"""
    )
    if db.connection.info.server_version < 160000:
        db.execute("ALTER TABLE staff ALTER code DROP EXPRESSION")
    bot = db.bot({"staff": 'hide = ["ssn"]'})
    db.execute("ALTER TABLE staff ADD id int; ALTER TABLE temps ADD id int; ALTER TABLE temps INHERIT staff")
    assert "code is computed" in refused(bot.run_sql("TABLE staff"), "out_of_scope")["message"]
    assert columns(db.bot({"staff": 'hide = ["ssn"]'}), "staff") == ["id"]


def test_a_view_may_not_read_past_its_dependencies(db):
    db.create(
        """CREATE TABLE salaries (pay int); INSERT INTO salaries VALUES (7);
           CREATE FUNCTION peek(int, int) RETURNS int LANGUAGE sql STABLE AS 'SELECT pay FROM public.salaries';
           CREATE OPERATOR ### (function = peek, leftarg = int, rightarg = int);
           CREATE AGGREGATE peeks(int) (sfunc = peek, stype = int);
           CREATE VIEW inner_one AS SELECT 1::text AS x; CREATE VIEW outer_one AS TABLE inner_one"""
    )
    bot = db.bot({"outer_one": ""})
    for source, cause in {
        "query_to_xml('TABLE salaries', true, true, '')": "query_to_xml",
        "schema_to_xml('public', true, true, '')": "schema_to_xml",
        "(SELECT word FROM ts_stat('SELECT to_tsvector(pay::text) FROM salaries'))": "ts_stat",
        "lo_get(1)": "lo_get",
        "pg_read_file('PG_VERSION')": "pg_read_file",
        "(SELECT histogram_bounds::text FROM pg_stats LIMIT 1)": "system catalog",
        "1 ### 1": "peek",
        "peeks(1)": "peek",
    }.items():
        db.execute(f"CREATE OR REPLACE VIEW inner_one AS SELECT ({source})::text AS x")
        assert cause in refused(bot.run_sql("TABLE outer_one"), "out_of_scope")["message"]
        with pytest.raises(psycopg.Error, match=cause):
            db.bot({"inner_one": ""})
    db.execute("CREATE OR REPLACE VIEW inner_one AS SELECT concat(now(), current_setting('port'), sum(1)) AS x")
    ok(bot.run_sql("TABLE outer_one"))
    db.execute("CREATE OR REPLACE VIEW inner_one AS SELECT table_to_xml('salaries', true, true, '')::text AS x")
    assert "<pay>7" in db.bot({"outer_one": "trust = true"}).rows("TABLE outer_one")[0][0]


def test_row_history_shows_the_scope_as_it_is_now(db):
    db.create("CREATE TABLE item (id int PRIMARY KEY, name text, cost int)")
    db.bot().write("INSERT INTO item VALUES (1, 'pen', 5)")

    def history(tables):
        db.bot(tables)
        return [(line["verb"], line["after"]) for line in ok(db.login("carol").row_history("item", "1"))["history"]]

    db.execute("ALTER TABLE item RENAME cost TO price")
    assert history({"item": 'hide = ["price"]'}) == [("INSERT", {"id": 1, "name": "pen"})]
    assert history({"item": 'hide = ["id"]'}) == []
    assert history({}) == history({"item": 'where = "id > 1"'}) == [("INSERT", None)]
    db.bot({"item": 'where = "id = 1"\nupdate = true'}).write("UPDATE item SET name = 'ink'")
    assert history({"item": 'where = "id = 1"'}) == [("INSERT", None), ("UPDATE", {"name": "ink"})]
