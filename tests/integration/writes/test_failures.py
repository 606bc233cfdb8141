"""An error names its cause, and shows nothing that the scope withholds."""

from tests.harness import EVERYTHING, refused
from tests.integration.writes.conftest import trigger


def test_the_error_of_a_row_filter_does_not_quote_a_row_outside_it(items):
    items.execute("UPDATE item SET name = CASE id WHEN 2 THEN 'secret' ELSE '1' END")
    bot = items.bot({"item": f'{EVERYTHING}\nwhere = "name::int = 1"'})
    for reply in (bot.run_sql("SELECT id FROM item"), bot.propose("DELETE FROM item")):
        assert "secret" not in str(refused(reply, "database_error"))
    assert (
        '"two"' in refused(bot.run_sql("SELECT 'two'::text::int FROM item WHERE id = 1"), "database_error")["message"]
    )


def test_a_triggers_message_is_withheld_only_where_it_could_quote_what_is_hidden(items):
    items.execute(trigger("guard", "BEFORE DELETE ON item", "RAISE 'it costs %', OLD.price;"))
    assert "it costs 2.99" in refused(items.agent("bot").propose("DELETE FROM item"), "database_error")["message"]
    bot = items.bot({"item": f'{EVERYTHING}\nhide = ["price"]'})
    assert "2.99" not in str(refused(bot.propose("DELETE FROM item"), "database_error"))


def test_a_built_in_written_in_sql_is_not_taken_for_the_applications(items):
    error = refused(items.agent("bot").run_sql("SELECT xpath('//[', '<a/>')"), "database_error")
    assert error["message"] == "invalid XPath expression"
