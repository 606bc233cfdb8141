"""Whichever code fails, and in whatever language, its error shows nothing that the scope withholds."""

import pytest

from tests.harness import EVERYTHING, Database, ok, refused
from tests.hosts import in_database_only
from tests.integration.writes.conftest import trigger
from tests.languages import server_speaking, unpin

SECRET = "s3cret"
SHOUT = "RAISE 'no: %', OLD;"
SCHEMA = f"""
CREATE TABLE team (id int PRIMARY KEY, name text);
CREATE TABLE member (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE ON UPDATE CASCADE, pay text);
CREATE TABLE vault (id int PRIMARY KEY, code text);
INSERT INTO team VALUES (1, 'Red'); INSERT INTO member VALUES (10, 1, '{SECRET}');
INSERT INTO vault VALUES (1, '{SECRET}');
CREATE FUNCTION vet(word text, fine boolean) RETURNS boolean LANGUAGE plpgsql
AS $$ BEGIN IF NOT fine THEN RAISE 'bad: %', word; END IF; RETURN true; END $$;
"""
TABLES = {"team": EVERYTHING, "member": f'{EVERYTHING}\nhide = ["pay"]'}
DELETE, RENAME, RENUMBER = "DELETE FROM team", "UPDATE team SET name = 'Blue'", "UPDATE team SET id = 2"
TOUCH_VAULT = trigger("touch", "AFTER UPDATE ON team", "UPDATE vault SET id = 2; RETURN NULL;")
PEEK = "CREATE FUNCTION peek() RETURNS text LANGUAGE sql AS 'SELECT code FROM vault';"
CHILD = f"CREATE TABLE club (code text) INHERITS (team); INSERT INTO club VALUES (5, 'Chess', '{SECRET}');"
DEFERRED = "INITIALLY DEFERRED"

LEAKS = {
    "a cascade's trigger": (trigger("shout", "BEFORE DELETE ON member", SHOUT), DELETE),
    "a cascade's AFTER trigger": (trigger("shout", "AFTER DELETE ON member", SHOUT), DELETE),
    "a cascade's deferred trigger": (trigger("shout", f"AFTER DELETE ON member {DEFERRED}", SHOUT), DELETE),
    "a cascade's check": ("ALTER TABLE member ADD CHECK (vet(pay, team = 1))", RENUMBER),
    "a cascade's cast": ("ALTER TABLE member ADD CHECK (CASE team WHEN 2 THEN pay::int > 0 END)", RENUMBER),
    "a child's trigger": (CHILD + trigger("shout", "BEFORE UPDATE ON club", SHOUT), RENAME),
    "a child's cast": (CHILD + "ALTER TABLE club ADD CHECK (CASE name WHEN 'Blue' THEN code::int > 0 END)", RENAME),
    "a trigger's table": (TOUCH_VAULT + trigger("shout", "BEFORE UPDATE ON vault", SHOUT), RENAME),
    "a trigger's table, deferred": (TOUCH_VAULT + trigger("shout", f"AFTER UPDATE ON vault {DEFERRED}", SHOUT), RENAME),
    "a trigger that reads": (trigger("shout", "BEFORE UPDATE ON team", "RAISE '%', (SELECT code FROM vault);"), RENAME),
    "a trigger's helper": (PEEK + trigger("shout", "BEFORE UPDATE ON team", "RAISE '%', peek();"), RENAME),
    "dynamic SQL": (
        trigger("shout", "BEFORE UPDATE ON team", "EXECUTE 'SELECT code FROM va' || 'ult' INTO OLD.name;" + SHOUT),
        RENAME,
    ),
    "a name that needs quotes": (trigger('"Shout it"', "BEFORE DELETE ON member", SHOUT), DELETE),
    "a function in SQL": (
        "CREATE FUNCTION num() RETURNS int LANGUAGE sql AS 'SELECT code::int FROM vault';"
        "ALTER TABLE team ADD CHECK (name = 'Red' OR num() > 0)",
        RENAME,
    ),
    "a domain's check": (
        PEEK + "CREATE DOMAIN label AS text CHECK (vet(peek(), VALUE = 'Red')); ALTER TABLE team ALTER name TYPE label",
        RENAME,
    ),
    "a value that the statement guesses": (
        "ALTER TABLE member ADD CHECK (CASE id WHEN 11 THEN pay::int > 0 END)",
        f"UPDATE member SET id = 11 WHERE 'guess1 {SECRET} guess2' <> ''",
    ),
    "a value taken for a name": (
        "ALTER TABLE member ADD CHECK (CASE id WHEN 11 THEN pay::regclass IS NULL END)",
        "UPDATE member SET id = 11",
    ),
}


@pytest.fixture(scope="module")
def german_server():
    with server_speaking("de_DE") as server:
        yield server


@pytest.fixture(scope="module")
def german(german_server):
    with unpin(Database(german_server).install()) as database:
        yield database


@pytest.fixture(params=["shared_database", "german"])
def firm(request):
    database = request.getfixturevalue(request.param)
    database.create(SCHEMA)
    yield database
    database.reset()


def withheld(reply):
    assert reply["ok"] is False and reply["error"]["code"] in ("database_error", "invalid_sql", "invalid_argument")
    assert SECRET not in str(reply)
    return reply["error"]["message"]


@pytest.mark.parametrize("case", LEAKS)
def test_an_error_is_withheld_whichever_table_the_statement_named(firm, case):
    setup, sql = LEAKS[case]
    firm.create(setup)
    assert "failed with" in withheld(firm.bot(TABLES).propose(sql))


def test_a_raise_is_shown_where_nothing_withheld_was_in_reach(firm):
    firm.create(
        trigger("shout", "BEFORE DELETE ON member", SHOUT)
        + trigger('"Guard"', "BEFORE UPDATE ON team", "PERFORM vet(NEW.name, false);")
    )
    for sql in (RENAME, "UPDATE team\nSET name = 'Blue' WHERE '\nPL/pgSQL function other() line 1' <> ''"):
        assert refused(firm.bot(TABLES).propose(sql), "database_error")["message"] == "Guard refused: bad: Blue"
    assert withheld(firm.bot(TABLES).propose(DELETE)).startswith("shout failed with raise exception (SQLSTATE P0001)")
    assert f"shout refused: no: (10,1,{SECRET})" in str(firm.bot().propose(DELETE))


def test_the_errors_of_an_undo_and_an_import_are_withheld(firm):
    bot = firm.bot(TABLES)
    change = bot.write(RENUMBER)
    firm.create(TOUCH_VAULT + trigger("shout", "BEFORE UPDATE ON vault", SHOUT))
    withheld(bot.undo_write(change["undo_id"]))
    reply = bot.import_records("team", "id,name\n2,Blue")
    assert "withheld" in str(reply) and SECRET not in str(reply)
    firm.execute("DROP FUNCTION touch CASCADE;" + trigger("moan", "AFTER UPDATE ON member", SHOUT))
    withheld(bot.undo_write(change["undo_id"]))
    assert SECRET not in str(ok(bot.propose("INSERT INTO team VALUES (3)")))


def test_only_an_actions_own_raise_is_shown(firm):
    firm.create(
        PEEK
        + """CREATE DOMAIN label AS text CHECK (vet(peek(), VALUE = 'Red'));
             CREATE FUNCTION deny(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'Not %.', n; END $$;
             CREATE FUNCTION move(n int, l label DEFAULT 'Red') RETURNS void LANGUAGE plpgsql
             AS $$ BEGIN IF n = 0 THEN PERFORM deny(n); END IF; UPDATE vault SET id = n; END $$;
             CREATE FUNCTION shift(n int) RETURNS void LANGUAGE sql AS 'UPDATE vault SET id = n';
             CREATE FUNCTION hidden_vet(word text, fine boolean) RETURNS boolean LANGUAGE plpgsql
             AS $$ BEGIN RETURN fine OR vet(word, fine); END $$;
             ALTER TABLE vault ADD CHECK (hidden_vet(code, id <> 2));"""
        + trigger("shout", f"AFTER UPDATE ON vault {DEFERRED}", SHOUT)
    )
    bot = firm.bot(TABLES, agent='actions = ["move", "shift"]')
    assert withheld(bot.start_process("move", '{"n": 0}')) == "public.move refused: Not 0."
    for name in ("move", "shift"):
        for number in (2, 3):
            assert "withheld" in withheld(bot.start_process(name, f'{{"n": {number}}}'))
    assert "withheld" in withheld(bot.start_process("move", '{"n": 1, "l": "Blue"}'))


def test_reads_are_cleaned_alike(firm):
    bot = firm.bot({"member": 'hide = ["pay"]', "vault": 'where = "code::int > 0"', "team": ""})
    assert withheld(bot.run_sql("TABLE vault")) == (
        "The statement failed with invalid text representation (SQLSTATE 22P02)."
    )
    refused(bot.run_sql("SELECT pay FROM member"), "out_of_scope")
    assert "pay" not in str(refused(bot.run_sql("SELECT pax FROM member"), "invalid_sql"))
    assert "Red" in withheld(bot.run_sql("SELECT name::int FROM team"))
    for sql in ("SELECT name::json FROM team", "SELECT xpath('//[', '<a/>')"):
        assert "withheld" not in withheld(bot.run_sql(sql))


@in_database_only("only a superuser can set lc_messages")
def test_agents_get_english_unless_the_workers_language_is_unpinned(german, german_server):
    assert "existiert nicht" in german.bot({}).run_sql("SELECT nothing")["error"]["message"]
    with Database(german_server).install() as pinned:
        assert "does not exist" in pinned.bot({}).run_sql("SELECT nothing")["error"]["message"]
