"""From a draft to its release."""

import psycopg
import pytest

from tests.harness import in_background, ok, refused
from tests.integration.messages.support import ADA, PHONE, delivery, draft, messenger, release

OTHER_AGENT = '[agents.other]\nperson = "alice"\nwrite = "confirm"\nmessages = ["email"]\napprovers = ["erin"]'


def queued(db):
    return db.value("SELECT count(*) FROM countersign.deliveries WHERE state = 'queued'")


def tools(session):
    return {tool["name"]: tool for tool in session.list_tools()["tools"]}


def test_an_agent_has_only_the_channels_that_its_policy_names(db):
    bot = db.bot({})
    refused(draft(bot), "not_permitted")
    assert not [name for name in tools(bot) if "message" in name or "send" in name]
    bot = messenger(db, channels='["sms"]')
    refused(draft(bot), "not_permitted")
    assert tools(bot)["draft_message"]["input_schema"]["properties"]["channel"]["enum"] == ["sms"]
    waiting = ok(draft(bot, PHONE))
    messenger(db, channels='["email"]')
    refused(bot.confirm_send(waiting["message_id"]), "not_permitted")


@pytest.mark.parametrize("write", ["confirm", "direct"])
def test_a_draft_is_released_by_confirm_send_alone_and_once(db, write):
    bot = messenger(db, write)
    waiting = ok(draft(bot, "Ada@Bücher.Example", "Line one\nLine two", " Tea "))
    assert {detail["label"]: detail["value"] for detail in waiting["details"]} == {
        "Channel": "email",
        "From": "alice@example.com",
        "To": "Ada@xn--bcher-kva.example",
        "Subject": "Tea",
        "Text": "Line one\nLine two",
    }
    assert (waiting["state"], waiting["pending_id"], queued(db)) == ("waiting", waiting["message_id"], 0)
    first = ok(bot.confirm_send(waiting["message_id"]))
    assert bot.confirm_send(waiting["message_id"]) == first
    assert (first["state"], queued(db), bot.whoami()["budget_left"]["sends_per_hour"]) == ("committed", 1, 19)
    logged = [row for row in db.usage("tool, produced_id") if row[1]]
    assert logged == [("draft_message", first["message_id"]), ("confirm_send", first["message_id"])]


@pytest.mark.parametrize("write", ["review", "none"])
def test_an_agent_that_cannot_commit_needs_an_approver(db, write):
    bot, carol = messenger(db, "confirm"), db.login("carol")
    earlier = ok(draft(bot))["message_id"]
    messenger(db, write)
    assert "confirm_send" not in tools(bot)
    waiting = ok(draft(bot, subject="Tea"))
    for message_id in (earlier, waiting["message_id"]):
        refused(bot.confirm_send(message_id), "approval_required")
        assert not bot.confirm_write(message_id)["ok"]
    assert ("message", f"Email to {ADA}: Tea") in carol.all("SELECT kind, summary FROM countersign.pending_proposals")
    assert queued(db) == 0
    ok(carol.approve(waiting))
    ok(carol.reject_write(earlier, "Too pushy."))
    listed = [(m["state"], m["delivery"], m["decided_by"], m["note"]) for m in bot.list_messages()["messages"]]
    assert listed == [("committed", "queued", "carol", None), ("rejected", None, "carol", "Too pushy.")]


def test_bad_drafts_are_refused_with_their_cause(db):
    bot = messenger(db)
    for address in (
        "ada@example.com\r\nBcc: eve@example.com",
        "ada@example.com\nx",
        "ada@example.com, eve@example.com",
        "Ada <ada@example.com>",
        '"ada\\"@eve.example"@example.com',
        "ada%example.com@relay.example",
        "=?utf-8?q?eve?=@example.com",
        "adà@example.com",
        "ada@straße.example",
        "ada@localhost",
        "ada@[127.0.0.1]",
        "ada..b@example.com",
        PHONE,
    ):
        assert "recipient" in refused(bot.draft_message("email", address, "Hi"), "invalid_argument")["message"]
    for number in ("4155550123", "+1 555 0123", f"{PHONE} ext. 5", f"{PHONE}, +14155550124", "+1 800 FLOWERS", ADA):
        assert "recipient" in refused(bot.draft_message("sms", number, "Hi"), "invalid_argument")["message"]
    for subject in ("Hi\r\nBcc: eve@example.com", "Hi\nX: y", "Hi\x85X: y", "Hi\u2028X: y", "Hi\x0bX: y", "x" * 251):
        assert "subject" in refused(draft(bot, subject=subject), "invalid_argument")["message"]
    assert "subject" in refused(draft(bot, PHONE, subject="Hi"), "invalid_argument")["message"]
    assert "1,600" in refused(draft(bot, PHONE, "x" * 1601), "invalid_argument")["message"]
    assert "body" in refused(draft(bot, body=" "), "invalid_argument")["message"]
    assert "channel" in refused(bot.draft_message("fax", ADA, "Hi"), "invalid_argument")["message"]
    refused(draft(messenger(db, settings='phone_region = "DE"'), PHONE.lstrip("+")), "invalid_argument")
    assert bot.list_messages()["messages"] == []


def test_email_goes_only_from_the_persons_present_address(db):
    bot = messenger(db)
    released, waiting = release(bot), ok(draft(bot))["message_id"]
    policy = db.export_policy()["policy"]
    db.apply_policy(policy.replace("alice@example.com", "alice@example.org"))
    refused(bot.confirm_send(waiting), "not_permitted")
    assert delivery(db, released) == "cancelled"
    warnings = db.apply_policy(policy.replace('email = "alice@example.com"', ""))["warnings"]
    assert warnings == ["bot can't draft email until people.alice.email is set."]
    refused(draft(bot), "not_permitted")
    ok(draft(bot, PHONE))


def test_the_budget_counts_releases_for_each_agent(db):
    bot = db.bot({}, agent='messages = ["email"]', more=OTHER_AGENT, top="[limits]\nsends_per_hour = 1")
    ok(draft(bot))
    release(bot)
    waiting = ok(draft(bot))
    assert refused(bot.confirm_send(waiting["message_id"]), "budget_exhausted")["resets_at"]
    refused(db.login("carol").approve(waiting), "budget_exhausted")
    assert (bot.check_message(waiting["message_id"])["state"], queued(db)) == ("waiting", 1)
    release(db.agent("other"))
    refused(draft(messenger(db, sends_per_hour=0)), "budget_exhausted")


def test_two_releases_at_once_queue_one_message(db):
    bot, carol = messenger(db), db.login("carol")
    waiting, holder = ok(draft(bot)), db.another(db)
    with holder.connection.transaction():
        holder.execute("SELECT FROM countersign.proposals FOR UPDATE")
        racing = [
            in_background(bot.confirm_send, waiting["message_id"]),
            in_background(carol.approve_write, waiting["message_id"], waiting["preview_id"]),
        ]
        db.wait_for_blocked(2)
    first, second = sorted((ok(each.result()) for each in racing), key=len)
    assert second.pop("already")["by"] in (bot.role, "carol") and first == second
    assert (queued(db), bot.whoami()["budget_left"]["sends_per_hour"]) == (1, 19)


def test_switches_and_keys_stop_a_release_whoever_asks(db):
    bot, carol, admin = messenger(db), db.login("carol"), db.another(db)
    waiting = ok(draft(bot))
    approval = waiting["message_id"], waiting["preview_id"]
    for switch in ("all", "messages"):
        db.set_switch(False, switch)
        for reply in (draft(bot), bot.confirm_send(approval[0]), carol.approve_write(*approval)):
            refused(reply, "switched_off")
        db.set_switch(True, switch)
    with admin.connection.transaction():
        admin.set_switch(False, "messages")
        under_way = in_background(bot.confirm_send, approval[0])
        db.wait_for_blocked()
    refused(under_way.result(), "switched_off")
    db.set_switch(True, "messages")
    db.set_switch(False, "writes")
    release(bot)
    waiting = ok(draft(bot))
    db.execute("UPDATE countersign.agents SET key_revoked_at = now()")
    refused(carol.approve_write(waiting["message_id"], waiting["preview_id"]), "key_revoked")
    db.execute("UPDATE countersign.agents SET key_revoked_at = NULL")


def test_a_draft_agreed_to_in_the_sandbox_is_shown_again_outside_it(db):
    bot = messenger(db, settings="sandbox = true")
    waiting = ok(draft(bot))
    assert [warning["code"] for warning in waiting["warnings"]] == ["sandbox"]
    messenger(db)
    assert refused(bot.confirm_send(waiting["message_id"]), "rows_changed")["preview"]["warnings"] == []
    assert queued(db) == 0
    assert ok(bot.confirm_send(waiting["message_id"]))["sandbox"] is False


def test_a_message_is_seen_by_its_agent_and_its_approvers_alone(db):
    db.create("CREATE TABLE note (id int)")
    bot = db.bot(agent='messages = ["email"]', more=OTHER_AGENT)
    other, erin, message_id = db.agent("other"), db.login("erin"), release(bot)
    for function in (other.check_message, other.confirm_send, other.cancel_message, erin.cancel_message):
        refused(function(message_id), "not_found")
    assert other.list_messages()["messages"] == erin.all("TABLE countersign.messages") == []
    assert erin.all("SELECT FROM countersign.messages WHERE recipient::int = 1") == []
    assert db.login("carol").all("SELECT recipient, delivery FROM countersign.messages") == [(ADA, "queued")]
    for session in (bot, db.login("dana")):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.all("TABLE countersign.messages")
    refused(bot.confirm_send(ok(bot.propose("INSERT INTO note VALUES (1)"))["pending_id"]), "not_found")


def test_a_message_can_be_cancelled_until_a_worker_takes_it(db):
    bot = messenger(db)
    assert ok(bot.cancel_message(draft(bot)["message_id"]))["state"] == "cancelled"
    taken, own, another = release(bot), release(bot), release(bot)
    db.claim_message(["email"])
    assert refused(bot.cancel_message(taken), "not_waiting")["delivery"] == "sending"
    assert ok(bot.cancel_message(own))["delivery"] == "cancelled"
    db.set_switch(False)
    assert ok(db.login("carol").cancel_message(another))["note"] == "Cancelled by carol."
    assert queued(db) == 0


def test_a_mistake_in_the_policy_is_named(db):
    for settings, named in {
        'quiet_hours = "9pm-8am"\ntime_zone = "UTC"': "messaging.quiet_hours must look like",
        'quiet_hours = true\ntime_zone = "UTC"': "messaging.quiet_hours must look like",
        'quiet_hours = "00:00-24:00"\ntime_zone = "UTC"': "same time",
        'quiet_hours = "21:00-08:00"': "need a time_zone",
        'time_zone = "Europe/Narnia"': "no time zone Europe/Narnia",
        'phone_region = "UK"': "no region UK",
        'inbound = ["nobody_at_all"]': "no role nobody_at_all",
        'inbound = ["bot"]': "bot is an agent",
        "keep_days = 0": "keep_days must be between",
        "sandbx = true": "Unknown key messaging.sandbx",
    }.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=named):
            messenger(db, settings=settings)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="one of email, sms"):
        messenger(db, channels='["fax"]')
    policy = db.policy({}, "none", agent='messages = ["email"]')
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"people\.alice\.email is not an address"):
        db.apply_policy(policy.replace("alice@example.com", "alice@example.com\\nBcc: eve@example.com"))
    assert "need an approver" in db.apply_policy(policy.replace('["carol"]', "[]"))["warnings"][0]
    messenger(db, settings='quiet_hours = "9:00 - 24:00"\ntime_zone = "utc"\ninbound = ["sam"]')
    assert db.apply_policy(db.export_policy()["policy"])["changes"] == []
