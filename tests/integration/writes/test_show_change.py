"""show_change gives a change's committed rows, within the scope as it is now."""

from decimal import Decimal

import pytest

from tests.harness import EVERYTHING, ok, refused


@pytest.fixture
def shop(db):
    db.create(
        """CREATE TABLE item (id integer PRIMARY KEY, name text, price numeric, secret text DEFAULT 'classified');
           INSERT INTO item SELECT n, 'item ' || n, 2.50 FROM generate_series(1, 12) AS n;
           CREATE TABLE tag (item integer REFERENCES item ON DELETE CASCADE, word text);
           INSERT INTO tag VALUES (1, 'old'), (2, 'green')"""
    )
    return db


def scope(item=""):
    return {"item": f'hide = ["secret"]\n{EVERYTHING}\n{item}', "tag": EVERYTHING}


def test_the_rows_are_shaped_as_in_the_preview(shop):
    bot = shop.bot(scope())
    change = bot.write(
        "UPDATE item SET price = 3.10 WHERE id = 2; DELETE FROM item WHERE id = 1; UPDATE tag SET word = 'x'"
    )
    shown = ok(bot.show_change(change["undo_id"]))
    assert shown["statements"][0]["rows"] == change["statements"][0]["rows"]
    assert [(row["verb"], row["table"], row["cascade"], row["label"], row["after"]) for row in shown["rows"]] == [
        ("UPDATE", "public.item", False, "item 2", {"price": Decimal("3.10")}),
        ("DELETE", "public.item", False, "item 1", None),
        ("UPDATE", "public.tag", False, None, {"word": "x"}),
        ("DELETE", "public.tag", True, None, None),
    ]
    assert shown["rows"][2]["references"][0]["before"] == "item 2"
    for_approver = ok(shop.login("carol").show_change(change["undo_id"]))
    assert for_approver["rows"][0]["rest"] == {"id": "2", "name": "item 2"}
    assert "classified" not in str([shown, for_approver])


def test_the_rows_come_in_pages(shop):
    bot = shop.bot(scope())
    undo_id = bot.write("UPDATE item SET price = id + 10")["undo_id"]
    first = ok(bot.show_change(undo_id))
    second = ok(bot.show_change(undo_id, first["next_offset"]))
    assert (first["total"], first["next_offset"], second["next_offset"]) == (12, 10, None)
    assert [row["key"]["id"] for row in first["rows"] + second["rows"]] == list(range(1, 13))


def test_a_mask_holds_for_a_change_that_was_made_before_it(shop):
    change = shop.bot(scope()).write("UPDATE item SET name = 'card 4111' WHERE id = 2; DELETE FROM item WHERE id = 11")
    shop.bot(scope('mask = { name = "last4" }'))
    shown = ok(shop.login("carol").show_change(change["undo_id"]))
    assert shown["rows"][0]["after"] == {"name": "****4111"}
    assert not any(real in str(shown) for real in ("card", "item 2", "item 11"))


@pytest.mark.parametrize("entry", ['hide = ["name"]', 'mask = { name = "last4" }'])
@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_a_closed_cell_stays_closed_when_another_column_takes_its_name(shop, entry, is_of_first_release):
    undo_id = shop.bot({"item": f"update = true\n{entry}"}).write("UPDATE item SET price = 1 WHERE id = 2")["undo_id"]
    if is_of_first_release:
        shop.execute("UPDATE countersign.snapshots SET shown = shown - 'closed'")
    shop.execute("ALTER TABLE item RENAME name TO former_name; ALTER TABLE item RENAME secret TO name")
    for caller in (shop.bot({"item": 'hide = ["former_name"]'}), shop.login("carol")):
        (row,) = ok(caller.show_change(undo_id))["rows"]
        assert row["after"] == {"price": 1} and "item 2" not in str(row)


def test_the_scope_holds_as_it_is_now(shop):
    undo_id = shop.bot(scope()).write("UPDATE item SET price = 9, name = 'renamed' WHERE id = 2")["undo_id"]
    other = '[agents.other]\nperson = "bob"\nwrite = "confirm"'
    shop.bot({"item": 'hide = ["name", "id", "secret"]'}, more=other)
    for caller in (shop.agent("bot"), shop.login("carol")):
        (row,) = ok(caller.show_change(undo_id))["rows"]
        assert (row["key"], row["label"], row["after"]) == ({}, None, {"price": 9})
        assert "item 2" not in str(row)
    refused(shop.agent("other").show_change(undo_id), "not_found")
    refused(shop.login("dana").show_change(undo_id), "not_permitted")
    for tables in (scope('where = "id > 5"'), {}):
        shown = ok(shop.bot(tables).show_change(undo_id))
        assert (shown["rows"], shown["statements"][0]["withheld"]) == ([], 1)
    shop.forget(undo_id)
    assert "erased" in refused(shop.login("carol").show_change(undo_id), "not_found")["message"]
