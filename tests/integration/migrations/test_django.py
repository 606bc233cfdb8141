"""A deploy of a real Django project: its own `migrate`, as its own role, between an agent's work and the undo."""

import os
import subprocess
import sys
from pathlib import Path

from tests import hosts
from tests.harness import EVERYTHING, ok
from tests.integration.migrations.conftest import recipe

TABLES = {
    "auth_user": 'columns = ["id", "username", "first_name"]\nwhere = "NOT is_superuser"',
    "shop_customer": f'{EVERYTHING}\nwhere = "branch = 1"',
    "shop_order": 'update = true\nwhere = "customer_id IN (SELECT id FROM shop_customer WHERE branch = 1)"',
    "shop_coupon": 'where = "id > 0"',
}


def migrate(owner, *target, with_recipe):
    environment = os.environ | {"DATABASE_URL": owner.dsn, "RECIPE": recipe("python") if with_recipe else ""}
    command = [sys.executable, "-B", "-m", "django", "migrate", *target, "--settings=settings"]
    project = Path(__file__).with_name("project")
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_deploy_goes_through_and_the_check_says_what_it_did(db, owner):
    migrate(owner, "shop", "0001", with_recipe=True)
    owner.execute(
        """INSERT INTO shop_customer (branch, name, credit) VALUES (1, 'Ann', 2.5), (1, 'Ben', 1), (2, 'Cy', 0);
           INSERT INTO shop_order (customer_id) VALUES (1)"""
    )
    policy = db.policy(TABLES, top='operators = ["sam"]')
    db.apply_policy(policy)
    bot = db.agent("bot")
    for table in TABLES:
        bot.rows(f"TABLE {table}")
    kept = bot.write("UPDATE shop_customer SET credit = 9; DELETE FROM shop_customer WHERE id = 2")
    lost = bot.write("UPDATE shop_order SET fax = '555'")

    migrate(owner, with_recipe=hosts.ON_SERVICE)

    assert [row[2] for row in bot.rows("SELECT * FROM shop_customer")] == ["Ann"]
    assert bot.rows("TABLE auth_user") == []
    checked = db.agentctl("check", "-", stdin=policy, dsn=db.login("sam").dsn)
    assert checked.returncode == 1, checked.stderr
    assert all(name in checked.stdout for name in ("shop_coupon", "shop_customer.tier", lost["undo_id"]))
    ok(bot.undo_write(kept["undo_id"]))
    assert owner.all("SELECT name, credit::text, tier FROM shop_customer WHERE branch = 1 ORDER BY id") == [
        ("Ann", "2.500", "basic"),
        ("Ben", "1.000", "basic"),
    ]
    policy = db.policy({name: TABLES[name] for name in TABLES if name != "shop_coupon"}, top='operators = ["sam"]')
    db.apply_policy(policy)
    checked = db.agentctl("check", "-", stdin=policy, dsn=db.login("sam").dsn)
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "No drift.")
