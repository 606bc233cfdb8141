"""Every copy of data can be erased by the id that its view shows."""

import psycopg
import pytest

from tests.harness import ok, refused
from tests.integration.messages.support import messenger, release
from tests.integration.processes.conftest import SCHEMA, bot_with, confirmed
from tests.integration.saved.support import apply, publish, time_passes

NAME = "Lovelace"


def holders(db):
    """Countersign's tables in which the name occurs."""
    tables = db.all("SELECT format('countersign.%I', tablename) FROM pg_tables WHERE schemaname = 'countersign'")
    return [t for (t,) in tables if db.value(f"SELECT bool_or(strpos(r::text, '{NAME}') > 0) FROM {t} r")]


def test_evidence_exports_and_files_are_erased_one_by_one(db):
    db.create(f"CREATE TABLE person (id int PRIMARY KEY, name text); INSERT INTO person VALUES (1, '{NAME}')")
    bot, carol = db.bot(agent="evidence = true"), db.login("carol")
    sql = f"SELECT name AS \"{NAME}\" FROM person WHERE name = '{NAME}'"
    ok(bot.run_sql(sql, NAME))
    export_id = ok(bot.export_csv(sql))["export_id"]
    ok(carol.store_file("bot", "people.csv", f"name\n{NAME}"))
    ok(bot.run_sql("SELECT 1"))
    ok(carol.store_file("bot", "other.csv", "name\nBo"))
    assert len(holders(db)) == 3
    for (usage_id,) in db.all("SELECT usage_id FROM countersign.evidence WHERE strpos(sql, %s) > 0", NAME):
        assert "evidence" in db.agentctl("forget", usage_id).stdout
    assert db.forget(export_id.upper())["erased"] == "export"
    assert db.forget(db.value("SELECT file_id FROM countersign.files WHERE file_name ~ 'people'"))["erased"] == "file"
    assert holders(db) == []
    refused(bot.fetch_export(export_id), "not_found")
    assert db.all("SELECT sql FROM countersign.evidence") == [("SELECT 1",)]
    assert [file["file_name"] for file in ok(bot.list_files())["files"]] == ["other.csv"]
    for unknown in ("0", "9" * 30, None):
        with pytest.raises(psycopg.errors.NoDataFound):
            db.forget(unknown)


def test_a_runs_result_or_error_is_erased_and_its_record_stays(db):
    db.create(
        f"""CREATE TABLE sale (id int PRIMARY KEY, branch int, item text, amount numeric, day date, card text);
            INSERT INTO sale VALUES (1, 1, '{NAME}')"""
    )
    apply(db)
    bot = db.agent("bot")
    publish(db, bot, "SELECT item, 1 / (2 - id) AS n FROM sale", kind="automation", schedule="0 7 * * *")
    ok(bot.resume_query("q"))
    for _ in range(2):
        time_passes(db)
        db.run_due()
        db.execute("UPDATE sale SET id = 2")
    assert holders(db) == ["countersign.query_run_records"]
    assert db.all("SELECT countersign.forget(run_id)->>'erased' FROM countersign.query_runs") == [("run",)] * 2
    assert holders(db) == []
    failed, good = ok(bot.list_runs("q"))["runs"]
    assert (failed["error"]["message"], good["result"]) == ("(forgotten)", {"forgotten": True, "row_count": 1})


def test_a_task_is_erased_unless_an_undo_could_reopen_it(db):
    db.create(SCHEMA)
    bot = bot_with(db, "book")
    first, second = (db.open_task("alice", f"Call {NAME}", "book", '{"payment_id": 1}')["task_id"] for _ in range(2))
    change = confirmed(bot, bot.complete_task(second, '{"entry": "called"}'))
    assert db.forget(first)["erased"] == "task"
    assert ok(bot.list_tasks())["tasks"] == []
    with pytest.raises(psycopg.errors.ObjectInUse, match=change["undo_id"]):
        db.forget(second)
    db.forget(change["undo_id"])
    assert holders(db) == []


def test_a_providers_answer_goes_with_its_message(db):
    message_id = release(messenger(db))
    db.claim_message(["email", "sms"])
    db.report_delivery(message_id, 1, "failed", f"550 No mailbox for {NAME}")
    assert holders(db) == ["countersign.deliveries"]
    db.forget(message_id)
    assert holders(db) == []
