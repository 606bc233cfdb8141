"""Tables that share rows are held to the strictest of their entries, whichever is named and whenever it joined."""

import psycopg
import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.admin.conftest import columns
from tests.integration.builds.support import build

GATED = f"{EVERYTHING}\ngate = true"
HIDES = 'hide = ["note"]'
SCHEMAS = {
    "partitions": """
        CREATE TABLE top (id int, note text) PARTITION BY RANGE (id);
        CREATE TABLE middle PARTITION OF top FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
        CREATE TABLE sibling PARTITION OF top FOR VALUES FROM (10) TO (20);
        CREATE TABLE leaf (note text, id int)""",
    "inheritance": """
        CREATE TABLE top (id int, note text); CREATE TABLE middle () INHERITS (top);
        CREATE TABLE sibling () INHERITS (top); CREATE TABLE leaf (note text, id int)""",
}
JOIN = {
    "partitions": "ALTER TABLE middle ATTACH PARTITION leaf DEFAULT",
    "inheritance": "ALTER TABLE leaf INHERIT middle",
}
LEAVE = {"partitions": "ALTER TABLE middle DETACH PARTITION leaf", "inheritance": "ALTER TABLE leaf NO INHERIT middle"}


@pytest.fixture(params=SCHEMAS)
def kind(request, db):
    """`leaf` has yet to join."""
    db.create(f"{SCHEMAS[request.param]}; INSERT INTO leaf VALUES ('secret', 1); INSERT INTO sibling VALUES (11, 'b')")
    return request.param


def closed_tables(db):
    (check,) = (check for check in db.doctor()["checks"] if check["name"] == "closed tables")
    return [finding["message"] for finding in check["findings"]]


def test_what_one_withholds_closes_the_other_from_the_moment_it_joins(db, kind):
    for wide, strict in (("top", "leaf"), ("leaf", "top")):
        for tables, agent in (
            ({wide: "", strict: HIDES}, ""),
            ({wide: "", strict: 'hide = ["*"]'}, ""),
            ({wide: "", strict: 'where = "id > 5"'}, ""),
            ({wide: 'where = "id > 0"', strict: 'where = "id > 5"\ntrust = true'}, ""),
            ({wide: ""}, f'exclude = ["{strict}"]'),
            ({wide: ""}, f'hide = ["{strict}.note"]'),
        ):
            bot = db.bot(tables, agent=agent)
            ok(bot.run_sql(f"TABLE {wide}"))
            db.execute(JOIN[kind])
            assert f"public.{strict}" in refused(bot.run_sql(f"TABLE {wide}"), "out_of_scope")["message"]
            db.execute(LEAVE[kind])
            ok(bot.run_sql(f"TABLE {wide}"))


def test_apply_refuses_the_parent_of_an_excluded_table_unless_it_is_trusted(db, kind):
    exclude = 'exclude = ["leaf"]'
    db.bot({"top": ""}, agent=exclude)
    db.execute(JOIN[kind])
    assert closed_tables(db) == [
        "public.top is closed to bot: public.top would show rows of public.leaf, which is excluded."
    ]
    for tables, agent in (({"top": ""}, exclude), ({"public.*": exclude}, "")):
        with pytest.raises(psycopg.Error, match=r"rows of public\.leaf, which is excluded"):
            db.bot(tables, agent=agent)
    assert db.bot({"sibling": ""}, agent=exclude).rows("TABLE sibling") == [[11, "b"]]
    assert len(db.bot({"top": "trust = true"}, agent=exclude).rows("TABLE top")) == 2
    assert closed_tables(db) == []


def test_a_part_of_what_a_pattern_leaves_out_can_be_listed(db, kind):
    assert db.bot({"public.*": 'exclude = ["top"]', "sibling": ""}).rows("TABLE sibling") == [[11, "b"]]


def test_a_column_hidden_in_a_child_is_hidden_in_the_listed_family(db, kind):
    db.execute(JOIN[kind])
    bot = db.bot({"top": "", "sibling": ""}, top='hide = ["leaf.note"]')
    assert columns(bot, "top") == columns(bot, "sibling") == ["id"]


def test_like_filters_agree(db, kind):
    db.execute(JOIN[kind])
    entry = 'where = "id > 5"'
    bot = db.bot({"top": entry, "leaf": entry})
    assert (bot.rows("SELECT id FROM top"), bot.rows("TABLE leaf")) == ([[11]], [])


def test_gates_holds_and_write_rights_hold_in_both_directions(db, kind):
    db.execute(JOIN[kind])
    for named, strict in (("top", "leaf"), ("leaf", "top")):
        update = f"UPDATE {named} SET note = 'x'"
        trusted = f"{EVERYTHING}\ntrust = true"
        bot = db.bot({named: trusted, strict: GATED})
        waiting = ok(bot.propose(update))
        refused(bot.confirm_write(waiting["pending_id"]), "approval_required")
        ok(db.login("carol").reject_write(waiting["pending_id"]))

        db.bot({named: EVERYTHING, strict: f"{EVERYTHING}\nhold_dry_run = true"})
        held = ok(bot.propose(update))
        assert not held.get("statements")
        ok(db.login("carol").reject_write(held["pending_id"]))

        assert "strictest" in db.apply_policy(db.policy({named: trusted, strict: ""}))["warnings"][0]
        for sql in (update, f"DELETE FROM {named}", f"INSERT INTO {named} (id) VALUES (2)"):
            refused(bot.propose(sql), "out_of_scope")

        db.bot({named: EVERYTHING, strict: 'update = ["note"]'})
        refused(bot.propose(f"UPDATE {named} SET id = id + 1"), "out_of_scope")
        assert ok(bot.propose(update))["row_count"]


def test_a_gate_comes_and_goes_with_its_table_and_spares_a_sibling(db, kind):
    bot = db.bot({"top": EVERYTHING, "sibling": EVERYTHING, "leaf": GATED})
    early = ok(bot.propose("DELETE FROM top WHERE id = 11"))
    db.execute(JOIN[kind])
    refused(bot.confirm_write(early["pending_id"]), "approval_required")
    bot.write("UPDATE sibling SET note = 'c'")
    db.execute(LEAVE[kind])
    bot.write("UPDATE top SET note = 'd'")


def test_a_filtered_table_regains_its_rights_when_the_strict_relative_leaves(db, kind):
    db.execute(JOIN[kind])
    bot = db.bot({"top": f'{EVERYTHING}\nwhere = "id > 0"', "leaf": 'where = "id > 0"'})
    refused(bot.propose("UPDATE top SET note = 'x'"), "out_of_scope")
    db.execute(LEAVE[kind])
    assert bot.write("UPDATE top SET note = 'x'")["row_count"] == 1


def test_a_second_parent_counts(db):
    db.create(
        """CREATE TABLE one (id int, note text); CREATE TABLE two (note text); CREATE TABLE kid () INHERITS (one);
           INSERT INTO kid VALUES (1, 'secret'); CREATE VIEW counted AS SELECT count(*) FROM one"""
    )
    bot = db.bot({"one": "", "two": HIDES, "counted": ""})
    db.execute("ALTER TABLE kid INHERIT two")
    for name in ("one", "counted"):
        assert "public.two" in refused(bot.run_sql(f"TABLE {name}"), "out_of_scope")["message"]


def test_no_cascade_reaches_a_closed_table(db):
    db.create(
        """CREATE TABLE team (id int PRIMARY KEY); CREATE TABLE base (id int, note text);
           CREATE TABLE member (id int REFERENCES team ON DELETE CASCADE, note text);
           INSERT INTO team VALUES (1); INSERT INTO member VALUES (1, 'secret')"""
    )
    bot = db.bot({"team": EVERYTHING, "member": EVERYTHING, "base": f"{EVERYTHING}\n{HIDES}"})
    db.execute("ALTER TABLE member INHERIT base")
    assert "secret" not in str(refused(bot.propose("DELETE FROM team"), "out_of_scope"))


def test_a_built_column_leaves_a_table_with_a_listed_partition_open(db):
    db.create(
        """CREATE TABLE event (id int) PARTITION BY RANGE (id); CREATE TABLE event_all PARTITION OF event DEFAULT;
           INSERT INTO event VALUES (1); ALTER TABLE event OWNER TO alice; ALTER TABLE event_all OWNER TO alice"""
    )
    bot = db.bot({"event": f"{EVERYTHING}\nadd_columns = true", "event_all": EVERYTHING}, agent='build_schema = "work"')
    build(bot, "ALTER TABLE event ADD mark int")
    bot.write("UPDATE event SET mark = 7")
    assert bot.rows("TABLE event") == bot.rows("TABLE event_all") == [[1, 7]]
