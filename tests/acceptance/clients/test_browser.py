"""The review page in headless Chromium."""

import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.acceptance.clients.drivers import (
    ITEMS,
    REPRICE,
    bare_dsn,
    connect,
    outcome,
    over_http,
    price,
    token,
    waiting,
)
from tests.acceptance.programs import missing
from tests.harness import ok

_NAMES = (os.environ.get("COUNTERSIGN_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)


@pytest.fixture(scope="module")
def page(shared_database):
    """Signed in as carol, on a real `agentctl web`. Whatever the browser complains of fails the file."""
    if CHROMIUM is None:
        missing("No Chromium is installed; scripts/chromium installs one.")
    shared_database.bot({})
    command = [sys.executable, "-m", "agentctl", "web", "--port", "0", "--dsn", bare_dsn(shared_database)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as web, sync_playwright() as playwright:
        try:
            page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(
                base_url=web.stdout.readline().split()[-1]
            )
            complaints = []
            page.on("console", lambda message: complaints.append(message.text))
            page.goto("/")
            page.get_by_label("Role").fill("carol")
            page.get_by_label("Password").fill(shared_database.server.password)
            click(page, "Sign in")
            page.get_by_text("Nothing is waiting").wait_for()
            yield page
            assert complaints == []
        finally:
            web.terminate()


def click(page, *buttons):
    for name in buttons:
        page.get_by_role("button", name=name, exact=True).click()


def test_a_model_proposes_and_an_approver_commits_and_undoes(shelf, page, gateway):
    with connect(over_http(gateway, token(shelf.bot(ITEMS, write="review").dsn))) as model:
        pending_id = ok(model.call("propose_write", summary="Sencha costs more now", sql=REPRICE))["pending_id"]
        page.goto("/")
        assert page.locator("del, ins").all_inner_texts() == ["8.00", "8.40"]
        expect(page.locator("del")).to_have_css("text-decoration-line", "line-through")
        for part in ("bot, acting for alice", REPRICE, "item_journal", "public.journal: 1 inserted", "Can be undone"):
            expect(page.locator("main")).to_contain_text(part)
        click(page, "Approve")
        page.get_by_text("Approved, and committed 1 row.").wait_for()
        assert (model.call("check_proposal", pending_id=pending_id)["state"], price(shelf)) == ("committed", "8.40")
        page.get_by_role("link", name="Changes", exact=True).click()
        click(page, "Undo", "Undo change")
        page.get_by_text("Undone by carol").wait_for()
        assert (model.call("check_proposal", pending_id=pending_id)["state"], price(shelf)) == ("undone", "8.00")


def test_an_agents_text_stays_text_and_in_sight(shelf, page):
    markup = "</span><img src=x><style>*{display:none}</style>"
    values = ["NULL", "'NULL'", "''", "'a '", f"'{markup}'", "'\u202eabc'", f"'{'w' * 400}'"]
    rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values, 10))
    pending_id = waiting(shelf, f"INSERT INTO item (id, name) VALUES {rows}", summary=markup + "\u202e")
    page.goto("/")
    assert page.locator("main img, main style, .queue img").count() == 0
    assert page.locator("blockquote").inner_text() == markup + "\\u202e"
    assert "\u202e" not in page.content()
    cells = page.locator(".field:has(.name:text-is('name')) ins").all()
    assert [(cell.inner_text(), cell.locator(".mark").all_inner_texts()) for cell in cells[:6]] == [
        ("NULL", ["NULL"]),
        ("NULL", []),
        ("empty", ["empty"]),
        ("a␣", ["␣"]),
        (markup, []),
        ("\\u202eabc", ["\\u202e"]),
    ]
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        edges = page.locator("main span").evaluate_all("spans => spans.map(s => s.getBoundingClientRect().right)")
        assert max(edges) <= width
    click(page, "Reject")
    page.get_by_label("Note for the agent").fill("Not today")
    page.keyboard.press("Enter")
    page.get_by_text("Rejected. Nothing was saved.").wait_for()
    assert outcome(shelf, pending_id)["note"] == "Not today"
