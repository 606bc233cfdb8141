from decimal import Decimal

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.harness import ok, refused
from tests.integration.builds.support import details
from tests.integration.saved.support import apply, publish, save


def reports(bot):
    return {tool["name"]: tool for tool in bot.list_tools()["tools"] if tool.get("report")}


def test_a_reader_drafts_a_report_and_only_an_approver_makes_it_a_tool(db, bot):
    apply(db, kinds=["report"], write="none")
    sql = "SELECT item FROM sale WHERE day >= :since ORDER BY id LIMIT :top;"
    declared = {"since": "date", "top": {"type": "integer", "default": 10, "description": "How many."}}
    assert ok(save(bot, sql, declared))["columns"] == ["item"]
    since = Jsonb({"since": "2026-01-15"})
    assert bot.try_query("q", since)["rows"] == [["pot"]]
    refused(bot.run_report("q", since), "approval_required")
    waiting = ok(bot.publish_query("q"))
    assert (details(waiting)["SQL"], details(waiting)["Reads"]) == (sql, "public.sale")
    refused(bot.approve_write(waiting["pending_id"], waiting["preview_id"]), "not_permitted")
    assert reports(bot) == {}
    approval = waiting["pending_id"], waiting["preview_id"]
    assert ok(db.login("carol").approve_write(*approval)) == db.login("carol").approve_write(*approval)
    assert reports(bot)["q"]["input_schema"] == {
        "type": "object",
        "properties": {
            "since": {"type": "string", "format": "date", "description": "(date)"},
            "top": {"type": "integer", "description": "(integer) How many. Default: '10'."},
        },
        "required": ["since"],
        "additionalProperties": False,
    }
    assert not {"run_report", "run_scheduled", "refresh_pipeline"} & {t["name"] for t in bot.list_tools()["tools"]}
    assert bot.run_report("q", Jsonb({"since": "2026-01-01", "top": 1}))["rows"] == [["tea"]]
    assert db.usage("tool, result, row_count")[-1] == ("run_report", "ok", 1)


def test_what_is_published_is_what_was_reviewed(db, bot):
    apply(db, write="direct")
    carol = db.login("carol")
    ok(save(bot, "SELECT 1"))
    replaced, waiting = ok(bot.publish_query("q")), ok(bot.publish_query("q"))
    assert bot.check_proposal(replaced["pending_id"])["state"] == "cancelled"
    refused(bot.confirm_write(waiting["pending_id"]), "approval_required")
    ok(save(bot, "SELECT 2"))
    ok(carol.approve(waiting))
    assert (bot.run_report("q")["rows"], bot.try_query("q")["rows"]) == ([[1]], [[2]])
    (shown,) = bot.list_queries("q")["queries"]
    assert (shown["published_version"], shown["working_version"], shown["published"]["sql"]) == (1, 2, "SELECT 1")
    waiting = ok(bot.publish_query("q"))
    assert details(waiting)["Replaces version 1"] == "SELECT 1"
    ok(carol.approve(waiting))
    assert ok(save(bot, "SELECT 2"))["working_version"] == 2
    refused(bot.publish_query("q"), "invalid_argument")
    ok(save(bot, "SELECT 3"))
    waiting = ok(bot.publish_query("q"))
    ok(bot.delete_query("q"))
    ok(save(bot, "SELECT 4"))
    refused(carol.approve_write(waiting["pending_id"], waiting["preview_id"]), "not_waiting")


def test_everything_is_asked_again_at_approval(db, bot):
    carol = db.login("carol")
    ok(save(bot, "SELECT * FROM sale"))
    waiting = ok(bot.publish_query("q"))
    approve = (waiting["pending_id"], waiting["preview_id"])
    db.set_switch(False)
    refused(carol.approve_write(*approve), "switched_off")
    db.set_switch(True)
    apply(db, kinds=["automation"])
    refused(carol.approve_write(*approve), "not_permitted")
    apply(db, {"sale": ""})
    assert "card" in details(refused(carol.approve_write(*approve), "rows_changed")["preview"])["Columns"]


def test_a_published_report_stays_within_todays_policy(db, bot):
    publish(db, bot, "SELECT sum(amount) FROM sale")
    assert bot.run_report("q")["rows"] == [[35]]
    apply(db, {"sale": 'hide = ["amount"]'}, more='[agents.other]\nperson = "alice"\nsaved_queries = ["report"]')
    refused(bot.run_report("q"), "out_of_scope")
    other = db.agent("other")
    refused(other.run_report("q"), "not_found")
    refused(other.delete_query("q", "bot"), "not_found")
    apply(db, kinds=["automation"])
    refused(bot.run_report("q"), "not_permitted")
    assert reports(bot) == {}
    apply(db, kinds=[])
    refused(save(bot, "SELECT 1"), "not_permitted")
    assert "save_query" not in str(bot.list_tools())


def test_a_value_stays_a_value(db, bot):
    sql = """SELECT :word, ':word é' AS ":word", :words, (ARRAY[1, 2, 3])[2:id+1], count(*) -- :word
             FROM sale WHERE id = 1 AND item <> :word GROUP BY id /* :other */"""
    publish(db, bot, sql, {"word": "text", "words": "text[]"})
    for word in ("'; DELETE FROM sale; --", "\\' OR true", '", NULL, "{', ":words", "NULL", "$$", "\n*/ 名", ""):
        got = bot.run_report("q", Jsonb({"word": word, "words": [word, None]}))
        assert ok(got)["rows"] == [[word, ":word é", [word, None], [2], 1]]
    ok(save(bot, "SELECT :n, 1-:i, :b, :t::date", {"n": "numeric", "i": "bigint", "b": "boolean", "t": "timestamp"}))
    exact = '{"n": 0.1234567890123456789012345678901, "i": -9007199254740995, "b": false, "t": null}'
    assert bot.try_query("q", exact)["rows"] == [
        [Decimal("0.1234567890123456789012345678901"), 9007199254740996, False, None]
    ]


def test_bad_arguments_are_named(db, bot):
    ok(save(bot, "SELECT :day, :ids, :text", {"day": "date", "ids": "int[]", "text": {"type": "text", "default": ""}}))
    good = {"day": "2026-01-01", "ids": [1]}
    for arguments, cause in [
        ({"ids": [1]}, "needs a value for day"),
        (good | {"days": 1}, "no parameter days"),
        (good | {"day": "2026-02-30"}, "day must be of type date"),
        (good | {"ids": 1}, "not a list"),
        (good | {"ids": [1.5]}, "ids must be of type integer[]"),
        (good | {"text": {"a": 1}}, "text must be of type text"),
        ([1], "must be a JSON object"),
    ]:
        assert cause in refused(bot.try_query("q", Jsonb(arguments)), "invalid_argument")["message"]
    assert (
        "With its values" in refused(bot.try_query("q", Jsonb(good | {"text": "x" * 30_000})), "too_large")["message"]
    )
    assert "Did you mean q?" in refused(bot.try_query("Q"), "not_found")["hint"]


def test_a_draft_is_checked_against_the_database_and_the_scope(db, bot):
    automation = {"kind": "automation", "schedule": "@daily"}
    for code, sql, named in [
        ("out_of_scope", "SELECT card FROM sale", {}),
        ("out_of_scope", "TABLE payroll", {}),
        ("invalid_sql", "SELECT nothing FROM sale", {}),
        ("invalid_sql", "SELECT 'open", {}),
        ("invalid_sql", r"SELECT E'\ud800é'", {}),
        ("invalid_sql", "SELECT $1", {}),
        ("invalid_sql", "SELECT * FROM sale WHERE day = :n", {"parameters": {"n": "integer"}}),
        ("function_not_allowed", "SELECT :n::regclass", {"parameters": {"n": "text"}}),
        ("function_not_allowed", "SELECT countersign.propose_write('a', 'DELETE FROM sale')", automation),
        ("statement_not_allowed", "DELETE FROM sale", automation),
        ("statement_not_allowed", "WITH gone AS (DELETE FROM sale RETURNING id) TABLE gone", automation),
        ("statement_not_allowed", "SELECT 1; SELECT 2", {}),
        ("too_large", "SELECT 1 -- " + "x" * 21_000, {}),
        ("too_large", "SELECT 1", {"parameters": {f"p{n}": "text" for n in range(21)}}),
        ("invalid_argument", "SELECT 1 WHERE 1 = :n", {}),
        ("invalid_argument", "SELECT 1 LIMIT :n", {}),
        ("invalid_argument", "SELECT 1", {"parameters": {"n": "text"}}),
        ("invalid_argument", "SELECT :n", {"parameters": {"n": "text); SELECT (1"}}),
        ("invalid_argument", "SELECT :n", {"parameters": {"n": {"type": "date", "default": "soon"}}}),
        ("invalid_argument", "SELECT :n", {"parameters": {"n": {"type": "date", "defualt": None}}}),
        ("invalid_argument", "SELECT :n", {"parameters": {"n": "date"}} | automation),
        ("invalid_argument", "SELECT 1", {"name": "run_sql"}),
        ("invalid_argument", "SELECT 1", {"name": "Top sales"}),
        ("invalid_argument", "SELECT 1", {"kind": "reprot"}),
        ("invalid_argument", "SELECT 1", {"kind": "automation"}),
        ("invalid_argument", "SELECT 1", {"kind": "pipeline"}),
        ("invalid_argument", "SELECT 1", {"schedule": "@daily"}),
        ("invalid_argument", "SELECT 1", {"time_zone": "UTC"}),
        ("invalid_argument", "SELECT 1", {"target_table": "sale"} | automation),
        ("invalid_argument", "SELECT 1", automation | {"time_zone": "../../etc/passwd"}),
        ("invalid_argument", "SELECT 1", automation | {"schedule": "* * * * * *"}),
        ("invalid_argument", "SELECT 1", automation | {"schedule": "0 25 * * *"}),
        ("invalid_argument", "SELECT 1", automation | {"schedule": "0 0 */31 2 mon#5"}),
    ]:
        assert save(bot, sql, **named).get("error", {}).get("code") == code, (sql, named)
    assert bot.list_queries()["queries"] == []


def test_an_agent_has_at_most_fifty_queries(db, bot):
    ok(save(bot, "SELECT 1"))
    db.execute(
        "INSERT INTO countersign.query_definitions (agent_id, name, working)"
        " SELECT agent_id, name || n, working FROM countersign.query_definitions, generate_series(1, 49) AS n"
    )
    refused(save(bot, "SELECT 1", name="more"), "too_large")
    ok(save(bot, "SELECT 2"))


def test_slips_in_the_policy_are_named(db):
    for agent, cause in [
        ('saved_queries = ["reports"]', "must be one of"),
        ('saved_queries = ["pipeline"]', "a pipeline refreshes"),
        ("pipeline_rows = 0", "must be between"),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            db.apply_policy(db.policy({}, agent=agent))
    alone = '[agents.bot]\nperson = "alice"\nsaved_queries = ["report"]'
    assert "no approver" in db.apply_policy(alone, True)["warnings"][0]
