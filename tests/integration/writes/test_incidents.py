import json

from click.testing import CliRunner

from agentctl.commands.incidents import forget, undo
from tests.harness import ok, refused
from tests.integration.writes.conftest import refused_undo


def run(command, session, *arguments):
    with session.serving():
        return CliRunner().invoke(command, [*arguments, "--dsn", session.dsn])


def test_undo_since_goes_newest_first_and_lists_conflicts_with_the_switch_off(items):
    bot = items.agent("bot")
    bot.write("UPDATE item SET price = 4 WHERE id = 5")
    since = items.value("SELECT clock_timestamp()::text")
    first, edited, last = (
        bot.write(sql)["undo_id"]
        for sql in (
            "UPDATE item SET price = 5 WHERE id = 1",
            "UPDATE item SET price = 5 WHERE id = 2",
            "DELETE FROM item WHERE id = 1",
        )
    )
    items.execute("UPDATE item SET price = 6 WHERE id = 2")
    items.set_switch(False)
    items.revoke_key("bot")
    before, arguments = items.contents(), ("--agent", "bot", "--since", since)
    result = run(undo, items.login("carol"), *arguments, "--dry-run")
    assert (result.exit_code, items.contents()) == (1, before)
    assert 'public.item {"id"' in result.output and "2 can be undone, 1 in conflict." in result.output
    reply = json.loads(run(undo, items, *arguments, "--json").output)
    assert [[change["undo_id"] for change in reply[name]] for name in ("undone", "conflicts")] == [
        [last, first],
        [edited],
    ]
    assert items.all("SELECT id, price::text FROM item WHERE id IN (1, 2, 5) ORDER BY id") == [
        (1, "2.99"),
        (2, "6"),
        (5, "4"),
    ]
    assert "1 undone, 1 in conflict." in run(undo, items, "--agent", "bot", "--since", "2 hours ago").output


def test_undo_since_is_for_the_agents_approvers(items):
    refused(items.agent("bot").undo_since("bot", "2020-01-01"), "not_permitted")
    refused(items.login("carol").undo_since("nobody", "2020-01-01"), "not_found")
    assert run(undo, items, "--agent", "bot").exit_code == 2


def test_the_changes_view_says_who_did_what(items):
    bot, carol = items.bot(write="review"), items.login("carol")
    change = ok(carol.approve(ok(bot.propose_write("Tidy up", "DELETE FROM item WHERE id = 1"))))
    query = "SELECT agent, person, summary, approved_by, row_count, state, undone_by FROM countersign.changes"
    assert carol.all(query) == [("bot", "alice", "Tidy up", "carol", 1, "committed", None)]
    assert "Undone: 1 row." in run(undo, carol, change["undo_id"]).output
    assert carol.all(query) == [("bot", "alice", "Tidy up", "carol", 1, "undone", "carol")]


def test_row_history_follows_a_row_through_a_change_of_key(items):
    bot, carol = items.agent("bot"), items.login("carol")
    bot.write("INSERT INTO item VALUES (8, 'new'), (20, 'other')")
    bot.write("UPDATE item SET id = 9 WHERE id = 8")
    bot.undo_write(bot.write("DELETE FROM item WHERE id = 9")["undo_id"])
    history = ok(carol.row_history("item", '{"id": 9}'))["history"]
    assert [(line["verb"], line["after"], line["undone_by"]) for line in history] == [
        ("INSERT", {"id": 8, "name": "new", "price": 1}, None),
        ("UPDATE", {"id": 9}, None),
        ("DELETE", None, bot.role),
    ]
    refused(carol.row_history("item", '{"name": "new"}'), "invalid_argument")
    refused(carol.row_history("nothing", "1"), "not_found")
    refused(bot.row_history("item", "9"), "not_permitted")
    items.bot({"item": 'hide = ["price"]'})
    assert "price" not in str(ok(carol.row_history("item", "9")))


def test_snapshots_expire_after_undo_days(items):
    change = items.bot(undo_days=2).write("DELETE FROM item WHERE id = 1")
    assert items.value(
        "SELECT date_trunc('hour', undo_until - committed_at + '1s')::text FROM countersign.changes"
    ) == ("2 days")
    items.execute("UPDATE countersign.commits SET undo_until = now()")
    assert "expired" in refused_undo(items, change, "not_undoable")["message"]
    assert items.login("carol").row_history("item", "1")["history"] == []
    items.maintain()
    assert items.value("SELECT count(*) FROM countersign.snapshots") == 0
    assert items.bot(undo_days=0).propose("DELETE FROM item WHERE id = 2")["undo"]["possible"] is False


def test_forget_leaves_nothing_of_a_change_but_who_and_when(db):
    db.create("CREATE TABLE person (email text PRIMARY KEY, name text)")
    bot = db.bot(write="review")
    proposal = ok(bot.propose_write("Add Zelda", "INSERT INTO person VALUES ('zelda@example.com', 'Zelda')"))
    change = ok(db.login("carol").approve(proposal))
    ok(bot.undo_write(change["undo_id"]))

    def mentions():
        tables = db.all("SELECT 'countersign.' || tablename FROM pg_tables WHERE schemaname = 'countersign'")
        return [name for (name,) in tables if db.value(f"SELECT bool_or(t::text ~* 'zelda') FROM {name} AS t")]

    assert "countersign.snapshots" in mentions()
    assert run(forget, db, change["undo_id"]).exit_code == 0
    assert mentions() == []
    assert "erased" in refused_undo(db, change, "not_undoable")["message"]
    assert db.all("SELECT agent, approved_by, erased_at IS NOT NULL FROM countersign.changes") == [
        ("bot", "carol", True)
    ]
    assert run(forget, db, "no such id").exit_code != 0
