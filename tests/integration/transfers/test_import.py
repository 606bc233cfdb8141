"""An import is a proposal: matched, previewed, confirmed and undone."""

from tests.harness import ok, refused
from tests.integration.transfers.conftest import after, counts, imported, notes, places

MIXED = "id,full_name,fee\n1,Ada,6.5\n2,Bo,8\n,Cy,9\n"


def test_rows_are_added_updated_or_left_and_undo_takes_it_all_back(people):
    bot, before = people.bot(), people.contents()
    preview = bot.import_records("member", MIXED)
    assert counts(preview) == (1, 1, 1) and preview["row_count"] == 2
    assert after(preview) == [{"fee": 8}, {"full_name": "Cy", "zip": None, "fee": 9, "born": None}]
    assert people.contents() == before
    change = ok(bot.confirm_write(preview["pending_id"]))
    assert people.all("SELECT full_name, zip, fee FROM member ORDER BY id") == [
        ("Ada", "01234", 6.5),
        ("Bo", None, 8),
        ("Cy", None, 9),
    ]
    assert bot.confirm_write(preview["pending_id"]) == change
    assert people.value("SELECT payload FROM countersign.proposals") is None
    ok(bot.undo_write(change["undo_id"]))
    assert people.contents() == before
    assert [tool for tool, *_ in people.usage()] == ["import_records", "confirm_write", "confirm_write", "undo_write"]


def test_the_key_needs_no_index_and_an_ambiguous_match_is_an_error(people):
    bot = people.bot()
    data = "full_name,fee\nAda,1\nCy,2\n"
    assert counts(imported(bot, "member", data, ["Full Name"])) == (1, 1, 0)
    again = imported(bot, "member", data, ["full_name"])
    assert counts(again) == (0, 0, 2) and again["row_count"] == 0
    people.execute("INSERT INTO member (full_name) VALUES ('Ada')")
    assert places(bot.import_records("member", data + "Di,1\nDi,2\n,3", ["full_name"])) == [
        (2, "full_name", "Ada"),
        (4, "full_name", "Di"),
        (5, "full_name", "Di"),
        (6, "full_name", None),
    ]
    assert places(bot.import_records("member", "id,fee\n1,1\n01,2")) == [(2, "id", "1"), (3, "id", "01")]
    assert counts(bot.import_records("member", "full_name,zip,fee\nAda,01234,3", ["full_name", "zip"])) == (0, 1, 0)


def test_without_a_key_every_row_is_added_and_the_reply_says_so(people):
    people.create("CREATE TABLE log (line text); CREATE TABLE sku (code text PRIMARY KEY, name text)")
    bot = people.bot()
    reply = bot.import_records("member", "full_name\nAda")
    assert counts(reply) == (1, 0, 0) and "has no id, so every row is added" in notes(reply)
    assert counts(bot.import_records("log", "line\na\na")) == (2, 0, 0)
    assert counts(bot.import_records("member", "id,full_name\n7,Ada", [])) == (1, 0, 0)
    assert "has no code" in refused(bot.import_records("sku", "name\nx"), "invalid_argument")["message"]


def test_the_rows_are_matched_again_at_confirm(people):
    bot = people.bot()
    waiting = ok(bot.import_records("member", "full_name,fee\nAda,6.5\nCy,2", ["full_name"]))["pending_id"]
    people.execute("UPDATE member SET fee = 0; INSERT INTO member (full_name) VALUES ('Cy'), ('Cy')")
    assert places(bot.confirm_write(waiting)) == [(3, "full_name", "Cy")]
    people.execute("DELETE FROM member WHERE id = (SELECT max(id) FROM member)")
    fresh = refused(bot.confirm_write(waiting), "rows_changed")["preview"]
    assert [(part["verb"], part["row_count"]) for part in fresh["statements"]] == [("UPDATE", 2)]
    assert ok(bot.confirm_write(waiting))["row_counts"] == {"inserted": 0, "updated": 2, "deleted": 0}


def test_problems_of_every_kind_come_together_and_nothing_is_saved(db):
    db.create(
        """CREATE TYPE size AS ENUM ('S', 'L'); CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'no');
           CREATE TABLE item (
               id int PRIMARY KEY, name varchar(5) NOT NULL UNIQUE, price numeric(4, 2) CHECK (price > 0),
               size size, code code, sold date, parent int REFERENCES item DEFERRABLE INITIALLY DEFERRED)"""
    )
    lines = [
        "id,name,price,size,code,sold,parent",
        "1,good,1,S,a,2027-01-01,",
        "2,too long,cheap,M,long,2027-02-30,",
        '3,"a\nb",100,,no,,',
        "4,,1,,,,",
        "5,good,1,,,,",
        "6,minus,-1,,,,",
        "7,child,1,,,,99",
        "8,short",
        "9,wide,1,,,,,more",
        "1.5,half,1,,,,",
        "11,early,1,,,,12",
        "12,late,1,,,,",
    ]
    bot = db.bot()
    reply = bot.import_records("item", "\n".join(lines))
    assert sorted(places(reply), key=str) == sorted(
        [
            *[(3, "name", "too long"), (3, "price", "cheap"), (3, "size", "M"), (3, "code", "long")],
            *[(3, "sold", "2027-02-30"), (4, "price", "100"), (4, "code", "no"), (6, "name", None)],
            *[(7, "name", "good"), (8, "price", "-1"), (9, "parent", "99"), (10, None, "8,short")],
            *[(11, None, "9,wide,1,,,,,more"), (12, "id", "1.5")],
        ],
        key=str,
    )
    assert 'Line 3, column price, value "cheap"' in reply["error"]["message"]
    assert places(bot.import_records("item", "id,name,price\n1,a,0\n2,b,1\n3,c,0"), "database_error") == [
        (2, "price", "0"),
        (4, "price", "0"),
    ]
    assert db.contents() == {"item": []} and not db.value("SELECT count(*) FROM countersign.proposals")


def test_hidden_columns_and_filtered_rows_show_nowhere(db):
    db.create(
        """CREATE TABLE acct (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant int NOT NULL DEFAULT 1, name text,
                              note text, secret text DEFAULT 'pin-0', CHECK (note <> secret));
           INSERT INTO acct (tenant, name, secret) VALUES (1, 'Ada', 'pin-1'), (2, 'Ada', 'pin-2'), (2, 'Bo', 'pin-3');
           CREATE TABLE sealed (secret serial PRIMARY KEY, name text)"""
    )
    scope = 'hide = ["secret"]\ninsert = true\nupdate = true'
    bot = db.bot({"acct": f'{scope}\nwhere = "tenant = 1"', "sealed": scope})

    for withheld, absent, attempt in (
        ("secret", "absent", lambda name: bot.import_records("acct", f"name,{name}\nAda,x")),
        ("secret", "absent", lambda name: bot.import_records("acct", "name\nAda", [name])),
        ("003", "999", lambda number: bot.import_records("acct", f"id,name\n{number},Bo")),
    ):
        error = refused(attempt(withheld), "invalid_argument")
        assert str(error).replace(withheld, absent) == str(attempt(absent)["error"])
    assert "secret" not in str(bot.import_records("acct", "name,secrt\nAda,x"))
    assert "secret" not in str(ok(bot.import_records("sealed", "name\nAda")))
    failed = bot.import_records("acct", "name,note\nAda,pin-1", ["name"])
    assert places(failed, "database_error") == [(2, None, None)] and "secret" not in str(failed)
    outside = bot.import_records("acct", "name,tenant\nCy,1\nAda,2", ["name"])
    assert places(outside, "out_of_scope") == [(3, None, None)]
    change = imported(bot, "acct", "name,note,tenant\nAda,x,\nBo,y,", ["name"])
    assert counts(change) == (1, 1, 0) and "pin" not in str(change)
    assert db.all("SELECT tenant, name, note FROM acct ORDER BY id") == [
        (1, "Ada", "x"),
        (2, "Ada", None),
        (2, "Bo", None),
        (1, "Bo", "y"),
    ]


def test_a_column_that_may_not_be_written_may_stand_in_the_file_unchanged(people):
    bot = people.bot({"member": 'update = ["fee"]'})
    assert counts(bot.import_records("member", "id,full_name,fee\n1,Ada,1")) == (0, 1, 0)
    assert places(bot.import_records("member", "id,full_name,fee\n1,Eve,1\n9,Cy,1"), "out_of_scope") == [
        (2, "full_name", "Eve"),
        (3, "id", "9"),
    ]
    bot = people.bot({"member": 'insert = ["full_name"]'})
    assert counts(bot.import_records("member", "full_name,fee\nCy,")) == (1, 0, 0)
    assert counts(bot.import_records("member", "id,full_name\n1,Ada")) == (0, 0, 1)
    assert places(bot.import_records("member", "full_name,fee\nCy,1"), "out_of_scope") == [(2, "fee", "1")]
    waiting = ok(bot.import_records("member", "full_name,fee\nCy,"))["pending_id"]
    bot = people.bot({"member": 'insert = ["full_name"]\nhide = ["fee"]'})
    refused(bot.confirm_write(waiting), "out_of_scope")
    bot = people.bot({"member": ""})
    refused(bot.import_records("member", "id\n1"), "out_of_scope")
    assert "import_records" not in [tool["name"] for tool in bot.list_tools()["tools"]]


def test_an_approver_sees_what_the_import_is(people):
    bot, carol = people.bot(write="review"), people.login("carol")
    data = MIXED + "".join(f",New {number},1\n" for number in range(30))
    proposal = ok(bot.import_records("member", data, summary="Fees for 2027"))
    ((kind, summary, sql),) = carol.all("SELECT kind, summary, sql FROM countersign.pending_proposals")
    assert (kind, summary) == (
        "import",
        "Import 33 rows into public.member, matched on id: 31 added, 1 updated, 1 unchanged. "
        "The agent says: Fees for 2027",
    )
    assert "UPDATE public.member" in sql and "(DEFAULT, 'Cy', '9')" in sql and "and 11 more rows" in sql
    refused(bot.confirm_write(proposal["pending_id"], True), "approval_required")
    assert ok(carol.approve(proposal))["row_count"] == 32


def test_a_held_dry_run_is_held_for_an_import_too(people):
    bot = people.bot({"member": "insert = true\nupdate = true\nhold_dry_run = true"})
    assert ok(bot.import_records("member", "full_name\nCy"))["preview_id"] is None
    assert places(bot.import_records("member", "full_name,fee\nCy,1\nDi,x")) == [(3, "fee", "x")]
    assert people.value("SELECT last_value FROM member_id_seq") == 2
    assert ok(bot.import_records("member", "id,full_name\n1,Ada"))["needs_approver"]


def test_limits_and_switches_hold(people):
    bot = people.bot(import_rows=6, sql_bytes=100)
    six = "full_name\n" + "".join(f"Member {number}\n" for number in range(6))
    refused(bot.confirm_write(ok(bot.import_records("member", six))["pending_id"]), "bulk_not_allowed")
    refused(bot.import_records("member", six + "One more"), "too_many_rows")
    refused(bot.import_records("member", '"' + "x" * 8_000_000), "too_large")
    refused(bot.import_records("member", "full_name\n" + "x," * 30_000), "too_large")
    refused(bot.import_records("member", "full_name\n" + ('"",' * 1000 + "\n") * 101 + "Ada"), "too_large")
    people.set_switch(False, "writes")
    refused(bot.import_records("member", six), "switched_off")
    refused(people.bot(write="none").import_records("member", six), "not_permitted")


def test_bad_arguments_are_named(people):
    bot = people.bot()
    for data, named, cause in (
        ("full_name\n", {}, "no rows"),
        ("Ada,1\nBo,2", {}, "No header"),
        ('full_name\nAda\n"Bo\nCy', {}, "Line 3: a cell opens with a quote"),
        ("full_name,Full Name\na,b", {}, "already means full_name"),
        ("full_name,fees\na,1", {}, "Did you mean fee"),
        ("full_name,\na,1", {}, "no heading"),
        (MIXED, {"date_order": "DDD"}, "date_order"),
        (MIXED, {"decimal_mark": ";"}, "decimal_mark"),
        (MIXED, {"column_map": "[1]"}, "column_map"),
        (MIXED, {"column_map": '{"fee": "price"}'}, "column_map names price"),
        (MIXED, {"key_columns": [None]}, "key_columns"),
        (MIXED, {"key_columns": ["zip"]}, "has no zip"),
    ):
        assert cause in refused(bot.import_records("member", data, **named), "invalid_argument")["message"]


def test_empty_cells_defaults_and_computed_columns(db):
    db.create(
        """CREATE TABLE card (id int PRIMARY KEY, state text NOT NULL DEFAULT 'new', note text DEFAULT 'none', n int,
                              twice int GENERATED ALWAYS AS (n * 2) STORED);
           INSERT INTO card VALUES (1, 'old', '', 1), (2, 'old', 'x', 1)"""
    )
    bot = db.bot()
    data = 'id,state,note,n,twice\n1,,,2,0\n2,done,,1,0\n3,,,N/A,0\n4,"","","",0'
    assert counts(imported(bot, "card", data)) == (2, 2, 0)
    assert db.all("SELECT * FROM card ORDER BY id") == [
        (1, "old", "", 2, 4),
        (2, "done", None, 1, 2),
        (3, "new", None, None, None),
        (4, "", "", None, None),
    ]
    assert counts(bot.import_records("card", data)) == (0, 0, 4)


def test_a_stored_file_is_imported_by_name_and_by_its_agent_alone(people):
    other = '[agents.other]\nperson = "bob"\nwrite = "confirm"\napprovers = ["erin"]\ntables.member.insert = true'
    bot, carol = people.bot(more=other), people.login("carol")
    data = "full_name,born\nCy,03/04/2027"
    refused(bot.store_file("bot", "new.csv", data), "not_permitted")
    refused(people.login("erin").store_file("bot", "new.csv", data), "not_found")
    refused(carol.store_file("nobody", "new.csv", data), "not_found")
    ok(carol.store_file("bot", "new.csv", "replaced"))
    ok(carol.store_file("bot", "new.csv", data, date_order="dmy"))
    assert [(file["file_name"], file["begins"]) for file in bot.list_files()["files"]] == [("new.csv", data)]
    assert people.agent("other").list_files()["files"] == []
    refused(people.agent("other").import_file("member", "new.csv"), "not_found")
    reply = bot.import_file("member", "new.csv", date_order="MDY")
    assert after(reply)[0]["born"] == "2027-04-03" and "new.csv, which carol stored" in reply["summary"]
    assert [carol.store_file("bot", str(number), data)["ok"] for number in range(20)] == [True] * 19 + [False]
    people.execute("UPDATE countersign.stored_files SET expires_at = now()")
    refused(bot.import_file("member", "new.csv"), "not_found")
    assert bot.list_files()["files"] == [] and people.maintain()["files_deleted"] == 20
