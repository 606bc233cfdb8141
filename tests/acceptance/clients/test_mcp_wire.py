"""On stdio, most calls take a shortcut past the SDK. A client must not be able to tell."""

import json
import socket
import subprocess
import sys

from tests.acceptance.clients.drivers import ITEMS
from tests.harness import wait_until

ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


def test_the_shortcut_answers_as_the_sdk_does_and_leaves_it_the_rest(shelf):
    command = [sys.executable, "-m", "agentctl", "mcp", "--dsn", shelf.bot(ITEMS, read_seconds=600).dsn]
    # Node gives its children sockets, not pipes.
    (requests, stdin), (answers, stdout) = socket.socketpair(), socket.socketpair()
    answers.settimeout(30)
    with (
        stdin,
        stdout,
        answers,
        answers.makefile() as lines,
        subprocess.Popen(command, stdin=stdin, stdout=stdout) as server,
    ):

        def send(sql="SELECT name FROM item", **changed):
            parameters = {"name": "run_sql", "arguments": {"sql": sql}, "_meta": ENVELOPE} | changed
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
            requests.sendall(json.dumps(message).encode() + b"\n")

        def exchange(**changed):
            send(**changed)
            return json.loads(lines.readline())

        with requests:
            by_the_sdk = exchange()
            assert by_the_sdk["result"]["structuredContent"]["row_count"] == 3
            assert exchange() == by_the_sdk
            assert "error" in exchange(_meta={})
            assert "error" in exchange(arguments=[])
            assert exchange(sql="SELECT 1 --" + "x" * 200_000)["result"]["isError"]
            send("WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r")
            wait_until(lambda: len(shelf.usage()) == 5)
        # A client that goes away takes its query with it.
        assert server.wait(30) == 0
    assert shelf.usage()[-1] == ("run_sql", "rejected", "timeout")
