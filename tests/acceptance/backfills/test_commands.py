"""A backfill as its people drive it from the terminal."""

import json

from click.testing import CliRunner

from agentctl.cli import agentctl
from tests.harness import ok
from tests.integration.backfills.conftest import TIDY, addresses, approve, check, tidied

__all__ = ["addresses"]


def test_the_worker_does_the_work_and_the_commands_follow_and_control_it(addresses):
    db, carol = addresses, addresses.login("carol").dsn

    def run(*arguments, dsn=carol):
        result = CliRunner().invoke(agentctl, [*arguments, "--dsn", dsn])
        return result.exit_code, result.output.strip() or str(result.exception)

    def work():
        assert run("worker", "--once", dsn=db.dsn)[0] == 0

    proposal = ok(db.agent("bot").propose_backfill("Tidy", TIDY))
    pending = proposal["pending_id"]
    work()
    assert run("backfills", "watch", pending) == (0, "waiting: 350 rows")
    undo_id = ok(approve(db, check(db, proposal)))["undo_id"]
    assert run("backfills", "pause", pending) == (0, "The backfill is paused.")
    assert run("backfills", "watch", pending) == (1, "paused: 0 of 350 rows\ncarol paused it.")
    assert run("backfills", "resume", pending) == (0, "The backfill is running.")
    db.execute("DELETE FROM address WHERE id = 7")
    work()
    code, said = run("backfills", "watch", pending)
    assert (code, said.splitlines()[::2]) == (
        0,
        ["committed: 349 of 350 rows, 1 skipped", '  public.address {"id": 7}'],
    )
    assert [row["undo_id"] for row in json.loads(run("backfills", "list", "--json")[1])["backfills"]] == [undo_id]
    assert "in the background" in run("undo", undo_id)[1]
    work()
    assert (run("backfills", "watch", pending), tidied(db)) == ((0, "undone: 349 of 349 rows"), 0)
    write = ok(db.agent("bot").propose("DELETE FROM address WHERE id = 1"))
    assert "no backfill" in run("backfills", "cancel", write["pending_id"])[1]
