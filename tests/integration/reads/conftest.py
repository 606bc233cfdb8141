import pytest

from tests.harness import EVERYTHING

SCHEMA = """
CREATE TABLE client (id int PRIMARY KEY, region int NOT NULL, name text DEFAULT 'unnamed', pin text DEFAULT 'pin-new');
INSERT INTO client VALUES (1, 1, 'Ann', 'pin-ann'), (2, 2, 'Ben-elsewhere', 'pin-ben'), (3, 1, 'Cy', 'pin-cy');
CREATE TABLE visit (id int PRIMARY KEY, client int REFERENCES client, minutes int);
INSERT INTO visit SELECT n, 1 + n % 3, n % 9 FROM generate_series(1, 1200) AS n;
CREATE TABLE payroll (id int PRIMARY KEY, amount int);
INSERT INTO payroll VALUES (1, 987654);
"""
HIDE = 'hide = ["pin"]'
FILTER = 'where = "region = 1"'


@pytest.fixture
def scoped(db):
    """Gives an agent with this entry for client, all of visit and nothing of payroll."""
    db.create(SCHEMA)

    def make(entry=f"{HIDE}\n{FILTER}", **options):
        return db.bot({"client": f"{entry}\n{EVERYTHING}", "visit": EVERYTHING}, **options)

    return make


@pytest.fixture(params=[HIDE, f"{HIDE}\n{FILTER}"], ids=["projection", "filter view"])
def restricted(request, scoped):
    return scoped(request.param)
