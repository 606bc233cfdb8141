"""Runs the examples of the manual's page, in order, on the example shop."""

import json
import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from agentctl.cli import agentctl
from agentctl.database import exact_loads

ROOT = Path(__file__).parents[3]
SHOP = ROOT / "examples" / "shop"


def fits(shown, real):
    """The manual leaves out keys, and writes … for any text."""
    if isinstance(shown, dict):
        return all(key in real and fits(value, real[key]) for key, value in shown.items())
    if isinstance(shown, list):
        return len(shown) == len(real) and all(map(fits, shown, real))
    if isinstance(shown, str):
        return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), real, re.DOTALL)
    return shown == real


def test_the_examples_give_what_the_page_shows(db, tmp_path, monkeypatch):
    db.execute((SHOP / "shop.sql").read_text())
    db.apply_policy((SHOP / "policy.toml").read_text() + (SHOP / "transfers.toml").read_text())
    bot, ran = db.agent("catalogue_bot"), 0
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "imports-and-exports.md").read_text(encoding="utf-8")
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "sql":
            reply = bot.value(block)
        elif kind == "json":
            assert fits(exact_loads(block), reply), json.dumps(reply, default=str)
            ran += 1
        for command, shown in re.findall(r"^\$ agentctl (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            arguments = shlex.split(command.replace("$APPROVER_URL", db.login("carol").dsn))
            result = CliRunner().invoke(agentctl, arguments, env={"DATABASE_URL": bot.dsn, "COLUMNS": "120"})
            assert fits(shown, result.output), (result.output, result.exception)
            ran += 1
    assert ran == 8
    assert db.value("SELECT price::text FROM product WHERE name = 'Sencha'") == "8.40"
