import pytest

from tests.harness import EVERYTHING, ok


@pytest.mark.parametrize("entry", ["", 'hide = ["secret"]', 'where = "id < 3"'])
def test_several_columns_are_set_from_one_subquery_of_the_same_table(db, entry):
    db.create(
        """CREATE TABLE t (id int PRIMARY KEY, a int, b timestamptz, secret text);
           INSERT INTO t (id, a) VALUES (1, 10), (2, 20)"""
    )
    bot = db.bot({"t": f"{EVERYTHING}\n{entry}"})
    bot.write("UPDATE t SET (a, b) = (SELECT max(a) + 1, now() FROM t) WHERE id = 1")
    bot.write("UPDATE t SET (a, b) = ((SELECT max(a) + 1 FROM t), now()) WHERE id = 2")
    bot.write("INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET (b, a) = (SELECT now(), sum(a) FROM t)")
    assert db.all("SELECT a, b IS NOT NULL FROM t ORDER BY id") == [(43, True), (22, True)]


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_table_named_as_a_rules_row_takes_a_filter(db, name):
    db.create(f"CREATE TABLE {name} (id int PRIMARY KEY, n int); INSERT INTO {name} VALUES (1, 0), (2, 0)")
    tables = {name: f'{EVERYTHING}\nwhere = "{name}.id = 1 AND EXISTS (SELECT WHERE {name}.n >= 0)"'}
    bot = db.bot(tables)
    change = bot.write(f"UPDATE {name} SET n = {name}.n + 1")
    assert bot.rows(f"TABLE {name}") == [[1, 1]]
    ok(bot.undo_write(change["undo_id"]))
    assert db.apply_policy(db.policy(tables))["changes"] == []
