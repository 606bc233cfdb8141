"""A publisher and a real subscriber, with Countersign on both."""

import json

import pytest

from devtools.server import Server
from tests.harness import ROLES, Database, ok, refused, wait_until

TABLE = "CREATE TABLE item (id int PRIMARY KEY, name text)"
OURS = "SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'countersign'"


@pytest.fixture(scope="module")
def publisher():
    with Server(wal_level="logical") as server:
        server.add_role(*ROLES)
        yield server


@pytest.fixture(scope="module")
def pair(publisher):
    """Subscribed to all tables before the install, which is refused until its fix has been run."""
    with Server() as second, Database(publisher) as source, Database(second) as copy:
        second.add_role(*ROLES)
        source.create(f"{TABLE}; INSERT INTO item VALUES (1, 'tea'); CREATE SCHEMA \"Odd one\"")
        source.execute("CREATE PUBLICATION \"All\" FOR ALL TABLES WITH (publish = 'insert, update, delete')")
        copy.create(TABLE)
        copy.execute(f"CREATE SUBSCRIPTION feed CONNECTION '{source.dsn}' PUBLICATION \"All\"")
        wait_until(lambda: copy.value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
        source.refusal = source.agentctl("install")
        source.left_behind = source.value("SELECT to_regnamespace('countersign')")
        said = source.refusal.stderr
        source.execute(said[said.index("BEGIN;") : said.index("COMMIT;")] + "COMMIT")
        yield source.install(), copy.install()


def findings(db):
    return next(check["findings"] for check in db.doctor()["checks"] if check["name"] == "logical replication")


def caught_up(source, copy):
    wait_until(lambda: copy.contents() == source.contents())
    return copy.contents()["item"]


def test_a_first_install_is_refused_and_its_fix_keeps_the_publications_options(pair):
    source, _ = pair
    assert (source.refusal.returncode, source.left_behind) == (1, None)
    assert 'The publication "All" is FOR ALL TABLES' in source.refusal.stderr
    assert source.all("SELECT puballtables, pubdelete, pubtruncate FROM pg_publication") == [(False, True, False)]
    assert source.value("SELECT count(*) FROM pg_publication_namespace") == 2
    assert (source.value(OURS), findings(source)) == (0, [])


def test_the_subscriber_and_a_decoder_get_commits_and_undos_and_no_preview(pair):
    source, copy = pair
    bot = source.bot()
    source.execute("SELECT pg_create_logical_replication_slot('watch', 'test_decoding')")
    ok(bot.propose("UPDATE item SET name = 'never confirmed'"))
    change = bot.write("UPDATE item SET name = 'pot'; INSERT INTO item VALUES (2, 'cup')")
    assert caught_up(source, copy) == ["(1,pot)", "(2,cup)"]
    ok(bot.undo_write(change["undo_id"]))
    source.maintain()
    source.execute("INSERT INTO item VALUES (3, 'own')")
    assert caught_up(source, copy) == ["(1,tea)", "(3,own)"]
    decoded = source.all("SELECT data FROM pg_logical_slot_get_changes('watch', NULL, NULL) WHERE data ~ '^table pub'")
    source.execute("SELECT pg_drop_replication_slot('watch')")
    assert [line.removeprefix("table public.item: ") for (line,) in decoded] == [
        "UPDATE: id[integer]:1 name[text]:'pot'",
        "INSERT: id[integer]:2 name[text]:'cup'",
        "DELETE: id[integer]:2",
        "UPDATE: id[integer]:1 name[text]:'tea'",
        "INSERT: id[integer]:3 name[text]:'own'",
    ]


def test_on_a_subscriber_replicated_rows_are_later_edits(pair):
    source, copy = pair
    copy.bot({"item": ""})
    assert findings(copy) == []
    bot = copy.bot()
    assert [(f["level"], "public.item" in f["message"]) for f in findings(copy)] == [("note", True)]
    change = bot.write("UPDATE item SET name = 'local' WHERE id = 1")
    source.execute("UPDATE item SET name = 'remote' WHERE id = 1")
    assert "(1,remote)" in caught_up(source, copy)
    refused(bot.undo_write(change["undo_id"]), "undo_conflict")
    assert copy.value("SELECT count(*) FROM countersign.captured_rows") == 0


def test_a_subscription_to_our_own_tables_is_a_problem(pair):
    source, copy = pair
    source.execute('ALTER PUBLICATION "All" ADD TABLE countersign.opt_outs')
    copy.execute("ALTER SUBSCRIPTION feed REFRESH PUBLICATION WITH (copy_data = false)")
    (problem,) = (f for f in findings(copy) if f["level"] == "problem")
    source.execute(findings(source)[0]["fix"])
    copy.execute(problem["fix"].partition("here: ")[2])
    assert "problem" not in [f["level"] for f in findings(copy)]


def test_a_later_publication_is_found_breaks_nothing_and_its_fix_works(pair):
    source, _ = pair
    for what in ("TABLES IN SCHEMA countersign", "TABLE item, countersign.snapshots, countersign.usage", "ALL TABLES"):
        source.execute(f"CREATE PUBLICATION later FOR {what}")
        (finding,) = findings(source)
        assert finding["level"] == "problem" and source.value(OURS)
        if what == "ALL TABLES":
            source.apply_policy(source.policy().replace('["carol"]', '["erin"]'))  # deletes a row without a key
            upgrade = source.agentctl("install", "--json")
            assert [warning["fix"] for warning in json.loads(upgrade.stdout)["warnings"]] == [finding["fix"]]
            assert "Warning: The publication later" in source.agentctl("install", "--dry-run").stdout
        source.execute(finding["fix"])
        assert (source.value(OURS), findings(source)) == (0, [])
        source.execute("DROP PUBLICATION later")


def test_every_table_has_a_replica_identity(pair):
    source, _ = pair
    identified = dict(
        source.all(
            """SELECT relname, relreplident = 'f' OR pg_get_replica_identity_index(oid) IS NOT NULL FROM pg_class
               WHERE relkind = 'r' AND starts_with(relnamespace::regnamespace::text, 'countersign')"""
        )
    )
    assert any(name.startswith("usage_2") for name in identified)
    assert [name for name, has_one in identified.items() if not has_one] == []
