"""Rows that the application changes all the time: clock cells and counters."""

import contextlib
import threading
from decimal import Decimal

import psycopg
import pytest

from tests.harness import EVERYTHING, in_background, ok, refused
from tests.integration.writes.conftest import refused_undo, round_trip, trigger
from tests.previews import unnamed

ADD_TEN = "UPDATE account SET balance = balance + 10 WHERE id = 1"
MOVE = "UPDATE account SET balance = balance + 1, updated_at = now() WHERE id = 1"


@pytest.fixture
def accounts(db):
    db.create(
        """CREATE TABLE account (id int PRIMARY KEY, note text, balance numeric CHECK (balance >= 0), version int,
                                 updated_at timestamptz DEFAULT now(), closed_at timestamptz, rate float8);
           INSERT INTO account SELECT n, 'new', 100, 0, '2020-01-01' FROM generate_series(1, 2) AS n"""
    )
    return db


def counting(db, *columns, entry="", **named):
    return db.bot({"account": f"{EVERYTHING}\ncounters = {list(columns)}\n{entry}"}, **named)


def balance(db):
    return db.value("SELECT balance FROM account WHERE id = 1")


@contextlib.contextmanager
def busy(db):
    """The application moves account 1 about a hundred times a second. Gives the list of its moves."""
    application, stop, moves = db.another(db), threading.Event(), []

    def work():
        while not stop.wait(0.005):
            moves.append(application.execute(MOVE))

    worker = in_background(work)
    try:
        yield moves
    finally:
        stop.set()
        worker.result()


@pytest.mark.parametrize("clock", ["now()", "current_timestamp(3)", "now() AT TIME ZONE 'UTC'", "DEFAULT"])
def test_a_cell_set_to_the_clock_is_not_held_to_its_earlier_value(accounts, clock):
    bot = accounts.bot()
    with busy(accounts):
        change = bot.write(f"UPDATE account SET note = 'x', updated_at = {clock} WHERE id = 1")
    accounts.execute(MOVE)
    moved = accounts.value("SELECT updated_at FROM account WHERE id = 1")
    assert ok(bot.undo_write(change["undo_id"]))["not_restored"] == ["public.account.updated_at"]
    assert accounts.all("SELECT note, updated_at FROM account WHERE id = 1") == [("new", moved)]


def test_a_clock_cell_that_nobody_has_touched_comes_back(accounts):
    accounts.bot()
    round_trip(accounts, "UPDATE account SET note = 'x', updated_at = now()", repeatable=False)


@pytest.mark.parametrize(
    ("change", "since"),
    [
        ("note = 'x', closed_at = now()", "closed_at = now()"),
        ("note = 'x', updated_at = now()", "updated_at = '2021-01-01'"),
        ("updated_at = now()", "updated_at = now()"),
    ],
    ids=["it was empty", "it was set back", "it was all of the change"],
)
def test_an_edit_of_a_time_is_still_a_conflict(accounts, change, since):
    change = accounts.bot().write(f"UPDATE account SET {change} WHERE id = 1")
    accounts.execute(f"UPDATE account SET {since}")
    refused_undo(accounts, change)


def test_a_time_that_is_computed_from_the_clock_is_held_to_its_earlier_value(accounts):
    bot = accounts.bot()
    proposal = ok(bot.propose("UPDATE account SET updated_at = now() + interval '1 day' WHERE id = 1"))
    accounts.execute(MOVE)
    refused(bot.confirm_write(proposal["pending_id"]), "rows_changed")


@pytest.mark.parametrize("write", ["confirm", "direct"])
def test_every_change_of_a_counter_commits_and_is_undone_beside_the_application(accounts, write):
    accounts.execute(
        "ALTER TABLE account ADD doubled numeric GENERATED ALWAYS AS (2 * balance) STORED;"
        + trigger("bump", "BEFORE UPDATE ON account", "NEW.version := OLD.version + 1; RETURN NEW;")
    )
    bot = counting(accounts, "balance", "version", write=write)
    with busy(accounts) as moves:
        changes = [bot.write(ADD_TEN) for _ in range(6)]
        for change in changes[:4]:
            assert ok(bot.undo_write(change["undo_id"]))["not_restored"] == change["undo"]["not_restored"]
    assert moves and balance(accounts) == 100 + len(moves) + 20


def test_the_preview_shows_the_difference_and_no_value(accounts):
    bot = counting(accounts, "balance")
    (part,) = ok(bot.propose("UPDATE account SET balance = balance - 2.50, note = 'x'"))["statements"]
    edit = {"before": {"note": "new"}, "after": {"note": "x", "balance": "-2.50"}}
    assert (part["counters"], part["groups"], unnamed(part["rows"])[0]) == (
        ["balance"],
        [{"row_count": 2} | edit],
        {"key": {"id": 1}} | edit,
    )
    assert ok(bot.propose(ADD_TEN))["statements"][0]["rows"][0]["after"] == {"balance": "+10"}


@pytest.mark.parametrize("value", ["500", "balance * 2", "NULL"])
def test_a_commit_with_another_difference_is_refused(accounts, value):
    bot = counting(accounts, "balance")
    proposal = ok(bot.propose(f"UPDATE account SET balance = {value} WHERE id = 1"))
    accounts.execute(MOVE)
    refused(bot.confirm_write(proposal["pending_id"]), "rows_changed")
    assert balance(accounts) == 101


def test_without_counters_the_preview_is_made_and_the_hint_names_the_key(accounts):
    bot = accounts.bot()
    with busy(accounts):
        proposals = [ok(bot.propose(ADD_TEN)) for _ in range(3)]
    accounts.execute(MOVE)
    hint = refused(bot.confirm_write(proposals[-1]["pending_id"]), "rows_changed")["hint"]
    assert "public.account.balance" in hint and "`counters`" in hint


def test_a_hidden_counter_is_named_nowhere(accounts):
    accounts.execute(trigger("bump", "BEFORE UPDATE ON account", "NEW.version := OLD.version + 1; RETURN NEW;"))
    for counters, succeeds in (([], False), (["version"], True)):
        bot = counting(accounts, *counters, entry='hide = ["version"]')
        proposal = ok(bot.propose(f"UPDATE account SET note = '{succeeds}' WHERE id = 1"))
        accounts.execute(MOVE)
        reply = bot.confirm_write(proposal["pending_id"])
        assert reply["ok"] is succeeds and "version" not in str([proposal, reply])


def test_an_undo_takes_out_the_difference_of_every_statement_and_restores_a_quiet_row_exactly(accounts):
    bot = counting(accounts, "balance")
    round_trip(accounts, "UPDATE account SET balance = balance + 0.50")
    change = bot.write(f"{ADD_TEN}; UPDATE account SET note = 'x'; UPDATE account SET balance = balance + 0.5")
    accounts.execute(MOVE)
    ok(bot.undo_write(change["undo_id"]))
    assert accounts.all("SELECT note, balance FROM account ORDER BY id") == [("new", Decimal(101)), ("new", 100)]


def test_an_undo_of_a_counter_keeps_to_constraints_and_deletes_no_row_that_has_moved(accounts):
    bot = counting(accounts, "balance")
    change = bot.write(ADD_TEN)
    for value in ("3", "NULL"):
        accounts.execute(f"UPDATE account SET balance = {value}")
        refused_undo(accounts, change)
    change = bot.write("INSERT INTO account (id, balance) VALUES (3, 0); UPDATE account SET balance = 5 WHERE id = 3")
    accounts.execute("UPDATE account SET balance = balance + 1")
    refused_undo(accounts, change)


def test_a_waiting_undo_shows_the_difference_too(accounts):
    bot, carol = counting(accounts, "balance", write="review"), accounts.login("carol")
    undo = ok(bot.undo_write(ok(carol.approve(ok(bot.propose(ADD_TEN))))["undo_id"]))
    assert undo["statements"][0]["rows"][0]["after"] == {"balance": "-10"}
    accounts.execute(MOVE)
    ok(carol.approve_write(undo["pending_id"], undo["preview_id"]))
    assert balance(accounts) == 101


@pytest.mark.parametrize(
    ("column", "message"),
    [("balanse", "no column balanse"), *((name, "can't be a counter") for name in ("id", "note", "rate"))],
)
def test_apply_refuses_what_can_not_be_a_counter(accounts, column, message):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
        counting(accounts, column)
