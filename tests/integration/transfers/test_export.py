"""export_csv, fetch_export, and who gets at an export for how long."""

import csv
import io

import psycopg
import pytest

from tests.harness import ok, refused

OTHER = '[agents.other]\nperson = "bob"\napprovers = ["erin"]'


def text(bot, sql):
    return ok(bot.fetch_export(ok(bot.export_csv(sql))["export_id"]))["csv"]


def cells(bot, sql):
    return list(csv.reader(io.StringIO(text(bot, sql), newline="")))


def token(export):
    return export["link"].rpartition("/")[2]


def test_an_export_has_the_scope_of_run_sql(people):
    bot = people.bot({"member": 'hide = ["zip"]\nwhere = "id = 1"'}, write="none", agent="evidence = true")
    assert text(bot, "TABLE member; -- all") == "id,full_name,fee,born\n1,Ada,6.50,1990-12-25\n"
    assert "Ada" in people.login("carol").value("SELECT result->>'csv' FROM countersign.evidence")
    for sql, code in (
        ("SELECT zip FROM member", "out_of_scope"),
        ("TABLE pg_authid", "out_of_scope"),
        ("DELETE FROM member", "statement_not_allowed"),
        ("SELECT pg_sleep(1)", "function_not_allowed"),
        ("SELECT 1 / (id - 1) FROM member", "database_error"),
        ("SELECT FROM member", "invalid_sql"),
    ):
        refused(bot.export_csv(sql), code)
    assert people.usage("tool, row_count")[:2] == [("export_csv", 1), ("fetch_export", 1)]


def test_text_stays_text_and_numbers_stay_numbers(db):
    bot = db.bot({})
    texts = ["=1+1", "+49 30", "-5", "@a", "\tx", "\r=x", "  =x", "'=x"]
    literals = ", ".join("'" + each.replace("'", "''") + "'" for each in texts)
    assert cells(bot, f'SELECT unnest(ARRAY[{literals}]) AS "=h"') == [["'=h"], *([f"'{each}"] for each in texts)]
    sql = r"""SELECT -5 AS n, -1.5::float8 AS n, 9007199254740995, '-1 day'::interval, '=x'::varchar, '=x'::char(2),
                     '"=x"'::jsonb, 'it''s', E'(a\\b,"c"\n)', true, 'ʤ'"""
    assert cells(bot, sql)[1] == [
        *("-5", "-1.5", "9007199254740995", "'-1 days", "'=x", "'=x"),
        *('"=x"', "it's", '(a\\b,"c"\n)', "true", "ʤ"),
    ]
    assert text(bot, "SELECT NULL AS a, '' AS b, NULL::jsonb AS \"c,d\"") == 'a,b,"c,d"\n,"",\n'
    assert cells(bot, r"VALUES (')\(', ''), ('\', ')\\(')")[1:] == [[")\\(", ""], ["\\", ")\\\\("]]
    assert cells(bot, "SELECT NULL::int AS a") == [["a"], [""]]
    assert text(bot, "SELECT 1 AS a WHERE false") == "a\n"


def test_more_than_the_limit_is_refused_and_never_cut(db):
    bot = db.bot({})
    numbers = "SELECT n FROM generate_series(1, {}) AS n ORDER BY n DESC"
    assert cells(bot, numbers.format(10_000))[1:] == [[str(n)] for n in range(10_000, 0, -1)]
    refused(bot.export_csv(numbers.format(10_001)), "too_many_rows")
    refused(bot.export_csv("SELECT repeat('x', 32000001)"), "too_large")
    db.execute("UPDATE countersign.export_files SET bytes = 255999999")
    assert "revoke_export" in refused(bot.export_csv("SELECT 1"), "too_large")["hint"]
    ok(bot.revoke_export(db.value("SELECT export_id FROM countersign.exports")))
    ok(bot.export_csv("SELECT 1"))


def test_an_export_is_for_its_agent_its_person_and_its_approvers(people):
    with pytest.raises(psycopg.Error, match="web_url"):
        people.bot(top='web_url = "review.example.com"')
    bot = people.bot(top='web_url = "https://review.example.com/"', more=OTHER)
    export = ok(bot.export_csv("SELECT full_name FROM member"))
    assert export["link"] == f"https://review.example.com/exports/{token(export)}" and len(token(export)) > 40
    for stranger in (people.agent("other"), people.login("erin")):
        refused(stranger.fetch_export(export["export_id"]), "not_found")
        refused(stranger.revoke_export(export["export_id"]), "not_found")
    refused(bot.fetch_export("not an id"), "not_found")
    for stranger in (people.agent("other"), *map(people.login, ("erin", "bob", "dana"))):
        refused(stranger.download_export(token(export)), "not_found")
    for wrong in (export["export_id"], token(export)[:-1], None):
        refused(people.login("alice").download_export(wrong), "not_found")
    for role in ("alice", "carol"):
        assert ok(people.login(role).download_export(token(export)))["csv"] == "full_name\nAda\nBo\n"
    assert people.usage("tool, user_email, row_count")[-2] == ("download_export", "alice@example.com", 2)
    listed = "SELECT count(*) FROM countersign.exports"
    assert [people.login(role).value(listed) for role in ("carol", "erin")] == [1, 0]


def test_an_export_ends_with_its_time_its_revocation_or_its_policy(people):
    alice, bot = people.login("alice"), people.bot()
    for end, cause in (
        (lambda export: ok(people.login("carol").revoke_export(export["export_id"])), "revoked"),
        (lambda export: people.bot({"member": 'hide = ["zip"]'}), "policy has changed"),
        (lambda export: people.execute("UPDATE countersign.export_files SET expires_at = now()"), "expired"),
    ):
        export = ok(bot.export_csv("TABLE member"))
        end(export)
        assert cause in refused(bot.fetch_export(export["export_id"]), "not_found")["message"]
        assert cause in refused(alice.download_export(token(export)), "not_found")["message"]
    assert people.maintain()["exports_deleted"] == 1
    export = ok(bot.export_csv("TABLE member"))
    people.set_switch(False)
    assert "switched off" in refused(alice.download_export(token(export)), "not_found")["message"]
    people.set_switch(True)
    people.revoke_key("bot")
    assert "key" in refused(alice.download_export(token(export)), "not_found")["message"]


def test_an_export_ends_with_the_persons_right_and_with_the_key(people):
    bot = people.bot()
    export = ok(bot.export_csv("TABLE member"))
    people.execute("REVOKE ALL ON member FROM alice")
    refused(bot.fetch_export(export["export_id"]), "not_found")
    refused(people.login("alice").download_export(token(export)), "not_found")
    people.execute("GRANT ALL ON member TO alice")
    ok(bot.fetch_export(export["export_id"]))
    people.revoke_key("bot")
    refused(people.agent("bot").fetch_export(export["export_id"]), "not_found")
