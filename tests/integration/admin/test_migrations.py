"""The application's own migrations go through, and access fails closed afterwards."""

import psycopg
import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.admin.conftest import columns

HIDDEN = f'hide = ["email", "passwordHash"]\n{EVERYTHING}'
FILTERED = f'{HIDDEN}\nwhere = "club = 1"'


@pytest.fixture(params=[HIDDEN, FILTERED], ids=["hidden", "filtered"])
def bot(request, club):
    club.execute("DROP VIEW member_list")
    bot = club.bot({"member": request.param})
    bot.write("UPDATE member SET name = 'Anne' WHERE id = 1")
    return bot


def test_a_new_column_starts_hidden(club, bot):
    club.execute("ALTER TABLE member ADD salary int DEFAULT 5")
    assert columns(bot, "member") == ["id", "club", "name"]
    refused(bot.propose("UPDATE member SET salary = 6"), "out_of_scope")
    assert "salary" not in str(ok(bot.propose("INSERT INTO member (club) VALUES (1)")))


def test_the_scope_follows_renames_even_when_two_columns_swap_names(club, bot):
    club.execute(
        "ALTER TABLE member RENAME name TO x; ALTER TABLE member RENAME email TO name; ALTER TABLE member "
        "RENAME x TO email; ALTER TABLE member RENAME TO person"
    )
    club.create("CREATE TABLE member (secret text)")
    reply = ok(bot.run_sql("SELECT * FROM person WHERE id = 1"))
    assert ([column["name"] for column in reply["columns"]], reply["rows"]) == (
        ["id", "club", "email"],
        [[1, 1, "Anne"]],
    )
    refused(bot.run_sql("TABLE member"), "out_of_scope")


def test_retyping_and_dropping_need_at_most_one_call(club, bot):
    club.execute(
        "SELECT countersign.release_table('member'); ALTER TABLE member ALTER name TYPE varchar(9), ALTER club "
        "TYPE bigint, DROP email"
    )
    assert bot.rows("SELECT * FROM member WHERE id = 1") == [[1, 1, "Anne"]]
    bot.write("UPDATE member SET name = 'Annie' WHERE id = 1")
    club.execute("DROP TABLE fee; SELECT countersign.release_table('member'); DROP TABLE member")
    club.create("CREATE TABLE member (id int)")
    refused(bot.run_sql("TABLE member"), "out_of_scope")
    assert columns(club.bot({"member": ""}), "member") == ["id"]


def test_a_table_without_a_filter_needs_no_call(club):
    bot = club.bot({"member": HIDDEN})
    bot.write("DELETE FROM member WHERE id = 1")
    club.execute("ALTER TABLE member ALTER club TYPE text, DROP email")
    assert bot.rows("SELECT club FROM member") == [["2"]]


REPLACE_COLUMN = "ALTER TABLE member RENAME club TO old_club; ALTER TABLE member ADD club int DEFAULT 1"


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE member DROP club CASCADE",
        REPLACE_COLUMN,
        f"SELECT countersign.release_table('member'); {REPLACE_COLUMN}",
        "ALTER TABLE open RENAME club TO x; ALTER TABLE open RENAME level TO club; ALTER TABLE open RENAME x TO level",
        "ALTER TABLE open RENAME TO closed; CREATE TABLE open AS SELECT 2 AS club, 5 AS level",
    ],
    ids=["dropped", "replaced", "released and replaced", "swapped", "table replaced"],
)
def test_a_filter_whose_names_have_changed_their_meaning_closes_the_table(club, migration):
    club.create("CREATE TABLE open AS SELECT 1 AS club, 2 AS level")
    bot = club.bot({"member": 'where = "club IN (SELECT o.club FROM open o WHERE level > 0)"'})
    assert bot.rows("SELECT name FROM member") == [["Ann"]]
    club.execute(migration)
    assert "row filter" in refused(bot.run_sql("TABLE member"), "out_of_scope")["message"]
    assert not club.doctor()["ok"]


def test_applying_again_gives_the_filter_its_new_meaning(club):
    club.bot({"member": FILTERED}).rows("TABLE member")
    club.execute(REPLACE_COLUMN)
    assert club.bot({"member": FILTERED}).rows("SELECT name FROM member ORDER BY 1") == [["Ann"], ["Ben"]]


def test_the_tables_owner_can_release_it_and_nobody_else(club):
    club.execute("DROP VIEW member_list; ALTER TABLE member OWNER TO bob")
    club.bot({"member": FILTERED}).rows("TABLE member")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        club.login("sam").release_table("member")
    assert club.login("bob").release_table("member")["released"] == 1
    club.login("bob").execute("ALTER TABLE member DROP name")


def test_the_application_writes_as_before_and_leaves_no_snapshots(club):
    club.bot()
    club.execute("GRANT ALL ON member TO sam")
    with club.login("sam").connection.cursor().copy("COPY member (id, name) FROM STDIN") as copy:
        copy.write_row((9, "Cy"))
    assert club.login("sam").execute("DELETE FROM member").rowcount == 3
    assert club.value("SELECT count(*) FROM countersign.captured_rows") == 0
