"""A mail server and an HTTP server, as SMS gateway or webhook, and the worker that delivers to them."""

import email
import email.policy
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner

from agentctl.cli import agentctl


class MailServer:
    """`answers` maps a command and a recipient to the next reply. "hang up" keeps the message and says nothing."""

    def __init__(self, **options):
        self.envelopes, self.answers = [], {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"smtp://127.0.0.1:{self.port}"
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", **options)

    @property
    def inbox(self):
        return [email.message_from_bytes(each.content, policy=email.policy.default) for each in self.envelopes]

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from, envelope.greeting = address, session.host_name
        return self.answers.pop(("MAIL", None), "250 OK")

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.answers.pop(("RCPT", address), "250 OK")

    async def handle_DATA(self, server, session, envelope):
        answer = self.answers.pop(("DATA", envelope.rcpt_tos[0]), "250 OK")
        if answer[0] not in "45":
            self.envelopes.append(envelope)
        if answer == "hang up":
            server.transport.abort()
        return answer

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *exception):
        self._controller.stop()


class _Posts(BaseHTTPRequestHandler):
    def do_POST(self):
        gateway = self.server
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        is_json = self.headers["Content-Type"] == "application/json"
        content = json.loads(raw) if is_json else dict(parse_qsl(raw.decode(), strict_parsing=True))
        gateway.posts.append({"path": self.path, "headers": self.headers, "raw": raw} | content)
        gateway.may_answer.wait(20)
        status, headers, *text = gateway.answers.pop(0) if gateway.answers else (200, {})
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((text[0] if text else f"You sent {self.headers['Authorization']}").encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def gateway():
    """`answers` holds the next statuses with their headers, and perhaps a text. A status of None hangs up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Posts) as server:
        server.posts, server.answers, server.may_answer = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/send"
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("COUNTERSIGN_SMTP_", "COUNTERSIGN_SMS_", "COUNTERSIGN_WEBHOOK_")):
            monkeypatch.delenv(name)


def work_once(db, *options, **environment):
    """Gives the events that the worker logged."""
    command = ["worker", "--once", "--json", "--dsn", db.managed.url if db.managed else db.dsn, *options]
    result = CliRunner().invoke(agentctl, command, env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def work(db, mail, gateway):
    return lambda: work_once(db, "--smtp-url", mail.url, "--sms-url", gateway.url)
