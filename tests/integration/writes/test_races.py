"""Each race is stepped: one side is held at a lock until the other is known to be waiting, or has finished."""

from decimal import Decimal

import pytest

from tests.harness import in_background, ok, refused
from tests.integration.writes.conftest import held_up, holding, trigger

RAISE_PRICE = "UPDATE item SET price = price + 1 WHERE id = 1"
ROW = "SELECT FROM item WHERE id = 1 FOR UPDATE"


def twin(db, session):
    """A second connection, past its slow first call."""
    other = db.another(session)
    other.list_tools()
    return other


def price(db):
    return db.value("SELECT price::text FROM item WHERE id = 1")


@pytest.fixture
def pending(items):
    return ok(items.agent("bot").propose(RAISE_PRICE))["pending_id"]


def test_two_confirms_commit_once_and_two_undos_undo_once(items, pending):
    bots = items.agent("bot"), twin(items, items.agent("bot"))
    argument = pending
    for tool, expected in (("confirm_write", "3.99"), ("undo_write", "2.99")):
        with holding(items, ROW):
            calls = [held_up(items, n, getattr(bot, tool), argument) for n, bot in enumerate(bots, 1)]
        first, second = (ok(call.result()) for call in calls)
        assert (first, price(items)) == (second, expected)
        argument = first["undo_id"]
    assert items.value("SELECT sum(used) FROM countersign.budgets") == 2


@pytest.mark.parametrize("rival", ["cancel_proposal", "reject_write"])
def test_a_confirm_and_a_withdrawal_have_one_winner(items, pending, rival):
    bot = items.agent("bot")
    withdraw = getattr(twin(items, bot if rival == "cancel_proposal" else items.login("carol")), rival)
    with holding(items, ROW):
        confirm, late = held_up(items, 1, bot.confirm_write, pending), held_up(items, 2, withdraw, pending)
    assert (ok(confirm.result())["state"], refused(late.result(), "not_waiting")["state"]) == ("committed",) * 2

    pending = ok(bot.propose(RAISE_PRICE))["pending_id"]
    # The withdrawal has locked the proposal by the time that it comes to its previews.
    with holding(items, "SELECT FROM countersign.previews FOR UPDATE"):
        early, confirm = held_up(items, 1, withdraw, pending), held_up(items, 2, bot.confirm_write, pending)
    assert refused(confirm.result(), "not_waiting")["state"] == ok(early.result())["state"]
    assert price(items) == "3.99"


def test_a_proposal_that_expires_during_its_confirm_saves_nothing(items, pending):
    items.execute("UPDATE countersign.proposals SET expires_at = clock_timestamp() + interval '1 second'")
    with holding(items, ROW):
        confirm = in_background(items.agent("bot").confirm_write, pending)
        items.execute("SELECT pg_sleep_until(expires_at) FROM countersign.proposals")
    assert (refused(confirm.result(), "not_waiting")["state"], price(items)) == ("expired", "2.99")


@pytest.mark.parametrize(
    ("stop", "code"),
    [
        (lambda db: db.set_switch(False), "switched_off"),
        (lambda db: db.set_switch(False, "writes"), "switched_off"),
        (lambda db: db.revoke_key("bot"), "key_revoked"),
        (lambda db: db.bot(write="review"), "locked"),
    ],
    ids=["kill switch", "writes switch", "revocation", "policy"],
)
def test_a_commit_under_way_is_stopped(items, pending, stop, code):
    # Through an approver, whose session a revocation does not end.
    carol = items.login("carol")
    preview_id = ok(carol.dry_run(pending))["preview_id"]
    with holding(items, ROW):
        approval = held_up(items, 1, carol.approve_write, pending, preview_id)
        stop(items)
    refused(approval.result(), code)
    assert (price(items), carol.check_proposal(pending)["state"] != "committed") == ("2.99", True)


def test_the_kill_switch_waits_for_a_commit_that_has_passed_its_last_check(items, pending):
    with holding(items, "LOCK countersign.budgets IN SHARE MODE"):
        confirm = held_up(items, 1, items.agent("bot").confirm_write, pending)
        switch = held_up(items, 2, items.another(items).set_switch, False)
    ok(switch.result())
    assert price(items) == "3.99"
    ok(confirm.result())


def test_the_kill_switch_stops_an_agents_undo_under_way(items, pending):
    bot = items.agent("bot")
    change = ok(bot.confirm_write(pending))
    with holding(items, ROW):
        undo = held_up(items, 1, bot.undo_write, change["undo_id"])
        items.set_switch(False)
    refused(undo.result(), "switched_off")
    assert price(items) == "3.99"


def test_a_write_that_commits_while_the_confirm_waits_is_noticed(items, pending):
    with holding(items, "UPDATE item SET price = 10 WHERE id = 1"):
        confirm = held_up(items, 1, items.agent("bot").confirm_write, pending)
    refused(confirm.result(), "rows_changed")
    assert price(items) == "10"


def test_a_write_that_commits_while_the_undo_waits_is_kept(items, pending):
    bot = items.agent("bot")
    change = ok(bot.confirm_write(pending))
    with holding(items, "UPDATE item SET price = 10 WHERE id = 1"):
        undo = held_up(items, 1, bot.undo_write, change["undo_id"])
    refused(undo.result(), "undo_conflict")
    assert price(items) == "10"


def test_a_child_that_commits_while_the_undo_waits_is_kept(teams):
    bot = teams.bot()
    change = bot.write("INSERT INTO team VALUES (2)")
    with holding(teams, "INSERT INTO member VALUES (20, 2)"):
        undo = held_up(teams, 1, bot.undo_write, change["undo_id"])
    refused(undo.result(), "undo_conflict")
    assert teams.value("SELECT team FROM member WHERE id = 20") == 2


def test_a_write_between_the_two_dry_runs_does_not_make_a_cell_filled(items):
    items.create(
        "CREATE SEQUENCE runs; ALTER TABLE item ADD label text;"
        + trigger("label", "BEFORE UPDATE OF price ON item", "NEW.label := NEW.name; RETURN NEW;")
        + trigger(
            "pause",
            "BEFORE UPDATE OF price ON item",
            "IF nextval('runs') = 2 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NULL;",
            each="STATEMENT",
        )
    )
    bot = items.bot()
    with holding(items, "SELECT pg_advisory_xact_lock(1)"):
        proposal = held_up(items, 1, bot.propose, RAISE_PRICE)
        items.execute("UPDATE item SET name = 'edited'")
    assert ok(proposal.result())["statements"][0]["rows"][0]["after"] == {"price": Decimal("3.99"), "label": "edited"}
