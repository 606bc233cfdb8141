"""Every refusal shows the way on."""

import pytest

from tests.harness import EVERYTHING, ok, refused
from tests.integration.calls import mistakes


@pytest.fixture
def bot(db):
    db.create(mistakes.SCHEMA)
    tables = {"public.*": EVERYTHING, "customer": f'{EVERYTHING}\nhide = ["ssn"]'}
    return db.bot(tables | {"reading": f'{EVERYTHING}\nwhere = "mine"'}, write_rows=50)


def test_each_hint_holds_what_the_correction_needs_and_the_correction_works(bot):
    assert len(mistakes.ALL) >= 60
    faults = []
    for (tool, *wrong), code, needed, (right_tool, *right) in mistakes.ALL:
        error = getattr(bot, tool)(*wrong).get("error", {})
        if error.get("code") != code or needed not in error["hint"] or "ssn" in error["hint"]:
            faults.append((wrong, error))
        if not (corrected := getattr(bot, right_tool)(*right))["ok"]:
            faults.append((right, corrected))
    assert not faults, "\n".join(map(str, faults))


def test_a_constraints_error_names_the_table_and_not_its_partition(bot):
    for sql in ('INSERT INTO "order" VALUES (2, 99)', 'INSERT INTO "order" VALUES (1, 1)'):
        error = refused(bot.propose(sql), "database_error")
        assert 'public."order"' in error["message"] and "order_early" not in str(error)


def test_too_many_rows_says_how_many_of_those_in_scope(bot):
    for sql, count in {
        "UPDATE reading SET n = (n IS DISTINCT FROM 1)::int -- all": 70,
        "WITH c AS (SELECT 1 AS x) UPDATE reading r SET n = x FROM c WHERE id > x RETURNING id": 69,
        'DELETE FROM reading USING "order" o WHERE reading.id > 10 * o.id': 60,
        "DELETE FROM reading WHERE id < 31; DELETE FROM reading WHERE id > 40": 60,
        'INSERT INTO "order" (id) SELECT id + 1 FROM reading JOIN (SELECT) s ON true ON CONFLICT DO NOTHING': 70,
    }.items():
        error = refused(bot.propose(sql), "too_many_rows")
        assert error["about_rows"] == count and f"about {count} rows" in error["message"], sql


def test_explain_sql_analyzes_and_takes_a_whole_explain(bot):
    for sql in ('EXPLAIN ANALYZE TABLE "Invoice"', 'explain (analyze, buffers) (TABLE "Invoice");'):
        reply = ok(bot.explain_sql(sql))
        assert reply["plan"]["Actual Rows"] == 1 and reply["execution_ms"] >= 0
    for sql in ('EXPLAIN TABLE "Invoice"', 'EXPLAIN (ANALYZE false) TABLE "Invoice"'):
        assert "Actual Rows" not in ok(bot.explain_sql(sql))["plan"]
    refused(bot.explain_sql("EXPLAIN ANALYZE TABLE reading"), "statement_not_allowed")
    refused(bot.explain_sql('EXPLAIN ANALYZE DELETE FROM "Invoice"'), "statement_not_allowed")
