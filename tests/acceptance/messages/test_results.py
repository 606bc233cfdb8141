"""An automation's result, from its schedule to its person's inbox."""

import csv
import json

from tests.harness import ok, refused
from tests.integration.notices.support import make_due, outbox
from tests.integration.saved.support import publish, time_passes

DAILY = {"kind": "automation", "schedule": "0 7 * * *", "deliver": True}


def reporter(db, **named):
    return db.bot(agent='saved_queries = ["automation", "report"]', **named)


def scheduled(db, bot, name, sql, **named):
    publish(db, bot, sql, name=name, **DAILY | named)
    ok(bot.resume_query(name))


def test_each_result_and_each_failure_reaches_the_person_once(db, mail, work):
    db.create(
        """CREATE TABLE sale (id int, note text, total numeric);
           INSERT INTO sale VALUES (1, '=1+1', -0.000000012345678901234567890), (2, E'Grüße,\\n"x"', NULL);
           INSERT INTO sale VALUES (3, '', 3)"""
    )
    bot = reporter(db, read_rows=2)
    scheduled(db, bot, "sales", "SELECT * FROM sale ORDER BY id")
    scheduled(db, bot, "broken", "SELECT 1 / (id - 1) FROM sale")
    scheduled(db, bot, "kept", "SELECT 1", deliver=False)
    time_passes(db)
    log = work() + work()
    broken, sales = sorted(mail.inbox, key=lambda email: email["Subject"])
    assert (broken["Subject"], "division by zero" in broken.get_content()) == ("broken failed", True)
    assert (sales["To"], sales["Subject"]) == ("alice@example.com", "sales: the first 2 rows")
    for part in ("id | note", "1  | =1+1", "file is incomplete"):
        assert part in sales.get_body().get_content()
    [file] = sales.iter_attachments()
    assert list(csv.reader(file.get_content().removeprefix("\ufeff").splitlines(keepends=True))) == [
        ["id", "note", "total"],
        ["1", "'=1+1", "-0.000000012345678901234567890"],
        ["2", 'Grüße,\n"x"', ""],
    ]
    assert "1+1" not in json.dumps(log)


def test_a_result_goes_only_while_all_that_allowed_it_still_holds(db, mail, work):
    db.create("CREATE TABLE sale (id int)")
    scheduled(db, reporter(db), "sales", "SELECT * FROM sale")

    def run():
        time_passes(db)
        return db.run_due()["ran"]["run_id"]

    run()
    db.set_switch(False, "messages")
    work()
    assert (mail.inbox, outbox(db, "note")) == ([], [("Messages are switched off.",)])
    db.set_switch(True, "messages")
    make_due(db)
    work()
    for change, cause in [
        (db.forget, "erased"),
        (lambda _: db.execute("REVOKE ALL ON sale FROM alice"), "may read"),
        (lambda _: reporter(db, read_rows=7), "The policy"),
        (lambda _: db.revoke_key("bot"), "revoked"),
        (lambda _: db.login("carol").pause_query("sales", "bot"), "paused"),
        (lambda _: db.apply_policy(db.export_policy()["policy"].replace("alice@", "eve@")), "address changed"),
    ]:
        db.execute("GRANT ALL ON sale TO alice")
        db.agent("bot")
        ok(db.login("carol").resume_query("sales", "bot"))
        change(run())
        work()
        assert cause in outbox(db, "note")[-1][0]
    assert [email["Subject"] for email in mail.inbox] == ["sales: 0 rows"]


def test_the_approver_sees_the_address_and_there_must_be_one(db):
    bot = reporter(db)
    ok(bot.save_query("one", "One", "SELECT 1", **DAILY))
    assert "emailed to alice@example.com" in str(ok(bot.publish_query("one"))["details"])
    refused(bot.save_query("one", "One", "SELECT 1", deliver=True), "invalid_argument")
    db.apply_policy(db.export_policy()["policy"].replace('email = "alice@example.com"', ""))
    refused(bot.save_query("one", "One", "SELECT 1", **DAILY), "not_permitted")
