import re

import pytest

SCHEMA = """
CREATE TABLE member (id serial PRIMARY KEY, club int, name text, email text, "passwordHash" text);
INSERT INTO member (club, name, email) VALUES (1, 'Ann', 'ann@example.com'), (2, 'Ben', 'ben@example.com');
CREATE TABLE fee (id int, member int REFERENCES member ON DELETE CASCADE, due date,
    api_token text) PARTITION BY RANGE (due);
CREATE TABLE fee_2027 PARTITION OF fee FOR VALUES FROM ('2027-01-01') TO ('2028-01-01');
CREATE TABLE "Audit Trail" (line text);
CREATE VIEW member_list AS SELECT id, name FROM member;
"""


@pytest.fixture
def club(db):
    db.create(SCHEMA)
    return db


def columns(session, table):
    return [column["name"] for column in session.run_sql(f"TABLE {table}")["columns"]]


def tables(session):
    return {table["name"]: table["may"] for table in session.describe_schema()["tables"]}


def dump(db, *options, dsn=None):
    done = db.server.program("pg_dump", *options, dsn or db.dsn)
    assert done.returncode == 0, done.stderr
    return re.sub(r"(?m)^\\(un)?restrict .*\n", "", done.stdout.decode())
