import json

import pytest

from tests.harness import ok

SCHEMA = """
CREATE TYPE tone AS ENUM ('polite', 'firm');
CREATE TABLE payment (id int PRIMARY KEY, shop int, amount numeric, card text, refunded boolean DEFAULT false);
CREATE TABLE ledger (id serial PRIMARY KEY, payment int REFERENCES payment, entry text, made timestamptz DEFAULT now());
INSERT INTO payment VALUES (1, 1, 10, 'card-1'), (2, 1, 500, 'card-2'), (3, 2, 77, 'card-3');
CREATE FUNCTION book(payment_id int, entry text) RETURNS void LANGUAGE sql
AS $$ INSERT INTO ledger (payment, entry) VALUES (payment_id, 'booked by ' || current_user || ': ' || entry) $$;
CREATE FUNCTION refund(payment_id int, reason text, manner tone DEFAULT 'polite') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE payment SET refunded = true WHERE id = payment_id AND NOT refunded;
    IF NOT FOUND THEN
        RAISE 'Payment % can''t be refunded.', payment_id USING HINT = 'Look at its state.';
    END IF;
    PERFORM book(payment_id, reason);
    IF payment_id = 2 THEN
        PERFORM countersign.open_task('alice', 'Tell the customer', 'book', '{"payment_id": 2}');
    END IF;
END $$;
COMMENT ON FUNCTION refund IS 'Refunds one payment.';
"""
SHOP = {"payment": 'hide = ["card"]\nwhere = "shop = 1"'}


def bot_with(db, *actions, tables=SHOP, **named):
    return db.bot(tables, agent=f"actions = {json.dumps(actions)}", **named)


def start(bot, name, **arguments):
    return bot.start_process(name, json.dumps(arguments))


def confirmed(bot, proposal):
    return ok(proposal) | ok(bot.confirm_write(proposal["pending_id"], True))


@pytest.fixture
def shop(db):
    db.create(SCHEMA)
    return db
