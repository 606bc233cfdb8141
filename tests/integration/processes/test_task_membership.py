from tests.integration.processes.conftest import bot_with
from tests.integration.processes.test_tasks import OPENERS, listed, opened


def test_a_roles_tasks_are_not_for_a_member_that_does_not_inherit(shop):
    bot = bot_with(shop, "book", top=OPENERS)
    opened(shop, "erin")
    shop.execute("ALTER ROLE alice NOINHERIT; GRANT erin TO alice")
    try:
        assert listed(bot) == shop.login("carol").all("SELECT task_id FROM countersign.tasks") == []
    finally:
        shop.execute("REVOKE erin FROM alice; ALTER ROLE alice INHERIT")
