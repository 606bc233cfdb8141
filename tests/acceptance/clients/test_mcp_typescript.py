"""The official TypeScript clients: version 1, and version 2 with the newer protocol."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from agentctl.mcp import announcing
from tests.acceptance.clients.drivers import ITEMS, over_stdio, token
from tests.acceptance.programs import missing
from tests.harness import ok, refused, wait_until
from tests.integration.saved.support import publish

HERE = Path(__file__).parent


@contextlib.contextmanager
def typescript(generation, target):
    home = subprocess.run([HERE.parents[2] / "scripts/mcp-clients"], capture_output=True, text=True).stdout.strip()
    if not home:
        missing("Node and npm are not installed")
    command = ["node", HERE / "typescript_client.cjs", generation, json.dumps(target)]
    environment = os.environ | {"NODE_PATH": f"{home}/node_modules"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as node:

        def step(name, argument=None):
            print(json.dumps([name, argument]), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield step


@pytest.mark.parametrize(("generation", "transport"), [("1", "stdio"), ("2", "stdio"), ("1", "http"), ("2", "http")])
def test_an_agent_does_a_whole_job(shelf, gateway, monkeypatch, generation, transport):
    monkeypatch.setattr(announcing, "POLL_SECONDS", 0.05)
    bot = shelf.bot(ITEMS, agent='saved_queries = ["report"]', bulk_rows=2, read_bytes=20_000_000)
    target = {"url": gateway, "headers": {"Authorization": f"Bearer {token(bot.dsn)}"}}
    if transport == "stdio":
        target = over_stdio(bot.dsn).model_dump(include={"command", "args", "env"})
    with typescript(generation, target) as step:

        def call(tool, **arguments):
            return json.loads(step("call", {"name": tool, "arguments": arguments})["content"][0]["text"])

        assert (step("protocol") >= "2026") == (generation == "2")
        assert "run_sql" in [tool["name"] for tool in step("list")["tools"]]
        publish(shelf, bot, "SELECT count(*) FROM item", name="items")

        pending_id = ok(call("propose_write", summary="Dearer", sql="UPDATE item SET price = 9"))["pending_id"]
        for unticked in ({}, {"content": {"agree": False}}):  # as from a client that answers by itself
            step("answer", {"action": "accept"} | unticked)
            refused(call("confirm_write", pending_id=pending_id), "declined")
        step("answer", {"action": "accept", "content": {"agree": True}})
        assert ok(call("confirm_write", pending_id=pending_id))["row_count"] == 3
        questions = step("heard")["questions"]
        assert (len(questions), "UPDATE 3 rows" in questions[-1]["message"]) == (3, True)

        if transport == "stdio":
            assert len(ok(call("run_sql", sql="SELECT repeat('x', 6000000)"))["rows"][0][0]) == 6_000_000
            refused(call("run_sql", sql="SELECT repeat('\"', 3000000)"), "too_large")

        wait_until(lambda: "items" in (step("heard")["tools"] or []))
        assert call("items")["rows"] == [[3]]
        if transport == "http":
            shelf.set_switch(False)
            wait_until(lambda: step("heard")["tools"] == [])
    shelf.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'agentctl mcp'")
