"""An import that is a backfill."""

import pytest

from tests.harness import ok
from tests.integration.backfills.conftest import approve, check, standing, work

STORED = "SELECT (SELECT count(*) FROM countersign.uploads) + (SELECT count(*) FROM countersign.upload_chunks)"
ALL = "SELECT string_agg(i::text, ' ' ORDER BY id) FROM item i"


@pytest.fixture
def items(db):
    db.create(
        """CREATE TABLE item (id serial PRIMARY KEY, code numeric, name text,
                              price numeric CHECK (price > 0), due date);
           INSERT INTO item (code, name, price) SELECT n, 'old', 1 FROM generate_series(2, 120, 2) AS n"""
    )
    db.bot(backfill_rows=1000, import_rows=10, write_rows=10)
    return db


def lines(pattern, count=130):
    return "".join(pattern.format(n) + "\r\n" for n in range(1, count + 1))


def send(db, text, size=700, **options):
    bot, options = db.agent("bot"), {"table_name": "item", "key_columns": ["code"]} | options
    for number, at in enumerate(range(0, len(text), size), 1):
        reply = bot.import_piece(data=text[at : at + size], piece=number, **options)
        if not reply["ok"]:
            return reply
        options = {"upload_id": reply["upload_id"]}
    return reply


def previewed(db, text, **options):
    proposal = ok(db.agent("bot").propose_import_backfill(ok(send(db, text, **options))["upload_id"]))
    work(db)
    return check(db, proposal)


def test_a_file_is_previewed_whole_held_to_its_preview_and_undone(items):
    # Only the last line tells how the dates and the numbers are written.
    text = "Prices\r\nCode;Name;Price;Due\r\n" + lines('{};"two\nlines";1.234;03/04/2027') + "131;last;6,5;25/04/2027"
    backfill = previewed(items, text)
    assert (standing(items, backfill), items.value("SELECT count(*) FROM item")) == (("waiting", 131, 0, 0), 60)
    shown = ok(items.login("carol").show_proposal(backfill["pending_id"]))
    assert "Lines added" in str(shown)
    assert "The header is line 2" in str(shown)
    items.execute("UPDATE item SET name = 'edited' WHERE code = 4; INSERT INTO item (code) VALUES (7)")
    before = items.value(ALL)
    undo_id = ok(approve(items, backfill))["undo_id"]
    assert items.value(STORED) == 0
    work(items)
    assert standing(items, backfill) == ("committed", 131, 129, 2)
    assert (
        items.value("SELECT count(*) FROM item WHERE (name, price, due) = (E'two\\nlines', 1234, '2027-04-03')") == 128
    )
    assert items.value("SELECT array_agg(name ORDER BY code) FROM item WHERE code IN (4, 7)") == ["edited", None]
    ok(items.login("carol").undo_write(undo_id))
    work(items)
    assert (check(items, backfill)["state"], items.value(ALL)) == ("undone", before)


def test_a_bad_line_in_a_later_batch_fails_the_preview_and_is_named(items):
    for last, said in [
        ("3.0,1", ['Line 4, column code, value "3": 2 lines have this key', "Line 132"]),
        ("200,-1", ["Line 132, column price"]),
        ("Total,130", ["Line 132", "looks like a total"]),
    ]:
        backfill = previewed(items, "code,price\n" + lines("{},2") + last)
        assert backfill["state"] == "failed"
        assert all(words in backfill["note"] for words in said), backfill["note"]
    assert items.value(STORED) == 0


def test_a_piece_may_end_anywhere(items):
    for text, names in [
        ('code,name\r\n201,"a ""b"",\r\nc"\r\n\r\n202,5" nail\r\n203,""', ['a "b",\r\nc', '5" nail', ""]),
        (
            '"code","name"\n"201","plain"\n"202","5\\" nail"\n"203","a\\\\b"\n"204",""',
            ["plain", '5" nail', "a\\b", None],
        ),
    ]:
        ok(approve(items, previewed(items, text, size=15)))
        work(items)
        assert items.value("SELECT array_agg(name ORDER BY code) FROM item WHERE code > 200") == names


def test_an_upload_is_bounded_and_erased(items):
    bot = items.agent("bot")
    assert "import_piece" in bot.import_records("item", "code\n" + lines("{}"))["error"]["hint"]
    assert send(items, "code\n" + lines("{}", 1001), size=9000)["error"]["code"] == "too_many_rows"
    first, *_, last = [ok(send(items, 'code,name\n1,"open'))["upload_id"] for _ in range(4)]
    assert bot.import_piece("x", first, 2)["error"]["code"] == "not_found"
    assert "needs piece 2" in bot.import_piece("x", last, 3)["error"]["message"]
    assert "Line 2: a cell opens with a quote" in bot.propose_import_backfill(last)["error"]["message"]
    waiting = previewed(items, "code\n1\n")["pending_id"]
    assert bot.import_piece("3\n", waiting, 2)["error"]["code"] == "not_found"
    items.execute("UPDATE countersign.uploads SET expires_at = now()")
    items.execute("SELECT countersign.maintain()")
    assert items.value("SELECT array_agg(id::text) FROM countersign.uploads") == [waiting]
    items.execute(f"SELECT countersign.forget('{waiting}')")
    assert items.value(f"{STORED} + (SELECT count(*) FROM countersign.upload_keys)") == 0
    items.bot()
    assert send(items, "code\n1\n")["error"]["code"] == "not_permitted"


def test_ids_that_are_given_are_shown_and_the_others_filled_in_every_batch(items):
    backfill = previewed(items, "id,code\n" + lines(",{}", 100) + "2,9\n900,1\n,2\n", key_columns=["id"])
    found = ok(items.login("carol").show_backfill(backfill["pending_id"], key='{"id": 900}'))
    assert found["total"] == 1
    ok(approve(items, backfill))
    work(items)
    assert standing(items, backfill) == ("committed", 103, 103, 0)


def test_a_key_in_another_case_gets_its_warning(items):
    backfill = previewed(items, "name\n" + lines("new {}", 110) + "OLD\n", size=2000, key_columns=["name"])
    assert "on line 112 is" in str(ok(items.login("carol").show_proposal(backfill["pending_id"])))
