import psycopg
import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.processes.conftest import SHOP, bot_with, confirmed, start
from tests.integration.writes.conftest import counts, refused_undo, trigger, warnings
from tests.previews import unnamed


def refund(bot, number=1):
    return start(bot, "refund", payment_id=number, reason="torn")


def test_a_process_is_previewed_run_as_the_person_and_undone(shop):
    bot, before = bot_with(shop, "public.refund"), shop.contents()
    preview = ok(refund(bot))
    assert sorted(counts(preview["statements"])) == [("INSERT", "ledger", 1), ("UPDATE", "payment", 1)]
    assert {"label": "Argument reason", "value": "torn"} in preview["details"]
    assert (preview["undo"], shop.contents()) == ({"possible": True, "not_restored": []}, before)
    change = confirmed(bot, preview)
    assert (change["row_count"], shop.all("SELECT entry FROM ledger")) == (2, [("booked by alice: torn",)])
    ok(bot.undo_write(change["undo_id"]))
    assert shop.contents() == before
    assert shop.usage("tool")[-3:] == [("start_process",), ("confirm_write",), ("undo_write",)]


def test_of_what_is_outside_the_scope_only_counts_are_shown(shop):
    bot, carol = bot_with(shop, "refund", write="review"), shop.login("carol")
    inside = {part["table"]: part for part in ok(refund(bot))["statements"]}
    assert unnamed(inside["public.payment"]["rows"]) == [
        {"key": {"id": 1}, "before": {"refunded": False}, "after": {"refunded": True}}
    ]
    assert (inside["public.ledger"]["rows"], inside["public.ledger"]["withheld"]) == ([], 1)
    outside = ok(refund(bot, 3))
    change = ok(carol.approve(outside))
    undo = ok(bot.undo_write(change["undo_id"]))
    for preview in (outside, undo):
        assert [(part["rows"], part["row_count"]) for part in preview["statements"]] == [([], 1), ([], 1)]
    ok(carol.approve(undo))
    assert (change["new_keys"], carol.row_history("payment", "3")["history"]) == ([], [])
    assert {ids for (ids,) in shop.usage("target_ids::text")} == {None}


def test_a_raise_is_a_refusal_and_other_messages_are_withheld(shop):
    bot = bot_with(shop, "refund")
    error = refused(refund(bot, 9), "database_error")
    assert (error["message"], error["hint"]) == (
        "public.refund refused: Payment 9 can't be refunded.",
        "Look at its state.",
    )
    for body in ("RAISE 'not %', NEW.card;", "PERFORM NEW.card::int;"):
        shop.execute("DROP FUNCTION IF EXISTS guard CASCADE;" + trigger("guard", "BEFORE UPDATE ON payment", body))
        assert "card-1" not in str(refused(refund(bot), "database_error"))


def test_a_process_whose_rows_have_changed_is_not_committed(shop):
    shop.execute(
        """CREATE PROCEDURE halve(OUT total numeric, shop_id int) LANGUAGE sql
           AS 'UPDATE payment SET amount = amount / 2 WHERE shop = shop_id RETURNING amount'"""
    )
    bot = bot_with(shop, "halve", bulk_rows=1)
    preview = ok(start(bot, "halve", shop_id=1))
    refused(bot.confirm_write(preview["pending_id"]), "bulk_not_allowed")
    shop.execute("UPDATE payment SET amount = 20 WHERE id = 1")
    refused(bot.confirm_write(preview["pending_id"], True), "rows_changed")
    change = confirmed(bot, preview)
    shop.execute("UPDATE payment SET amount = 0 WHERE id = 1")
    refused_undo(shop, change)


def test_actions_are_listed_with_their_arguments_and_a_process_only_agent_has_no_other_way(shop):
    bot = bot_with(shop, "refund")
    tools = {tool["name"]: tool for tool in ok(bot.list_tools())["tools"]}
    (action,) = tools["start_process"]["actions"]
    assert "public.refund(payment_id integer, reason text" in tools["start_process"]["description"]
    assert (action["comment"], action["input_schema"]["required"]) == ("Refunds one payment.", ["payment_id", "reason"])
    assert action["input_schema"]["properties"]["manner"]["enum"] == ["polite", "firm"]
    assert bot.describe_schema()["actions"] == bot.describe_schema("payment")["actions"] == [action]
    assert "propose_write" not in tools
    refused(bot.propose("UPDATE payment SET refunded = true"), "out_of_scope")
    refused(bot.run_sql("SELECT refund(1, 'x')"), "function_not_allowed")
    refused(start(bot, "book", payment_id=1, entry="x"), "function_not_allowed")
    tools = {tool["name"]: tool for tool in ok(bot_with(shop, "refund", tables=None).list_tools())["tools"]}
    assert "start_process instead: public.refund" in tools["propose_write"]["description"]
    refused(refund(shop.bot()), "not_permitted")


def test_arguments_are_checked_and_stay_values(shop):
    shop.create(
        """CREATE TABLE visit (n bigint, price numeric, code char(3), due timestamptz, day date, doc jsonb,
                               tags text[], noted timestamp);
           CREATE FUNCTION plan(bigint, numeric, char, timestamptz, jsonb, VARIADIC text[]) RETURNS void LANGUAGE sql
           AS 'INSERT INTO visit VALUES ($1, $2, $3, $4, current_date + 7, $5, $6, ''2020-01-01 12:00:00.5'')'"""
    )
    bot = bot_with(shop, "refund", "plan", tables={"visit": ""})
    for arguments, words in (
        ('{"payment_id": 1}', "needs reason"),
        ('{"payment_id": 1, "reason": "x", "reasons": 1}', "no argument reasons"),
        ('{"payment_id": "1); DROP TABLE ledger; --", "reason": "x"}', "payment_id is not a valid integer"),
        ('{"payment_id": 1.5, "reason": "x"}', "payment_id is not a valid integer"),
        ('{"payment_id": 1, "reason": "x", "manner": "rude"}', "polite, firm"),
        ("[1]", "not a JSON object"),
    ):
        assert words in str(refused(bot.start_process("refund", arguments), "invalid_argument"))
    refused(start(bot, "refund", payment_id=1, reason="x" * 30_000), "too_large")
    given = """{"$1": 9007199254740995, "$2": 0.10000000000000000001, "$3": "a'c", "$4": "today", "$5": {"a": [1]},
                "$6": ["x,y", null]}"""
    change = confirmed(bot, bot.start_process("plan", given))
    assert change["statements"][0]["rows"][0]["after"] == shop.value("SELECT to_jsonb(visit) FROM visit")
    assert shop.all("SELECT n, price::text, code, doc, tags FROM visit") == [
        (9007199254740995, "0.10000000000000000001", "a'c", {"a": [1]}, ["x,y", None])
    ]


def test_the_switch_the_budget_and_the_policy_hold_until_the_commit(shop):
    bot = bot_with(shop, "refund", processes_per_hour=1)
    change, waiting = confirmed(bot, refund(bot)), ok(refund(bot, 3))["pending_id"]
    refused(bot.confirm_write(waiting), "budget_exhausted")
    shop.set_switch(False, "processes")
    for reply in (refund(bot, 3), bot.confirm_write(waiting), bot.undo_write(change["undo_id"])):
        refused(reply, "switched_off")
    shop.set_switch(True, "processes")
    bot_with(shop, "book")
    refused(bot.confirm_write(waiting), "function_not_allowed")
    refused_undo(shop, change, "out_of_scope")
    ok(shop.login("carol").undo_write(change["undo_id"]))


def test_gates_and_holds_apply_to_an_action(shop):
    for held, named in (
        (False, {"more": "[actions.refund]\ngate = true"}),
        (False, {"tables": {"payment": 'gate = true\nwhere = "shop = 2"'}}),
        (True, {"more": "[actions.refund]\nhold_dry_run = true"}),
        (True, {"tables": {"ledger": "hold_dry_run = true"}}),
    ):
        bot = bot_with(shop, "refund", write="direct", **named)
        proposal = ok(refund(bot))
        assert (proposal["needs_approver"], proposal["preview_id"] is None) == (True, held)
    assert ok(refund(bot_with(shop, "refund", write="direct")))["state"] == "committed"


def test_a_table_that_the_source_does_not_name_must_be_listed_for_the_undo(shop):
    shop.execute(
        """CREATE FUNCTION purge(name text) RETURNS void LANGUAGE plpgsql
           AS $$ BEGIN EXECUTE format('DELETE FROM %I', name); END $$"""
    )
    bot = bot_with(shop, "purge", tables={})
    preview = ok(bot.start_process("purge", '{"name": "payment"}'))
    assert (preview["row_count"], warnings(preview)) == (3, ["not_undoable"])
    assert preview["side_effects"] == [{"table": "public.payment", "deleted": 3}]
    shop.set_switch(False, "deletes")
    refused(bot.confirm_write(preview["pending_id"]), "switched_off")
    shop.set_switch(True, "deletes")
    refused(bot_with(shop, "purge", write_rows=2).start_process("purge", '{"name": "payment"}'), "too_many_rows")
    bot, before = bot_with(shop, "purge", more='[actions.purge]\nwrites = ["payment"]'), shop.contents()
    ok(bot.undo_write(confirmed(bot, bot.start_process("purge", '{"name": "payment"}'))["undo_id"]))
    assert shop.contents() == before


def test_what_the_triggers_of_an_action_write_is_captured_too(shop):
    shop.create(
        "CREATE TABLE audit (what text);"
        + trigger("audited", "AFTER INSERT ON ledger", "INSERT INTO audit VALUES (TG_OP); RETURN NULL;")
    )
    preview = ok(refund(bot_with(shop, "refund")))
    assert (preview["side_effects"], preview["undo"]["possible"]) == ([{"table": "public.audit", "inserted": 1}], True)


def test_an_action_can_do_what_its_person_cannot_but_then_has_no_undo(shop):
    shop.execute("ALTER FUNCTION refund SECURITY DEFINER; REVOKE ALL ON ledger FROM alice")
    applied = shop.apply_policy(shop.policy(SHOP, agent='actions = ["refund"]'))
    assert applied["warnings"] == ["public.refund can't be undone, since alice may not write public.ledger."]
    bot = shop.agent("bot")
    assert warnings(confirmed(bot, refund(bot))) == ["not_undoable"]
    shop.execute("REVOKE ALL ON FUNCTION refund FROM PUBLIC")
    refused(refund(bot, 3), "not_permitted")


def test_a_procedure_that_commits_is_refused(shop):
    shop.execute("CREATE PROCEDURE batch() LANGUAGE plpgsql AS $$ BEGIN DELETE FROM payment; COMMIT; END $$")
    refused(bot_with(shop, "batch", tables={"payment": EVERYTHING}).start_process("batch"), "statement_not_allowed")
    assert shop.value("SELECT count(*) FROM payment") == 3


def test_a_policy_with_a_bad_action_names_it(shop):
    shop.execute("CREATE FUNCTION book() RETURNS int RETURN 1;" + trigger("noop", "AFTER INSERT ON ledger", "NULL;"))
    for name, words in (
        ("refnd", "Did you mean public.refund"),
        ("pg_catalog.pg_sleep", "no function or procedure"),
        ("book", "overloaded"),
        ("noop", "trigger function"),
    ):
        with pytest.raises(psycopg.Error, match=words):
            bot_with(shop, name)
    with pytest.raises(psycopg.Error, match="bot is an agent"):
        shop.bot(top='task_openers = ["bot"]')
