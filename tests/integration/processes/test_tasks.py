import psycopg
import pytest

from tests.harness import ok, refused
from tests.integration.processes.conftest import bot_with, confirmed, start
from tests.integration.writes.conftest import held_up, holding, refused_undo

OPENERS = 'task_openers = ["sam"]'
RESULT = '{"entry": "called"}'


def opened(db, role="alice", action="book"):
    return db.login("sam").open_task(role, "Call the customer", action, '{"payment_id": 1}')["task_id"]


def listed(bot):
    return [task["task_id"] for task in ok(bot.list_tasks())["tasks"]]


def test_an_agent_sees_and_completes_only_the_tasks_of_its_person(shop):
    bot = bot_with(shop, "book", top=OPENERS)
    own, of_role, foreign, beyond = (
        opened(shop),
        opened(shop, "erin"),
        opened(shop, "bob"),
        opened(shop, action="refund"),
    )
    shop.execute("GRANT erin TO alice")
    try:
        assert listed(bot) == [own, of_role, beyond]
        proposal = ok(bot.complete_task(of_role, RESULT))
    finally:
        shop.execute("REVOKE erin FROM alice")
    for reply in (
        bot.confirm_write(proposal["pending_id"]),
        bot.complete_task(foreign, RESULT),
        bot.complete_task("x"),
    ):
        refused(reply, "not_found")
    refused(bot.complete_task(beyond, '{"reason": "x"}'), "function_not_allowed")
    refused(bot.complete_task(own, '{"entry": "x", "payment_id": 3}'), "invalid_argument")
    first, second = bot.list_tasks()["tasks"]
    assert (first["needs"], second["can_complete"]) == ([{"name": "entry", "type": "text", "required": True}], False)
    assert shop.login("carol").all("SELECT task_id FROM countersign.tasks") == [(own,), (beyond,)]


def test_a_task_is_completed_once_and_an_undo_reopens_it(shop):
    bot = bot_with(shop, "book", top=OPENERS, tasks_per_hour=1, processes_per_hour=0)
    task = opened(shop)
    change = confirmed(bot, bot.complete_task(task, RESULT))
    assert (listed(bot), shop.all("SELECT payment, entry FROM ledger")) == ([], [(1, "booked by alice: called")])
    refused(bot.complete_task(task, RESULT), "not_found")
    ok(bot.undo_write(change["undo_id"]))
    assert (listed(bot), shop.all("TABLE ledger")) == ([task], [])
    refused(bot.confirm_write(ok(bot.complete_task(task, RESULT))["pending_id"]), "budget_exhausted")
    assert listed(bot) == [task]


def test_two_agents_racing_for_a_task_complete_it_once(shop):
    helper = '[agents.helper]\nperson = "alice"\nwrite = "confirm"\nactions = ["book"]'
    bots = bot_with(shop, "book", top=OPENERS, more=helper), shop.agent("helper")
    task = opened(shop)
    pending = [ok(bot.complete_task(task, RESULT))["pending_id"] for bot in bots]
    with holding(shop, "SELECT FROM countersign.task_records FOR UPDATE"):
        calls = [held_up(shop, n + 1, bots[n].confirm_write, pending[n]) for n in range(2)]
    ok(calls[0].result())
    refused(calls[1].result(), "not_found")
    assert shop.value("SELECT count(*) FROM ledger") == 1


def test_a_task_that_an_action_opens_goes_with_its_change(shop):
    bot = bot_with(shop, "refund", "book")
    preview = ok(start(bot, "refund", payment_id=2, reason="torn"))
    assert (preview["side_effects"], listed(bot)) == ([{"table": "countersign.tasks", "inserted": 1}], [])
    change = confirmed(bot, preview)
    (task,) = listed(bot)
    completion = confirmed(bot, bot.complete_task(task, RESULT))
    assert refused_undo(shop, change)["conflicts"][0]["key"] == {"task_id": task}
    for undone in (completion, change):
        ok(bot.undo_write(undone["undo_id"]))
    assert shop.all("SELECT state FROM countersign.tasks") == [("cancelled",)]
    shop.execute("UPDATE countersign.task_records SET closed_at = '2001-01-01'")
    assert shop.maintain()["tasks_deleted"] == 0
    shop.execute("UPDATE countersign.commits SET undo_until = now()")
    assert shop.maintain()["tasks_deleted"] == 1


def test_forget_erases_a_task_once_nothing_can_reopen_it(shop):
    bot = bot_with(shop, "refund", "book")
    change = confirmed(bot, start(bot, "refund", payment_id=2, reason="torn"))
    completion = confirmed(bot, bot.complete_task(listed(bot)[0], RESULT))
    for forgotten, left in ((change, ("Tell the customer", {"payment_id": 2})), (completion, ("(forgotten)", {}))):
        shop.forget(forgotten["undo_id"])
        assert shop.all("SELECT title, arguments FROM countersign.tasks") == [left]


def test_only_the_policys_openers_open_and_cancel_tasks(shop):
    bot, sam = bot_with(shop, "book", top=OPENERS), shop.login("sam")
    for session in (bot, shop.login("alice")):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.open_task("alice", "Pay me", "public.book")
    for title, arguments, words in (("", "{}", "needs a role"), ("Call", '{"paymnt": 1}', "no argument paymnt")):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=words):
            sam.open_task("alice", title, "book", arguments)
    task = opened(shop)
    assert ([sam.cancel_task(task)["cancelled"] for _ in range(2)], listed(bot)) == ([True, False], [])
    shop.execute("CREATE FUNCTION drop_task(id text) RETURNS jsonb SECURITY DEFINER RETURN countersign.cancel_task(id)")
    refused(bot_with(shop, "drop_task").start_process("drop_task", f'{{"id": "{task}"}}'), "database_error")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        opened(shop)
