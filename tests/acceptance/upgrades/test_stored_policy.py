"""An upgrade over a policy that the release accepted, and that today's apply would refuse."""

import psycopg
import pytest

from tests.acceptance.upgrades import releases
from tests.harness import EVERYTHING, Database, refused

SCHEMA = """
CREATE TABLE people (name text); CREATE TABLE staff () INHERITS (people); INSERT INTO staff VALUES ('secret');
CREATE TABLE sale (id int, note text) PARTITION BY LIST (id); CREATE TABLE sale_1 PARTITION OF sale DEFAULT;
INSERT INTO sale VALUES (1, 'secret');
CREATE TABLE card (pin text, copy text GENERATED ALWAYS AS (pin) STORED); INSERT INTO card VALUES ('secret');
CREATE VIEW dump AS SELECT query_to_xml('TABLE public.staff', true, true, '')::text;
CREATE TABLE plain (id int); INSERT INTO plain VALUES (1); CREATE TABLE gone (id int);
"""
LEAKING = {"card": 'hide = ["pin"]', "dump": "", "people": "", "sale": ""}


def test_the_upgrade_closes_what_would_leak_and_widens_nothing(server, tmp_path):
    releases.unpack("e75af8a", tmp_path)
    with Database(server) as db:
        releases.install(tmp_path, db)
        db.set_switch(True)
        db.create(SCHEMA)
        policy = db.policy(
            LEAKING | {"plain": EVERYTHING, "later*": ""},
            agent='exclude = ["gone", "staff"]\nhide = ["gone.id", "sale_1.note"]',
        )
        db.apply_policy(policy)
        bot = db.agent("bot")
        assert all("secret" in str(bot.rows(f"TABLE {name}")) for name in LEAKING)
        db.create("DROP TABLE gone; CREATE TABLE later (id int); ALTER TABLE plain ADD added int")

        done = db.agentctl("install")
        assert done.returncode == 0, done.stderr

        bot, admin = db.another(bot), db.another(db)
        for name in (*LEAKING, "later"):
            refused(bot.run_sql(f"TABLE {name}"), "out_of_scope")
        assert bot.rows("TABLE plain") == [[1]]
        assert bot.write("UPDATE plain SET id = 2")["row_count"] == 1
        (closed,) = (check["findings"] for check in admin.doctor()["checks"] if check["name"] == "closed tables")
        causes = ("copy is computed", "query_to_xml", "public.staff, which is excluded", "hidden in public.sale_1")
        for finding, cause in zip(closed, causes, strict=True):
            assert cause in finding["message"]
        db.execute("CREATE TABLE gone (id int)")
        with pytest.raises(psycopg.Error, match="can't be given"):
            admin.apply_policy(policy)
