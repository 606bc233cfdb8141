"""What commits is what was previewed."""

import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.writes.conftest import counts, round_trip, trigger

SHAPES = {
    "INSERT INTO item VALUES (8, 'a'), (9, 'b') RETURNING id": 2,
    "INSERT INTO item SELECT id + 10, name FROM item": 5,
    "INSERT INTO item VALUES (1, 'a'), (9, 'b') ON CONFLICT (id) DO UPDATE SET name = excluded.name": 2,
    "INSERT INTO item VALUES (1, 'a'), (9, 'b') ON CONFLICT DO NOTHING": 1,
    "UPDATE item SET (name, price) = ('a', DEFAULT) WHERE id = 1": 1,
    "UPDATE item i SET name = o.name FROM item o WHERE o.id = i.id + 1 RETURNING *": 4,
    "DELETE FROM item i USING item o WHERE o.id = i.id + 3": 2,
    "WITH gone AS (DELETE FROM item WHERE id <= 3 RETURNING id) SELECT count(*) FROM gone": 3,
    "WITH gone AS (DELETE FROM item WHERE id = 1 RETURNING *) INSERT INTO item SELECT id, 'again' FROM gone": 2,
    """MERGE INTO item USING (VALUES (1), (2), (9)) AS v (n) ON id = n WHEN MATCHED AND n = 1 THEN DELETE
       WHEN MATCHED THEN UPDATE SET price = 0 WHEN NOT MATCHED THEN INSERT VALUES (n, 'merged')""": 3,
    "UPDATE item SET price = 1 WHERE id = 1; UPDATE item SET price = price + 1 WHERE id = 1": 2,
    "DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (1, 'a'); UPDATE item SET id = 9 WHERE id = 1": 3,
}


@pytest.fixture
def rentals(db):
    db.create(
        """CREATE TABLE rental (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, film text,
                                token uuid DEFAULT gen_random_uuid(), rented timestamptz DEFAULT now());
           CREATE TABLE payment (id serial PRIMARY KEY, rental int REFERENCES rental, amount int)"""
    )
    db.bot()
    return db


def test_every_shape_of_statement_commits_and_is_undone(items):
    for sql, count in SHAPES.items():
        assert round_trip(items, sql)["row_count"] == count, sql


def test_a_rental_commits_together_with_its_payment(rentals):
    for sql in (
        "WITH r AS (INSERT INTO rental (film) VALUES ('Up') RETURNING id) INSERT INTO payment SELECT 1, id, 3 FROM r",
        "INSERT INTO rental (film) VALUES ('Up'); INSERT INTO payment SELECT 1, max(id), 3 FROM rental",
    ):
        change = round_trip(rentals, sql, repeatable=False)
        rows = {part["table"]: part["rows"][0] for part in change["statements"]}
        assert (rows["public.rental"]["after"], rows["public.rental"]["new_row"]) == ({"film": "Up"}, 1)
        assert rows["public.payment"]["after"] == {"id": 1, "rental": "new row 1", "amount": 3}
        assert {"public.rental.id", "public.rental.token", "public.rental.rented"} < set(change["filled_at_confirm"])
    keys = rentals.agent("bot").write(sql)["new_keys"]
    assert keys[0] == {"table": "public.rental", "key": {"id": rentals.value("SELECT rental FROM payment")}}


def test_a_new_row_must_keep_the_parent_that_it_was_shown_with(rentals):
    rentals.create("CREATE TABLE wish (rank int, film text); INSERT INTO wish VALUES (1, 'Up'), (2, 'Jaws')")
    bot = rentals.bot()
    proposal = ok(
        bot.propose(
            """INSERT INTO rental (film) SELECT film FROM wish ORDER BY rank;
               INSERT INTO payment (rental, amount) SELECT min(id), 3 FROM rental"""
        )
    )
    rentals.execute("UPDATE wish SET rank = -rank")
    refused(bot.confirm_write(proposal["pending_id"]), "rows_changed")


def test_the_clock_stands_at_the_previews_time(rentals):
    change = rentals.agent("bot").write(
        "INSERT INTO rental (film, rented) VALUES (concat(clock_timestamp(), localtime), now() + interval '1 day')"
    )
    assert change["statements"][0]["rows"][0]["after"] == rentals.value(
        "SELECT jsonb_build_object('film', film, 'rented', rented) FROM rental"
    )


def test_a_fixed_clock_keeps_its_column_name(items):
    for source in (
        "x.now FROM (SELECT now()::date) AS x",
        "now FROM now()",
        'x."current_date" FROM (SELECT (current_date)) AS x',
        "x.localtime FROM (SELECT localtime(0)) AS x",
    ):
        assert ok(items.agent("bot").propose(f"UPDATE item SET name = (SELECT {source})"))["row_count"] == 5


def test_returning_gives_the_visible_columns(items):
    bot = items.bot({"item": f'{EVERYTHING}\nhide = ["price"]'})
    for star in ("*", "item.*", *(("old.*", "new.*") if items.server.major >= 18 else ())):
        preview = bot.propose(
            f"""WITH u AS (UPDATE item SET name = name WHERE id = 1 RETURNING {star})
                INSERT INTO item SELECT 9, u::text FROM u"""
        )
        assert ok(preview)["statements"][0]["rows"][0]["after"]["name"] == '(1,"item 1")'


def test_what_differs_from_run_to_run_is_refused(items):
    bot = items.agent("bot")
    assert "public.item.price" in refused(bot.propose("UPDATE item SET price = random()"), "not_repeatable")["message"]
    refused(bot.propose("UPDATE item SET name = 'now'::text::timestamptz"), "not_repeatable")


@pytest.mark.parametrize(
    ("sql", "meanwhile"),
    [
        ("UPDATE item SET price = 5 WHERE id = 1", "UPDATE item SET price = 4 WHERE id = 1"),
        ("UPDATE item SET name = price WHERE id = 1", "UPDATE item SET price = 4 WHERE id = 1"),
        ("UPDATE item SET price = 5 WHERE id = (SELECT min(id) FROM item)", "DELETE FROM item WHERE id = 1"),
        ("DELETE FROM item WHERE id = 1", "UPDATE item SET name = 'edited' WHERE id = 1"),
        ("DELETE FROM item WHERE id > 4", "INSERT INTO item VALUES (9, 'late')"),
        ("INSERT INTO item VALUES (9, 'a')", "ALTER TABLE item ALTER price SET DEFAULT 7"),
        ("DELETE FROM item WHERE id = 1", trigger("added", "AFTER DELETE ON item", "RETURN NULL;")),
    ],
    ids=["old value", "new value", "another row", "deleted row edited", "one more row", "default", "new trigger"],
)
def test_a_confirm_that_would_differ_saves_nothing_and_gives_a_fresh_preview(items, sql, meanwhile):
    bot = items.agent("bot")
    proposal = ok(bot.propose(sql))
    items.execute(meanwhile)
    before = items.contents()
    fresh = refused(bot.confirm_write(proposal["pending_id"]), "rows_changed")["preview"]
    assert items.contents() == before
    assert ok(bot.confirm_write(proposal["pending_id"]))["row_count"] == fresh["row_count"]
    assert items.contents() != before


def test_an_edit_of_another_cell_does_not_stop_the_confirm(items):
    bot = items.agent("bot")
    proposal = ok(bot.propose("UPDATE item SET price = 5 WHERE id = 1"))
    items.execute("UPDATE item SET name = 'edited'")
    ok(bot.confirm_write(proposal["pending_id"]))
    assert items.all("SELECT name, price FROM item WHERE id = 1") == [("edited", 5)]


def test_an_approver_commits_the_preview_that_they_saw_and_no_other(items):
    bot, carol = items.bot(write="review"), items.login("carol")
    proposal = ok(bot.propose("UPDATE item SET price = price * 2 WHERE id = 1"))
    items.execute("UPDATE item SET price = 10")
    for _ in range(2):
        fresh = refused(carol.approve_write(proposal["pending_id"], proposal["preview_id"]), "rows_changed")["preview"]
    ok(carol.approve_write(proposal["pending_id"], fresh["preview_id"]))
    assert items.value("SELECT price FROM item WHERE id = 1") == 20


def test_a_statement_that_fails_at_confirm_takes_the_others_with_it(items):
    bot = items.agent("bot")
    proposal = ok(bot.propose("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (9, 'a')"))
    items.execute("INSERT INTO item VALUES (9, 'first')")
    refused(bot.confirm_write(proposal["pending_id"]), "database_error")
    assert (items.value("SELECT count(*) FROM item"), bot.check_proposal(proposal["pending_id"])["state"]) == (
        6,
        "failed",
    )


def test_ten_million_rows_are_refused_before_they_are_written(items):
    # The sequence counts the rows that were made, rolled back or not.
    sql = "INSERT INTO item (name) SELECT 'x' FROM generate_series(1, 10000) AS a, generate_series(1, 1000) AS b"
    refused(items.agent("bot").propose(sql), "too_many_rows")
    assert items.value("SELECT last_value FROM item_id_seq") < 5000


def test_the_limits_count_every_statement_and_every_cascade(teams):
    bot = teams.bot(write_rows=3, write_bytes=1000)
    refused(bot.propose("DELETE FROM team"), "too_many_rows")
    refused(bot.propose("DELETE FROM member; INSERT INTO team VALUES (2), (3)"), "too_many_rows")
    assert counts(ok(bot.propose("DELETE FROM member; DELETE FROM room"))["statements"]) == [
        ("DELETE", "member", 2),
        ("DELETE", "room", 1),
    ]
    teams.execute("ALTER TABLE room ADD plan text DEFAULT repeat('x', 1000)")
    refused(bot.propose("DELETE FROM room"), "too_large")


def test_what_cannot_be_previewed_is_refused_with_the_reason(db):
    db.create(
        f"""CREATE TABLE ruled (id int); CREATE TABLE elsewhere (id int); CREATE TABLE wiping (id int);
            CREATE RULE divert AS ON INSERT TO ruled DO INSTEAD INSERT INTO elsewhere VALUES (NEW.id);
            CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
            CREATE TABLE spread (id int) PARTITION BY LIST (id);
            CREATE FOREIGN TABLE far PARTITION OF spread DEFAULT SERVER files OPTIONS (filename '/dev/null');
            {trigger("wipe", "AFTER INSERT ON wiping", "TRUNCATE elsewhere; RETURN NULL;")}"""
    )
    bot = db.bot()
    for table, reason in (("ruled", "has a rule"), ("spread", "is a foreign table"), ("wiping", "truncates")):
        assert reason in refused(bot.propose(f"INSERT INTO {table} VALUES (1)"), "statement_not_allowed")["message"]


def test_a_write_that_is_not_captured_is_refused(items):
    items.create(
        """CREATE TABLE note (body text); CREATE TABLE armed (body text);
           CREATE FUNCTION jot(t text) RETURNS text LANGUAGE plpgsql
           AS $$ BEGIN EXECUTE format('INSERT INTO %I VALUES (1)', t); RETURN t; END $$"""
    )
    bot = items.bot({"item": EVERYTHING, "armed": EVERYTHING}, agent='functions = ["jot"]')
    for table in ("note", "armed"):
        assert table in refused(bot.propose(f"UPDATE item SET name = jot('{table}')"), "out_of_scope")["message"]
    items.execute("ALTER TABLE item DISABLE TRIGGER countersign_capture")
    assert "can't be captured" in refused(bot.propose("DELETE FROM item"), "out_of_scope")["message"]
    items.bot()
    round_trip(items, "DELETE FROM item")


def test_writes_stay_within_the_row_filter(items):
    bot = items.bot({"item": f'{EVERYTHING}\nwhere = "id < 3 OR id > 100"'})
    for sql in (
        "UPDATE item SET id = 50 WHERE id = 1",
        "INSERT INTO item VALUES (50, 'a')",
    ):
        refused(bot.propose(sql), "out_of_scope")
    takeover = bot.propose("INSERT INTO item VALUES (4, 'a') ON CONFLICT (id) DO UPDATE SET id = 104")
    assert takeover.get("row_count", 0) == 0 and "item 4" not in str(takeover)
    assert round_trip(items, "DELETE FROM item", repeatable=False)["row_count"] == 2
    change = round_trip(items, "UPDATE item SET price = DEFAULT WHERE id = 1")
    assert change["statements"][0]["rows"][0]["after"] == {"price": 1}
