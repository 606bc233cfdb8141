"""`agentctl import --backfill`."""

from click.testing import CliRunner

from agentctl.cli import agentctl
from agentctl.transfers import sources
from tests.harness import ok
from tests.integration.backfills.conftest import approve, check, work
from tests.integration.backfills.test_imports import items, lines

__all__ = ["items"]


def test_the_command_sends_a_file_in_pieces(items, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 15)
    (tmp_path / "items.csv").write_text("code,name\n" + lines("{},Zoë", 20), encoding="utf-8")
    command = ["import", str(tmp_path / "items.csv"), "--table", "item", "--key", "code", "--update-only"]
    command += ["--dsn", items.agent("bot").dsn]
    refused = CliRunner().invoke(agentctl, command)
    assert "--backfill" in refused.output + repr(vars(refused.exception))
    said = CliRunner().invoke(agentctl, [*command, "--backfill"]).output
    assert said.startswith("Import 20 rows into public.item, matched on code, adding none.")
    work(items)
    ok(approve(items, check(items, {"pending_id": said.split()[-1]})))
    work(items)
    assert items.value("SELECT count(*) FROM item WHERE name = 'Zoë'") == 10
