"""The manual keeps up with the product."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from devtools import demo, reference
from devtools.setup import example_shop
from tests.harness import ok

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MASKED_CUSTOMER = """
    CREATE TABLE customer AS SELECT 1 AS id, 'Ann' AS name, 'ann@example.com' AS email, '4111111111111234' AS card;
    ALTER TABLE customer ADD PRIMARY KEY (id), OWNER TO app"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run make docs"


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, anchor)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_example_policy_applies(db):
    db.execute((ROOT / "examples/shop/shop.sql").read_text())
    assert ok(db.apply_policy(blocks("docs/policy.md", "toml")[0]))["warnings"] == []
    assert [table["name"] for table in db.agent("support_bot").describe_schema()["tables"]] == [
        "public.customer",
        "public.product",
    ]


@pytest.mark.parametrize(
    ("page", "heading", "agent"),
    [
        ("getting-started", "An application with one owner role", "support_bot"),
        ("getting-started", "Tenants under row security", "tenant_1"),
        ("masks", "Masks", "support_bot"),
    ],
)
def test_a_worked_example_gives_the_replies_that_it_shows(db, page, heading, agent):
    section = (ROOT / f"docs/{page}.md").read_text().partition(f"# {heading}\n")[2].partition("\n## ")[0]
    (policy,), (*schema, calls) = (re.findall(rf"```{kind}\n(.*?)```", section, re.DOTALL) for kind in ("toml", "sql"))
    if not db.value("SELECT to_regrole('app')"):
        db.execute("CREATE ROLE app")
    db.execute(schema[0] if schema else MASKED_CUSTOMER)
    assert ok(db.apply_policy(policy))["warnings"] == []
    lines = calls.splitlines()
    for call, shown in zip(lines[::2], lines[1::2], strict=True):
        reply = db.agent(agent).value(call)
        gist = reply.get("state", reply.get("rows")) if reply["ok"] else reply["error"]["code"]
        assert f"-- {json.dumps(gist, default=float)}" == shown


def test_the_agents_job_goes_as_its_page_says(db):
    db.execute((ROOT / "examples/shop/shop.sql").read_text() + "ANALYZE product")
    db.apply_policy((ROOT / "examples/shop/policy.toml").read_text())
    ids = {}
    steps = re.findall(r"(?m)^(\w+)=> (.*)\n((?: .*\n)*)", "".join(blocks("docs/agents.md", "console")))
    assert len(steps) > 10
    for who, call, shown in steps:
        session = db.agent(who) if who == "shop_bot" else db.login(who)
        reply = session.value(re.sub(r":(\w+_id)", r"'{\1}'", call).format(**ids))
        ids |= {name: value for name, value in reply.items() if name.endswith("_id") and value}
        assert reply["ok"] is ("error." not in shown), reply
        for path, value in re.findall(r"(?m)^  (\S+):(.*\n(?:    .*\n)*)", shown):
            part = reply
            for step in path.split("."):
                part = part[int(step) if step.isdigit() else step]
            assert part == (textwrap.dedent(value).strip() if value.startswith("\n") else json.loads(value))


def test_the_readmes_transcript_is_the_demos(server, capsys):
    def lines(text):
        return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", text).splitlines()

    demo.show(server, example_shop(server))
    printed = lines(capsys.readouterr().out)
    assert [line for line in lines(blocks("README.md", "console")[0]) if line not in printed] == []
