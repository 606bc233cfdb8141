"""What the tests of messages share."""

from tests.harness import ok

ADA, PHONE = "ada@example.com", "+14155550123"


def messenger(db, write="confirm", settings="", own="", channels='["email", "sms"]', **limits):
    more = f"[messaging]\n{settings}\n[agents.bot.messaging]\n{own}"
    return db.bot({}, write, agent=f"messages = {channels}", more=more, **limits)


def draft(bot, recipient=ADA, body="Your tea is ready.", subject=None):
    return bot.draft_message("email" if "@" in recipient else "sms", recipient, body, subject)


def release(bot, *arguments, **named):
    return ok(bot.confirm_send(ok(draft(bot, *arguments, **named))["message_id"]))["message_id"]


def delivery(db, message_id, column="delivery"):
    return db.value(f"SELECT {column} FROM countersign.messages WHERE message_id = %s", message_id)


def make_due(db):
    db.execute("UPDATE countersign.deliveries SET due_at = now() WHERE due_at IS NOT NULL")
