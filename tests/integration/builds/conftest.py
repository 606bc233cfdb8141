import pytest

TABLES = {
    "public.customer": 'hide = ["secret"]\nwhere = "branch = 1"\nadd_columns = true',
    "public.job": "insert = true\nupdate = ['title']\nadd_columns = true",
    "public.price": "",
}


@pytest.fixture
def policy(db):
    """Applies the usual policy, with changes."""

    def apply(tables=None, agent="", schema="work", **named):
        agent = f'build_schema = "{schema}"\n{agent}' if schema else agent
        return db.apply_policy(db.policy(TABLES | (tables or {}) if schema else tables or {}, agent=agent, **named))

    return apply


@pytest.fixture
def bot(db, policy):
    db.create(
        """CREATE TYPE stage AS ENUM ('open', 'done');
           CREATE TYPE clearance AS ENUM ('low', 'high');
           CREATE DOMAIN cents AS integer CHECK (VALUE >= 0);
           CREATE TABLE customer (id int PRIMARY KEY, branch int, name text, secret clearance);
           CREATE TABLE job (id int PRIMARY KEY, title text, stage stage);
           CREATE TABLE price (id int PRIMARY KEY, amount cents);
           CREATE TABLE payroll (id int PRIMARY KEY, salary int);
           INSERT INTO customer VALUES (1, 1, 'Ada', 'low'), (2, 2, 'Bo', 'high');
           INSERT INTO job VALUES (1, 'Paint', 'open');
           ALTER TABLE customer OWNER TO alice; ALTER TABLE job OWNER TO alice; ALTER TABLE price OWNER TO alice"""
    )
    policy()
    return db.agent("bot")
