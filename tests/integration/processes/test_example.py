import re
import tomllib

from agentctl.database import exact_loads
from devtools.setup import SHOP
from tests.acceptance.docs.test_manual import blocks
from tests.harness import ok
from tests.hosts import in_database_only

PAGE = "docs/processes.md"


@in_database_only("it is written in SQL")
def test_the_manuals_example_runs_as_shown(db):
    for name in ("shop.sql", "processes.sql"):
        db.execute((SHOP / name).read_text())
    agent, options = blocks(PAGE, "toml")
    assert tomllib.loads(agent) == tomllib.loads((SHOP / "processes.toml").read_text())
    policy = (SHOP / "policy.toml").read_text() + agent
    for source in (policy + options, policy):
        assert ok(db.apply_policy(source))["warnings"] == []
    bot, ids = db.agent("refund_bot"), {"pending_id": "", "task_id": ""}
    for call, lines in re.findall(r"=> (.*)\n((?:  .*\n)+)", blocks(PAGE, "console")[0]):
        reply = bot.value(call.replace("PENDING_ID", ids["pending_id"]).replace("TASK_ID", ids["task_id"]))
        ids |= reply | next(iter(reply.get("tasks", [])), {})
        for path, shown in re.findall(r"  (\S+): (.*)", lines):
            part = reply
            for step in path.split("."):
                part = part[int(step) if step.isdigit() else step]
            assert part == exact_loads(shown), (call, path)
    assert db.all("SELECT order_id, amount::text, goods_returned FROM refund") == [(3, "20.80", True)]
    task_id = db.login("alice").value(blocks(PAGE, "sql")[0].splitlines()[0])["task_id"]
    assert [task["task_id"] for task in bot.list_tasks()["tasks"]] == [task_id]
