"""What the database hands to a worker, and what it holds back."""

import json
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.harness import in_background, ok
from tests.integration.messages.support import PHONE, delivery, draft, make_due, messenger, release


def claim(session):
    message = session.claim_message(["email", "sms"])["message"]
    return message and message["message_id"]


def test_quiet_hours_follow_the_named_zone_through_midnight_and_summer_time(db):
    for zone, hours, moment, until in [
        ("Europe/Paris", ["21:00", "08:00"], "2026-01-10T19:59Z", None),
        ("Europe/Paris", ["21:00", "08:00"], "2026-01-10T20:00Z", "2026-01-11T07:00Z"),
        ("Europe/Paris", ["21:00", "08:00"], "2026-01-11T06:59Z", "2026-01-11T07:00Z"),
        ("Europe/Paris", ["21:00", "08:00"], "2026-01-11T07:00Z", None),
        ("Europe/Paris", ["21:00", "08:00"], "2026-03-28T22:00Z", "2026-03-29T06:00Z"),
        ("CET", ["21:00", "08:00"], "2026-07-01T19:30Z", "2026-07-02T06:00Z"),
        ("Asia/Kolkata", ["12:00", "14:00"], "2026-01-10T06:30Z", "2026-01-10T08:30Z"),
        ("Asia/Kolkata", ["12:00", "14:00"], "2026-01-10T06:29Z", None),
        ("America/Los_Angeles", ["22:00", "00:00"], "2026-01-11T07:00Z", "2026-01-11T08:00Z"),
    ]:
        settings = json.dumps({"quiet_hours": hours, "time_zone": zone})
        found = db.value("SELECT countersign_private.quiet_until(%s, %s)", settings, moment)
        assert found == (until and datetime.fromisoformat(until)), (zone, moment)


def test_quiet_hours_hold_a_message_until_they_end(db):
    now = datetime.now(UTC).replace(second=0, microsecond=0)

    def hours(first, last):
        return f'quiet_hours = "{now + timedelta(hours=9 + first):%H:%M}-{now + timedelta(hours=9 + last):%H:%M}"'

    bot = messenger(db)
    earlier = release(bot)
    night = f'time_zone = "Asia/Tokyo"\n{hours(-1, 2)}'
    messenger(db, settings=night)
    waiting = ok(draft(bot))
    assert [warning["code"] for warning in waiting["warnings"]] == ["quiet_hours"]
    reply = ok(bot.confirm_send(waiting["message_id"]))
    status = bot.check_message(earlier)
    assert (claim(db), status["delivery"]) == (None, "held")
    for until in (reply["held_until"], status["next_attempt_at"]):
        assert datetime.fromisoformat(until) == now + timedelta(hours=2)
    messenger(db, settings=night, own=hours(-2, 0))
    assert claim(db) == earlier
    messenger(db, settings=night, own="quiet_hours = false")
    assert claim(db) == reply["message_id"]


def test_nothing_that_meets_the_sandbox_is_ever_delivered(db):
    bot = messenger(db)
    messages = [release(bot)]
    for shared, own in (("true", "false"), ("false", "true")):
        messenger(db, settings=f"sandbox = {shared}", own=f"sandbox = {own}")
        messages.append(release(bot))
        assert delivery(db, messages[-1]) == "sandboxed"
    messenger(db)
    assert claim(db) is None
    assert [delivery(db, message) for message in messages] == ["sandboxed"] * 3


@pytest.mark.parametrize("switch", ["all", "messages"])
def test_a_switch_holds_the_queue_even_for_a_claim_under_way(db, switch):
    message_id, admin = release(messenger(db)), db.another(db)
    with admin.connection.transaction():
        admin.set_switch(False, switch)
        under_way = in_background(claim, db.another(db))
        db.wait_for_blocked()
    assert (under_way.result(), delivery(db, message_id)) == (None, "held")
    db.set_switch(True, switch)
    assert claim(db) == message_id


def test_what_loses_its_authority_is_cancelled_for_good(db):
    bot = messenger(db)
    erased, withdrawn, revoked = release(bot), release(bot, PHONE), release(bot)
    db.forget(erased)
    assert delivery(db, erased) == "cancelled"
    messenger(db, channels='["email"]')
    db.revoke_key("bot")
    removed = release(messenger(db))
    db.apply_policy("")
    messenger(db)
    assert claim(db) is None
    assert [delivery(db, message, "delivery || ': ' || note") for message in (erased, withdrawn, revoked, removed)] == [
        "cancelled: Its text was erased.",
        "cancelled: The policy withdrew the channel.",
        "cancelled: The agent's key was revoked.",
        "cancelled: The agent was removed from the policy.",
    ]


def test_two_workers_never_take_the_same_message(db):
    bot, slow = messenger(db), db.another(db)
    first, second = release(bot), release(bot)
    db.execute("SET lock_timeout = '1s'")
    with slow.connection.transaction():
        assert [claim(slow), claim(db), claim(db)] == [first, second, None]
    assert claim(db) is None


def test_a_claim_is_durable_whatever_the_server_prefers(db):
    release(messenger(db))
    db.execute("SET synchronous_commit = off")
    with db.connection.transaction():
        claim(db)
        assert db.value("SHOW synchronous_commit") == "on"


def test_retries_back_off_and_end_after_two_days(db):
    message_id, waits = release(messenger(db)), []
    for attempt, asked in enumerate([None, None, 5, 900, 10**8, None, None, None, None], 1):
        assert claim(db) == message_id
        db.report_delivery(message_id, attempt - 1, "failed")
        db.report_delivery(message_id, attempt, "retry", "It was busy.", asked)
        assert claim(db) is None
        waits.append(delivery(db, message_id, "ceil(extract(epoch FROM next_attempt_at - now()) / 30) * 30"))
        make_due(db)
    assert waits == [30, 60, 120, 900, 3600, 960, 1920, 3600, 3600]
    db.execute("UPDATE countersign.deliveries SET released_at = now() - interval '48 hours'")
    assert (claim(db), delivery(db, message_id)) == (None, "failed")
    assert delivery(db, message_id, "note") == "It could not be sent within 48 hours. It was busy."


def test_a_message_whose_worker_fell_silent_is_unknown_and_never_queued_again(db):
    bot = messenger(db)
    first, second = release(bot), release(bot)
    assert [claim(db), claim(db), claim(db), delivery(db, first)] == [first, second, None, "sending"]
    make_due(db)
    assert (claim(db), delivery(db, first)) == (None, "unknown")
    assert db.report_delivery(first, 1, "sent")["delivery"] == "sent"
    assert db.report_delivery(first, 1, "retry")["delivery"] == "sent"
    assert db.report_delivery(second, 1, "retry")["delivery"] == "failed"
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        db.report_delivery(second, 1, "queued")


def test_maintain_ends_what_no_worker_takes_and_erases_old_text(db):
    bot = messenger(db, settings="keep_days = 2")
    stale, open_still, recent = release(bot), release(bot), ok(bot.cancel_message(release(bot)))["message_id"]
    db.execute("UPDATE countersign.proposals SET decided_at = now() - interval '3 days' WHERE id <> %s", recent)
    db.execute("UPDATE countersign.deliveries SET released_at = now() - interval '3 days' WHERE message_id = %s", stale)
    counts = db.maintain()
    assert (counts["messages_ended"], counts["messages_erased"]) == (1, 1)
    assert [delivery(db, message, "recipient IS NULL") for message in (stale, open_still, recent)] == [
        True,
        False,
        False,
    ]
    assert db.value("SELECT count(*) FROM countersign.proposals p WHERE p::text LIKE '%ada@%'") == 2
    assert bot.check_message(stale)["delivery"] == "failed"
