import pytest

from tests.harness import ok

LARGE = 'when = "new.credit - old.credit > 50"'
DAILY = 'total = "new.credit - old.credit"\nper_day = 100'
OVERDRAFT = 'when = "new.credit < 0"\nrefuse = true'
TWO_OF_FINANCE = 'approvals = 2\napprovers = ["erin", "sam"]'


def rule(name, keys, table="customer"):
    return f'[rules.{name}]\ntable = "public.{table}"\n{keys}\n'


def credit(amount, customer=1):
    return f"UPDATE customer SET credit = credit + {amount} WHERE id = {customer}"


def balance(db, customer=1):
    return db.value("SELECT credit::int FROM customer WHERE id = %s", customer)


def verdict(reply):
    """What became of a proposal, and the rules that it tripped."""
    return ok(reply)["state"], reply["rules"]


def approve(db, who, proposal):
    """Approves the very preview that the reply holds."""
    return db.login(who).approve_write(proposal["pending_id"], proposal["preview_id"])


@pytest.fixture
def shop(db):
    db.create(
        """CREATE TABLE store (id int PRIMARY KEY);
           CREATE TABLE customer (id int PRIMARY KEY, store int REFERENCES store ON DELETE CASCADE, name text,
                                  credit numeric NOT NULL DEFAULT 0, risk int);
           INSERT INTO store VALUES (1), (2);
           INSERT INTO customer SELECT n, 1 + n / 4, 'c' || n, 10 FROM generate_series(1, 5) AS n"""
    )
    return db
