"""Mailings, backfills and partial undos on the review page and in the terminal."""

from tests.acceptance.clients.drivers import ITEMS, follow, preview_id, price, run, words
from tests.harness import ok


def in_terminal(db, *arguments, typed=""):
    return run(db.server.dsn(db.name, "carol"), *arguments, typed=typed).output


def test_each_message_of_a_mailing_can_be_read_and_the_rest_stopped(db, carol):
    bot = db.bot({}, agent='messages = ["email"]\nmailings = true', sends_per_hour=100)
    people = "SELECT 'c' || n || '@example.com' AS recipient, n FROM generate_series(1, 60) AS n"
    pending_id = ok(bot.draft_mailing("Reminders", "email", people, "You are number {n}.", "Hello"))["pending_id"]
    page = carol.get("/")
    assert "Approve and send 60 emails" in words(page) and "Take over" not in words(page)
    later = follow(carol, page, "Later messages")
    assert "You are number 60." in words(later) and "You are number 2." in words(
        follow(carol, later, "Earlier messages")
    )
    assert "You are number 60." in in_terminal(db, "review", typed="m\nq\n")
    approved = carol.submit(f"/proposals/{pending_id}/approve", preview_id=preview_id(page))
    assert "Approved. Not sent yet: 60." in words(approved)
    assert "Stop sending" in words(carol.get("/changes"))
    stopped = words(carol.submit(f"/changes/{pending_id}/cancel"))
    assert "Cancelled before sending: 60" in stopped and "Stop sending" not in stopped
    assert "60. To c60@example.com: Cancelled" in in_terminal(db, "proposals", "show", pending_id, "--all-rows")


def test_an_undo_can_skip_the_rows_that_were_edited(shelf, carol):
    undo = f"/changes/{shelf.bot(ITEMS).write('UPDATE item SET price = 1')['undo_id']}/undo"
    shelf.execute("UPDATE item SET price = 2 WHERE id = 1")
    assert "or skip these rows" in words(carol.submit(undo)) and price(shelf) == "1"
    page = words(carol.submit(undo, skip_conflicts="on"))
    assert "Partly undone: 2 rows restored, and 1 skipped. public.item (id 1)" in page and "Undo change" in page
    assert "restored Sencha" in page and "restored Assam" not in page and price(shelf) == "8.00"


def test_a_backfill_is_followed_from_its_preview_to_its_undo(shelf, carol):
    def work():
        while shelf.run_backfill()["ran"]:
            pass

    shelf.execute("INSERT INTO item SELECT generate_series(4, 30), 'tea', 1")
    bot = shelf.bot({"item": 'update = true\ncounters = ["price"]'}, backfill_rows=1000, preview_rows=5)
    pending_id = ok(bot.propose_backfill("Dearer", "UPDATE item SET price = price + 1"))["pending_id"]
    here = f"/changes/{pending_id}"
    assert "Being previewed" in words(carol.get(f"/proposals/{pending_id}"))
    work()
    page = carol.get("/")
    rows = follow(carol, page, "Find any row")
    assert "6–10 of 30" in words(follow(carol, rows, "Later rows"))  # noqa: RUF001
    found = words(carol.get(rows.url, params={"key.id": "27"}))
    assert "1 row to be changed" in found and "id 27 price changes by +1" in found
    page = carol.submit(f"/proposals/{pending_id}/approve", preview_id=preview_id(page))
    assert "Approved, and running in batches." in words(page) and "0 of 30 rows done." in words(page)
    assert here in page.headers["refresh"]
    page = carol.submit(f"{here}/pause")
    assert "Paused" in words(page) and "refresh" not in page.headers
    carol.submit(f"{here}/resume")
    shelf.execute("DELETE FROM item WHERE id = 3")
    work()
    page = carol.get(here)
    assert "29 of 30 rows done, 1 skipped." in words(page) and "price 8.00 9.00" in words(page)
    assert "Rooibos" in words(follow(carol, page, "See the skipped rows"))
    assert "29 of 30 rows done" in in_terminal(shelf, "proposals", "show", pending_id)
    assert "The undo has begun" in words(carol.submit(f"/changes/{shelf.value('TABLE countersign.changes')}/undo"))
    work()
    assert "Undone by carol" in words(carol.get(here)) and price(shelf) == "8.00"
