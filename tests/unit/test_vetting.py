import pytest

from countersign.calls.refusals import Refusal
from countersign.statements.parse import MAX_DEPTH, parse, strings
from countersign.statements.vet import vet


def facts(sql, version=18):
    ((tree, _, _),) = parse(sql)
    return vet(tree, version)


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("SELEKT 1", "invalid_sql"),
        (r"SELECT E'\ud800é'", "invalid_sql"),
        ("SELECT 1" + "+1" * 30_000, "too_large"),
        ("SELECT " + "ARRAY[" * (MAX_DEPTH + 10) + "1" + "]" * (MAX_DEPTH + 10), "too_large"),
        ("SELECT * FROM t FOR UPDATE", "statement_not_allowed"),
        ("SELECT * FROM (SELECT * FROM t FOR SHARE) AS s", "statement_not_allowed"),
        ("SELECT $1", "statement_not_allowed"),
        ("SELECT 1 INTO t", "statement_not_allowed"),
        ("DELETE FROM t WHERE CURRENT OF c", "statement_not_allowed"),
        ("SELECT 't'::regclass", "function_not_allowed"),
        ("SELECT * FROM t TABLESAMPLE mine (1)", "function_not_allowed"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_refused_before_the_database_is_asked(sql, code):
    with pytest.raises(Refusal) as refusal:
        facts(sql)
    assert refusal.value.code == code


def test_syntax_is_allowed_only_from_the_version_that_reads_it_so():
    assert facts("SELECT json_scalar(1)", 17).calls == []
    with pytest.raises(Refusal, match="needs PostgreSQL 17"):
        facts("SELECT json_scalar(1)", 15)


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("WITH a AS (TABLE b) TABLE a", ["b"]),
        ("WITH a AS (TABLE a) TABLE a", ["a"]),
        ("WITH a AS (TABLE b), b AS (SELECT 1) TABLE a", ["b"]),
        ("WITH RECURSIVE a AS (TABLE b), b AS (SELECT 1) TABLE a", []),
        ("WITH a AS (SELECT 1) TABLE public.a", ["a"]),
        ("SELECT (WITH a AS (SELECT 1) TABLE a) FROM a", ["a"]),
    ],
)
def test_a_with_query_hides_a_table_only_where_postgresql_says_so(sql, tables):
    assert [node["relname"] for node in facts(sql).relations] == tables


def test_calls_writes_and_names_that_could_be_calls_are_found_at_any_depth():
    found = facts("WITH d AS (DELETE FROM t WHERE f(a) RETURNING (a).g) SELECT s.h FROM d AS s")
    assert [strings(node["funcname"]) for node in found.calls] == [["f"]]
    assert ([verb for verb, _ in found.writes], found.fields) == (["DELETE"], {"g", "h"})


def test_statements_are_cut_at_byte_positions():
    sql = "SELECT 'é'; SELECT 2"
    assert [sql.encode()[start:end].decode().strip() for _, start, end in parse(sql)] == ["SELECT 'é'", "SELECT 2"]
