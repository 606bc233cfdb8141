"""The clients know no tool or kind of proposal by name, so imports, reports and messages pass through them too."""

import pytest

from tests.acceptance.clients.drivers import ITEMS, connect, over_http, price, run, token
from tests.harness import ok, refused

DRAFT = {
    "channel": "email",
    "recipient": "pat@example.com",
    "subject": "<b>Tea</b>",
    "body": "Dear Pat,\n\nIt is in.\u202e",
}


@pytest.fixture(scope="module")
def model(shared_database, gateway):
    with connect(over_http(gateway, token(shared_database.bot({}).dsn))) as model:
        yield model


def test_arrays_and_objects_reach_their_function(shelf, model):
    shelf.bot(ITEMS)
    arguments = {"table_name": "item", "data": "name,Preis\nSencha,8.40", "column_map": {"Preis": "price"}}
    refused(model.call("import_records", **arguments, key_columns=[1]), "invalid_argument")
    proposal = ok(model.call("import_records", **arguments, key_columns=["name"]))
    ok(model.call("confirm_write", pending_id=proposal["pending_id"]))
    assert price(shelf) == "8.40"


def test_a_published_report_is_a_tool_of_its_own_name(shelf, model):
    shelf.bot(ITEMS, agent='saved_queries = ["report"]')
    sql = "SELECT name FROM item WHERE price > :least"
    ok(model.call("save_query", name="dear_teas", purpose="A test", sql=sql, parameters={"least": "numeric"}))
    refused(model.call("dear_teas", least=7), "not_found")
    ok(shelf.login("carol").approve(ok(model.call("publish_query", name="dear_teas"))))
    assert model.call("dear_teas", least=7.5)["rows"] == [["Sencha"]]
    assert model.tools()["dear_teas"].input_schema["required"] == ["least"]


def test_the_person_is_asked_with_the_text_of_a_message(db, model):
    db.bot({}, agent='messages = ["email"]')
    message_id = ok(model.call("draft_message", **DRAFT | {"body": "Dear Pat,\nTo: nobody"}))["message_id"]
    model.answer = lambda: "decline"
    refused(model.call("confirm_send", message_id=message_id), "declined")
    assert "To:\n  | pat@example.com" in model.questions[-1]
    assert "  | Dear Pat,\n  | To: nobody" in model.questions[-1]
    model.answer = lambda: "accept"
    assert ok(model.call("confirm_send", message_id=message_id))["state"] == "committed"

    db.bot({}, write="none", agent='messages = ["email"]')
    refused(
        model.call("confirm_send", message_id=ok(model.call("draft_message", **DRAFT))["message_id"]),
        "approval_required",
    )


def test_an_approver_reads_a_message_before_releasing_it(db, carol):
    bot = db.bot({}, write="review", agent='messages = ["email"]')
    message_id = ok(bot.draft_message(**DRAFT))["message_id"]
    page = carol.get("/").text
    for part in ("pat@example.com", "&lt;b&gt;Tea&lt;/b&gt;", "Dear Pat,", "\\u202e", "Can't be undone"):
        assert part in page
    assert "Take over" not in page
    screen = run(db.server.dsn(db.name, "carol"), "review", typed="a\n").output
    for part in (
        "pat@example.com",
        "<b>Tea</b>",
        "│ Dear Pat,",
        "│ It is in.\\u202e",
        "Can't be undone",
        "[a]pprove and send",
        "Approved. Not sent yet.",
    ):
        assert part in screen
    assert "[t]ake over" not in screen
    assert bot.check_message(message_id)["state"] == "committed"
    assert carol.get("/changes").status_code == 200


def test_a_drop_and_rows_outside_the_scope_are_not_passed_over(shelf, carol):
    shelf.execute(
        """CREATE FUNCTION clear_out() RETURNS void LANGUAGE sql AS 'DELETE FROM public.item';
           REVOKE ALL ON FUNCTION clear_out FROM PUBLIC; GRANT EXECUTE ON FUNCTION clear_out TO alice"""
    )
    bot = shelf.bot({}, write="review", agent='actions = ["public.clear_out"]\nbuild_schema = "work"')
    ok(shelf.login("carol").approve(ok(bot.propose_build("Make", "CREATE TABLE work.scrap (id integer PRIMARY KEY)"))))
    for proposal, part in [
        (bot.propose_build("Tidy", "DROP TABLE work.scrap"), "work.scrap is dropped for good"),
        (bot.start_process("clear_out", "{}"), "3 rows outside the agent"),
    ]:
        pending_id = ok(proposal)["pending_id"]
        assert part in carol.get(f"/proposals/{pending_id}").text
        assert part in run(shelf.server.dsn(shelf.name, "carol"), "proposals", "show", pending_id).output
