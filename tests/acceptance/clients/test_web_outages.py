"""What the review page says when the database is lost, full or silent."""

import pytest

from agentctl.web import pages
from agentctl.web.app import build
from tests.acceptance.clients.drivers import Visitor, preview_id, price, serve, waiting, words
from tests.acceptance.clients.relay import relaying


@pytest.fixture
def relay(shelf):
    with relaying(shelf.server.port) as relay:
        yield relay


@pytest.fixture
def visitor(shelf, relay):
    dsn = f"postgresql://127.0.0.1:{relay.port}/{shelf.name}?application_name=relayed"
    with serve(lambda site: build(dsn, site)) as site, Visitor(site) as visitor:
        yield visitor


def test_a_lost_or_silent_connection_is_named_and_signing_in_leads_back(shelf, relay, visitor, monkeypatch):
    here = f"/proposals/{waiting(shelf)}"
    seen = preview_id(visitor.sign_in("carol", shelf.server.password))
    shelf.execute("SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE application_name = 'relayed'")
    page = visitor.submit(f"{here}/approve", preview_id=seen)
    assert "connection to the database was lost" in words(page) and "step was not taken" in words(page)
    assert (page.url.params["next"], price(shelf)) == (here, "8.00")
    assert "Your session has ended" in words(visitor.get("/changes"))

    visitor.sign_in("carol", shelf.server.password)
    monkeypatch.setattr(pages, "PROBE_SECONDS", 0.1)
    relay.is_silent = True
    assert "The database did not answer in time" in words(visitor.get("/changes"))


def test_a_connection_limit_is_not_taken_for_a_wrong_password(shelf, visitor):
    shelf.execute("ALTER ROLE dana CONNECTION LIMIT 0")
    try:
        full, wrong = visitor.sign_in("dana", shelf.server.password), visitor.sign_in("dana", "wrong")
    finally:
        shelf.execute("ALTER ROLE dana CONNECTION LIMIT -1")
    assert (full.status_code, wrong.status_code) == (503, 403)
    assert "a connection limit is reached" in words(full)
    assert visitor.sign_in("FATAL:  too many connections for", "x").status_code == 403
