"""What the tests of builds and of saved queries share."""

from pathlib import Path

from tests.harness import ok

SHOP = Path(__file__).parents[3] / "examples" / "shop"


def propose(bot, sql):
    return bot.propose_build("A test", sql)


def build(bot, sql):
    """Proposes and confirms. Gives the preview and the commit's reply in one."""
    preview = ok(propose(bot, sql))
    return preview | ok(bot.confirm_write(preview["pending_id"], True))


def details(preview):
    return {detail["label"]: detail["value"] for detail in preview["details"]}


def open_shop(db):
    db.execute((SHOP / "shop.sql").read_text())
    db.apply_policy((SHOP / "policy.toml").read_text() + (SHOP / "builds.toml").read_text())
    return db.agent("stock_bot")
