"""Runs the servers, and drives them as their clients do."""

import contextlib
import html
import json
import os
import re
import sys
import threading
from urllib.parse import urlsplit

import anyio.from_thread
import httpx2
from click.testing import CliRunner
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from agentctl import serving
from agentctl.cli import agentctl
from tests.harness import ok, wait_until

ITEMS = {"item": 'hide = ["secret"]\ninsert = true\nupdate = true\ndelete = true'}
HELD = {"item": "update = true\nhold_dry_run = true"}
REPRICE = "UPDATE item SET price = 8.40 WHERE id = 2"


def price(db):
    return str(db.value("SELECT price FROM item WHERE id = 2"))


def waiting(db, sql=REPRICE, summary="Sencha costs more now", tables=ITEMS, **limits):
    """The id of a new proposal that waits for an approver."""
    bot = db.bot(tables, write="review", **limits)
    pending_id, error = bot.all("SELECT r->>'pending_id', r->>'error' FROM propose_write(%s, %s) AS r", summary, sql)[0]
    assert error is None
    return pending_id


def unshowable(db):
    """The id of a proposal whose stored preview is nested more deeply than Python parses."""
    pending_id = waiting(db, "UPDATE item SET price = 7777777 WHERE id = 1", preview_rows=1)
    db.execute(
        "UPDATE countersign.previews SET body = replace(body::text, '7777777', %s)::json", "[" * 2000 + "]" * 2000
    )
    return pending_id


def outcome(db, pending_id):
    return ok(db.agent("bot").check_proposal(pending_id))


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def preview_id(response):
    return re.search(r'name="preview_id" value="([^"]+)"', response.text)[1]


def follow(visitor, page, name):
    return visitor.get(html.unescape(re.search(rf'href="([^"]+)">{name}<', page.text)[1]))


def run(dsn, *arguments, typed="", env=None):
    return CliRunner().invoke(agentctl, [*arguments, "--dsn", dsn], input=typed, env={"COLUMNS": "140"} | (env or {}))


def bare_dsn(db):
    return f"postgresql://127.0.0.1:{db.server.port}/{db.name}"


def token(url):
    return urlsplit(url).netloc.rpartition("@")[0]


@contextlib.contextmanager
def serve(make_app, public_url=None):
    site = serving.listen("127.0.0.1", 0, public_url)
    server = serving.server(make_app(site), site)
    thread = threading.Thread(target=server.run, args=([site.listener],))
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield site
    finally:
        server.should_exit = True
        thread.join()


class Visitor(httpx2.Client):
    """A browser that does not draw."""

    def __init__(self, site):
        super().__init__(base_url=site.origins[-2], follow_redirects=True, trust_env=False, verify=False, timeout=30)

    def form_token(self):
        return re.search(r'name="token" value="(\w+)"', self.get("/sign-in").text)[1]

    def submit(self, path, **fields):
        return self.post(path, data={"token": self.form_token()} | fields)

    def sign_in(self, role, password, **fields):
        return self.submit("/sign-in", role=role, password=password, **fields)


class Model:
    """The SDK's client, called without await. Its person gives `answer` to whatever is asked."""

    def __init__(self, portal):
        self.portal, self.client, self.questions, self.answer = portal, None, [], lambda: "accept"

    async def ask_person(self, context, request):
        self.questions.append(request.message)
        action = self.answer()
        ticked = dict.fromkeys(request.requested_schema["properties"], True)
        return types.ElicitResult(action=action, content=ticked if action == "accept" else None)

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def result(self, tool, /, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def call(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        (content,) = result.content
        assert json.loads(content.text) == result.structured_content
        assert result.is_error is not result.structured_content["ok"]
        return result.structured_content


def over_stdio(url):
    # The SDK passes on little of the environment, and the server must run the same code as the tests.
    env = {"DATABASE_URL": url, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return StdioServerParameters(command=sys.executable, args=["-m", "agentctl", "mcp"], env=env)


@contextlib.asynccontextmanager
async def over_http(address, bearer):
    headers = {"Authorization": f"Bearer {bearer}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http,
        streamable_http_client(address, http_client=http) as streams,
    ):
        yield streams


@contextlib.contextmanager
def connect(transport, mode="auto", can_ask=True):
    with anyio.from_thread.start_blocking_portal() as portal:
        model = Model(portal)
        client = Client(
            transport, mode=mode, read_timeout_seconds=60, elicitation_callback=model.ask_person if can_ask else None
        )
        with portal.wrap_async_context_manager(client) as model.client:
            yield model
