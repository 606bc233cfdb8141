"""What the tests of notices share."""

from tests.harness import ok

REVIEW_URL = "https://review.example.com"
EMAIL = '[notices.email]\nsender = "countersign@example.com"\n'
CAROL = '[people.carol]\nemail = "carol@example.com"\n'
ERIN = '[people.erin]\nemail = "erin@example.com"\n'


def noticed(db, routes, write="review", **named):
    """An agent with a table of two teas, whose proposals are told by these routes."""
    if not db.value("SELECT to_regclass('tea')"):
        db.create(
            "CREATE TABLE tea (id int PRIMARY KEY, name text); INSERT INTO tea VALUES (1, 'Sencha'), (2, 'Assam')"
        )
    return db.bot(write=write, more=f'[notices]\nreview_url = "{REVIEW_URL}/"\n{routes}', **named)


def rename(bot, summary="Rename the teas"):
    return ok(bot.propose_write(summary, "UPDATE tea SET name = name || ' Oolong'"))


def make_due(db):
    db.execute("UPDATE countersign.outbox_items SET due_at = now() WHERE due_at IS NOT NULL")


def outbox(db, columns="delivery"):
    return db.all(f"SELECT {columns} FROM countersign.outbox ORDER BY queued_at, route, recipient")
