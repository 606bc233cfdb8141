"""What a preview tells a reader of each row: its label, what its foreign keys point at, and its other cells."""

import psycopg
import pytest

from tests.harness import EVERYTHING, ok


@pytest.fixture
def shop(db):
    db.create(
        """CREATE TABLE customer (id integer PRIMARY KEY, "FirstName" text, "LastName" text, email text, branch int);
           INSERT INTO customer VALUES (1, 'Ann', 'Lee', 'ann@example.com', 1), (2, 'Bo', 'Ray', 'bo@example.com', 2);
           CREATE TABLE teas (code text, year smallint, tea text, PRIMARY KEY (code, year));
           INSERT INTO teas VALUES ('s''1', 2024, 'Sencha');
           CREATE TABLE sale (id integer PRIMARY KEY, customer bigint REFERENCES customer, code text, year integer,
                              note text, amount numeric, FOREIGN KEY (code, year) REFERENCES teas);
           INSERT INTO sale VALUES (7, 1, 's''1', 2024, repeat('n', 3000), 1.50)"""
    )
    return db


def first_row(preview):
    return ok(preview)["statements"][0]["rows"][0]


def pointed_at(row):
    return {tuple(each["columns"]): (each["before"], each["after"]) for each in row.get("references", [])}


@pytest.mark.parametrize(
    ("entry", "label"),
    [
        ("", "Ann Lee"),
        ('label = ["email", "branch"]', "ann@example.com 1"),
        ('hide = ["FirstName"]', "Lee"),
        ('label = ["email"]\nhide = ["email"]', "Ann Lee"),
        ('hide = ["FirstName", "LastName", "email"]', None),
    ],
)
def test_a_row_is_named_by_readable_columns_alone(shop, entry, label):
    bot = shop.bot({"customer": f"update = true\n{entry}", "sale": "update = true"})
    assert first_row(bot.propose("UPDATE customer SET branch = 3 WHERE id = 1"))["label"] == label
    row = first_row(bot.propose("UPDATE sale SET amount = 2"))
    assert (row["label"], pointed_at(row)) == (None, {("customer",): (label, label)} if label else {})


def test_a_label_must_be_a_column(shop):
    with pytest.raises(psycopg.Error, match="label: there is no column mail"):
        shop.bot({"customer": 'label = ["mail"]'})


def test_a_foreign_key_names_its_row_before_and_after(shop):
    bot = shop.bot()
    assert pointed_at(first_row(bot.propose("UPDATE sale SET customer = 2"))) == {
        ("customer",): ("Ann Lee", "Bo Ray"),
        ("code", "year"): ("Sencha", "Sencha"),
    }
    both = "INSERT INTO customer VALUES (3, 'Cy', repeat('x', 200)); INSERT INTO sale (id, customer) VALUES (8, 3)"
    (row,) = ok(bot.propose(both))["statements"][1]["rows"]
    assert pointed_at(row) == {("customer",): (None, f"Cy {'x' * 94}...")}


@pytest.mark.parametrize(
    ("tables", "setup", "expected"),
    [
        ({"customer": 'where = "branch = 1"'}, "", ("Ann Lee", None)),
        (
            {"customer": ""},
            "ALTER TABLE customer ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON customer USING (branch = 1)",
            ("Ann Lee", None),
        ),
        ({"customer": 'hide = ["id"]'}, "", None),
        ({}, "", None),
    ],
)
def test_a_foreign_key_names_nothing_outside_the_scope(shop, tables, setup, expected):
    shop.execute(setup or "SELECT")
    preview = shop.bot({"sale": EVERYTHING} | tables).propose("UPDATE sale SET customer = 2")
    assert pointed_at(first_row(preview)).get(("customer",)) == expected


def test_a_hidden_foreign_key_points_at_nothing_and_a_failed_look_up_costs_only_its_labels(shop):
    bot = shop.bot({"sale": 'update = true\nhide = ["customer"]', "customer": "", "teas": ""})
    assert list(pointed_at(first_row(bot.propose("UPDATE sale SET amount = 2")))) == [("code", "year")]
    bot = shop.bot({"sale": "update = true", "customer": 'where = "1 / (branch - 1) > 0"'})
    assert pointed_at(first_row(bot.propose("UPDATE sale SET amount = 2"))) == {}


def test_only_an_approver_is_given_the_rest_of_the_row(shop):
    proposal = shop.bot({"sale": 'update = true\nhide = ["code"]'}, "review").propose("UPDATE sale SET amount = 2")
    assert "rest" not in first_row(proposal)
    (part,) = ok(shop.login("carol").show_proposal(proposal["pending_id"]))["preview"]["statements"]
    assert part["rows"][0]["rest"] == {"id": 7, "customer": 1, "year": 2024, "note": "n" * 2000 + "..."}
    assert (part["columns"], part["assigned"]) == (["id", "customer", "year", "note", "amount"], ["amount"])
