import pytest

from tests.integration.saved.support import apply


@pytest.fixture
def bot(db):
    db.create(
        """CREATE TABLE sale (id int PRIMARY KEY, branch int, item text, amount numeric, day date, card text);
           INSERT INTO sale VALUES (1, 1, 'tea', 5, '2026-01-01', '4111'), (2, 1, 'pot', 30, '2026-02-01', '4222'),
                                   (3, 2, 'tea', 7, '2026-02-01', '4333');
           CREATE TABLE payroll (salary int)"""
    )
    apply(db)
    return db.agent("bot")
