"""What becomes of a line that matches no row."""

from tests.harness import ok, refused
from tests.integration.transfers.conftest import counts, notes

DATA = "full_name,fee\nAda,1\nBO,2\nCy,3"
NEAR_MISS = 'Letter case alone keeps 1 line from matching: "BO" on line 3 is "Bo" in the table'


def test_update_only_skips_it_and_never_adds_it_later(people):
    bot = people.bot()
    preview = bot.import_records("member", DATA, ["full_name"], update_only=True)
    assert (counts(preview), preview["skipped"]) == ((0, 1, 0), 2) and "line 3, 4" in preview["summary"]
    ok(bot.confirm_write(preview["pending_id"]))
    assert people.all("SELECT full_name, fee FROM member ORDER BY id") == [("Ada", 1), ("Bo", 7)]

    preview = ok(bot.import_records("member", "full_name,fee\nAda,5", ["full_name"], update_only=True))
    people.execute("DELETE FROM member")
    assert refused(bot.confirm_write(preview["pending_id"]), "rows_changed") and people.all("TABLE member") == []
    assert "key_columns" in refused(bot.import_records("member", DATA, update_only=True), "invalid_argument")["hint"]


def test_update_only_needs_no_right_to_insert_and_works_on_a_stored_file(people):
    bot = people.bot({"member": "update = true"})
    assert "update_only" in refused(bot.import_records("member", DATA, ["full_name"]), "out_of_scope")["message"]
    ok(people.login("carol").store_file("bot", "fees.csv", DATA))
    assert counts(bot.import_file("member", "fees.csv", ["full_name"], update_only=True)) == (0, 1, 0)


def test_a_key_that_differs_only_in_case_is_named_whatever_becomes_of_its_line(people):
    bot = people.bot()
    assert NEAR_MISS in notes(bot.import_records("member", DATA, ["full_name"]))
    assert NEAR_MISS in notes(bot.import_records("member", DATA, ["full_name"], update_only=True))
    assert "case" not in notes(bot.import_records("member", DATA, ["full_name", "fee"]))
    assert '"BO, 7" on line 2' in notes(bot.import_records("member", "full_name,fee\nBO,7", ["full_name", "fee"]))
    people.execute("CREATE UNIQUE INDEX ON member (lower(full_name))")
    assert NEAR_MISS in refused(bot.import_records("member", DATA, ["full_name"]), "database_error")["hint"]
    bot = people.bot({"member": "update = true"})
    assert NEAR_MISS in refused(bot.import_records("member", DATA, ["full_name"]), "out_of_scope")["hint"]


def test_a_row_outside_the_scope_is_no_near_miss(people):
    bot = people.bot({"member": 'update = true\nwhere = "id = 1"'})
    assert "Bo" not in str(refused(bot.import_records("member", DATA, ["full_name"]), "out_of_scope"))
