import pytest

from tests.harness import ok, refused


@pytest.fixture
def people(db):
    """The shared database, with two members."""
    db.create(
        """CREATE TABLE member (
               id serial PRIMARY KEY, full_name text NOT NULL, zip text, fee numeric(8, 2) CHECK (fee >= 0), born date);
           INSERT INTO member (full_name, zip, fee, born)
           VALUES ('Ada', '01234', 6.5, '1990-12-25'), ('Bo', NULL, 7, NULL)"""
    )
    return db


def imported(bot, *arguments, **named):
    """Imports and confirms. Gives the preview and the commit's reply in one."""
    preview = ok(bot.import_records(*arguments, **named))
    return preview | ok(bot.confirm_write(preview["pending_id"], True))


def counts(reply):
    return ok(reply)["added"], reply["updated"], reply["unchanged"]


def places(reply, code="invalid_argument"):
    return [(p["line"], p["column"], p["value"]) for p in refused(reply, code)["problems"]]


def after(reply):
    return [row["after"] for part in ok(reply)["statements"] for row in part["rows"]]


def notes(reply):
    return " ".join(warning["message"] for warning in ok(reply)["warnings"])
