import pytest


@pytest.fixture
def jobs(db):
    """The shared database, with ten open jobs."""
    db.create(
        """CREATE TABLE job (id serial PRIMARY KEY, status text NOT NULL DEFAULT 'open', contact text);
           INSERT INTO job (contact) SELECT 'contact ' || n FROM generate_series(1, 10) AS n"""
    )
    return db


def finish(number=1):
    return f"UPDATE job SET status = 'done' WHERE id = {number}"


def done(db):
    return db.value("SELECT count(*) FROM job WHERE status = 'done'")
