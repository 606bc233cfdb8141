"""record_inbound, and what an opt-out stops."""

import psycopg
import pytest

from tests.harness import ok, refused
from tests.hosts import in_database_only
from tests.integration.messages.support import ADA, PHONE, delivery, draft, messenger, release

LONDON, BERLIN = "+442079460123", "+4915123456789"


def opted_out(db):
    return db.value("SELECT count(*) FROM countersign.opt_outs")


@pytest.mark.parametrize("region", [None, "us", "DE"])
def test_stop_and_start_count_however_the_sender_is_spelled(db, region):
    bot = messenger(db, settings=f'phone_region = "{region}"' if region else "")
    national = {
        "us": {PHONE: ["415.555.0123", "1 (415) 555-0123"], LONDON: ["011 44 20 7946 0123"]},
        "DE": {BERLIN: ["0151/23456789"]},
        None: {PHONE: ["415.555.0123"], LONDON: ["020 7946 0123"], BERLIN: ["0151/23456789"]},
    }
    anywhere = {
        PHONE: ["14155550123", "tel:+1-415-555-0123", "\u202a+1 (415) 555-0123\u202c"],
        LONDON: ["442079460123", "0044 20 7946 0123", "+44 (0)20 7946 0123", "whatsapp:+442079460123"],
        BERLIN: ["\uff0b\uff14\uff19 151 23456789"],
        "Ada@Bücher.example": ["ADA@BÜCHER.EXAMPLE", "A <ada+tea@xn--bcher-kva.example>", "L, A <ada@bücher.example>"],
    }
    for recipient, senders in (*anywhere.items(), *national[region].items()):
        for sender in senders:
            assert ok(db.record_inbound(sender, "STOP"))["action"] == "stop"
            assert refused(draft(bot, recipient), "not_permitted")["opted_out"], sender
            ok(db.record_inbound(recipient, "START"))
            assert opted_out(db) == 0, sender
            ok(db.record_inbound(recipient, "STOP"))
            ok(db.record_inbound(sender, "START"))
            assert opted_out(db) == 0, sender


def test_an_opt_out_covers_every_agent_and_no_other_recipient(db):
    other = '[messaging]\nphone_region = "US"\n[agents.other]\nperson = "bob"\nmessages = ["sms"]'
    bot = db.bot({}, agent='messages = ["email", "sms"]', more=other)
    for sender in (PHONE, PHONE, "+91 65912 34567", ADA):
        ok(db.record_inbound(sender, "unsubscribe"))
    for agent, recipient in ((bot, "(415) 555-0123"), (db.agent("other"), PHONE), (bot, "ADA+x@example.com")):
        refused(draft(agent, recipient), "not_permitted")
    for recipient in ("+14155550124", "+44 415 555 0123", "+65 9123 4567", "ada@example.org", "adam@example.com"):
        ok(draft(bot, recipient))


def test_only_a_keyword_on_its_own_line_is_one(db):
    for action, texts in {
        "stop": [
            "stop",
            " StOp!\r\n",
            "UNSUBSCRİBE",
            "\uff33\uff34\uff2f\uff30",
            "Please stop.",
            "STOP ALL",
            "stop 🛑",
        ],
        "start": ["start", "UNSTOP", "\n> Reply STOP to opt out\nStart\n\nSent from my phone"],
        None: ["Stop by at noon?", "don't stop", "When do we start", "stop start", "Thanks!\n\nSTOP", "", None],
    }.items():
        for text in texts:
            assert ok(db.record_inbound(sender=ADA, text=text))["action"] == action, text
    for sender in ("", None, "BANK", "@"):
        refused(db.record_inbound(sender, "STOP"), "invalid_argument")


def test_an_opt_out_is_checked_again_at_release_and_at_delivery(db):
    bot = messenger(db)
    released, waiting = release(bot, PHONE), ok(draft(bot, PHONE))
    db.set_switch(False)
    ok(db.record_inbound("(415) 555-0123", "stop"))
    db.set_switch(True)
    refused(bot.confirm_send(waiting["message_id"]), "not_permitted")
    assert db.claim_message(["sms"])["message"] is None
    ok(db.record_inbound(PHONE, "start"))
    ok(bot.confirm_send(waiting["message_id"]))
    assert db.claim_message(["sms"])["message"]["message_id"] == waiting["message_id"]
    assert delivery(db, released) == "skipped"


@in_database_only("a trigger calls it by SQL")
def test_the_application_may_record_inbound_and_its_agents_may_not(db):
    db.create(
        """CREATE TABLE inbox (sender text, body text);
           CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN PERFORM countersign.record_inbound(NEW.sender, NEW.body); RETURN NEW; END $$;
           CREATE TRIGGER pass_on BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION pass_on()"""
    )
    bot, alice = db.bot(agent='messages = ["email"]', more='[messaging]\ninbound = ["alice"]'), db.login("alice")
    alice.execute("INSERT INTO inbox VALUES (%s, 'STOP')", ADA)
    assert alice.all("SELECT contact FROM countersign.opt_outs") == [(ADA,)]
    refused(bot.run_sql(f"SELECT countersign.record_inbound('{ADA}', 'START')"), "function_not_allowed")
    refused(bot.propose(f"INSERT INTO inbox VALUES ('{ADA}', 'START')"), "database_error")
    db.execute(
        "CREATE FUNCTION relay() RETURNS jsonb LANGUAGE sql SECURITY DEFINER"
        f" AS $$ SELECT countersign.record_inbound('{ADA}', 'START') $$"
    )
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="never for an agent"):
        bot.value("SELECT public.relay()")
    db.bot()
    for session in (bot, db.login("carol"), alice):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.record_inbound(ADA, "START")
    assert opted_out(db) == 1


def test_an_sms_has_the_phone_networks_keywords_too(db):
    for text in ("CANCEL", "End.", "quit please", "Revoke", "OPTOUT", "opt-out", "Opt out"):
        assert [db.record_inbound(sender, text)["action"] for sender in (PHONE, ADA)] == ["stop", None], text
    assert db.record_inbound(PHONE, "Cancel my order")["action"] is None
