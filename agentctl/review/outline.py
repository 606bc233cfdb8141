"""Puts a preview into words and rows, once, for the terminal, the page and an MCP client's question."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, NamedTuple

from agentctl.database import Record
from agentctl.review.text import Remark

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


class Row(NamedTuple):
    event: str  # insert, update or delete
    key: Record
    name: str  # what to call it if it has no key to show
    edits: list[tuple[str, Any, Any]]  # of an update: column, before, after
    fields: Record  # of an insert or a delete


class Section(NamedTuple):
    verb: str
    table: str
    size: str
    is_cascade: bool
    alike: list[Row]  # edits that many rows share
    rows: list[Row]
    notes: list[str]


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _span(seconds: float) -> str:
    return next((counted(int(seconds // size), unit) for unit, size in _UNITS if seconds >= size), "under a minute")


def ago(timestamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    return f"{_span(seconds)} ago" if seconds >= 60 else "just now"


def until(timestamp: str) -> str:
    return f"in {_span((datetime.fromisoformat(timestamp) - datetime.now(UTC)).total_seconds())}"


def sections(preview: Record) -> list[Section]:
    """In the order of the statements, each followed by its cascades."""
    parts = [(part, name == "cascades") for name in ("statements", "cascades") for part in preview[name]]
    return [_section(*pair) for pair in sorted(parts, key=lambda pair: pair[0]["statement"])]


def _section(part: Record, is_cascade: bool) -> Section:
    notes, alike, counters = [], [], part.get("counters", [])
    if part["unchanged"]:
        notes.append(f"{counted(part['unchanged'])} left unchanged.")
    if part["withheld"]:
        notes.append(f"{counted(part['withheld'])} outside the agent's scope can't be shown.")
    if part["truncated"]:
        listed = part["row_count"] - part["unchanged"] - part["withheld"]
        notes.append(f"Only {len(part['rows']):,} of {counted(listed)} are shown.")
    if part["truncated"] or len(part["rows"]) > 10:
        alike = [
            _row(group, counters)._replace(name=f"{counted(group['row_count'])} alike") for group in part["groups"]
        ]
    rows = [_row(row, counters) for row in part["rows"]]
    return Section(part["verb"], part["table"], counted(part["row_count"]), is_cascade, alike, rows, notes)


def _row(row: Record, counters: list[str]) -> Row:
    before, after = row["before"], row["after"]
    # A key that the commit will choose comes as null. A row without a key is known by all its values.
    key = {name: value for name, value in row.get("key", {}).items() if value is not None} or row.get("row") or {}
    if before is not None and after is not None:
        edits = [
            (name, Remark("any value"), Remark(after[name]))
            if name in counters and name not in before
            else (name, before.get(name), after.get(name, Remark("set at commit")))
            for name in before | after
        ]
        return Row("update", key, "row", edits, {})
    fields = {name: value for name, value in (before or after or {}).items() if name not in key}
    if after is None:
        return Row("delete", key, "row", [], fields)
    return Row("insert", key, f"new row {row.get('new_row', '')}".strip(), [], fields)


def is_cut(preview: Record) -> bool:
    return any(part["truncated"] for part in preview["statements"] + preview["cascades"])


def totals(preview: Record) -> str:
    """The whole change in one line, for the place where the decision is made."""
    counts: Counter[tuple[str, str]] = Counter()
    for part in preview["statements"] + preview["cascades"]:
        counts[part["verb"], part["table"]] += part["row_count"]
    return "; ".join(f"{verb} {counted(count)} in {table}" for (verb, table), count in counts.items())


def warnings(preview: Record) -> list[str]:
    """A `not_undoable` warning only repeats undo(), and is left out, except for a drop: there it names what is lost."""
    drops = any(part["verb"] in ("DROP TABLE", "DROP COLUMN") for part in preview["statements"])
    return [warning["message"] for warning in preview["warnings"] if drops or warning["code"] != "not_undoable"]


def undo(preview: Record) -> str:
    verdict = preview["undo"]
    if not verdict["possible"]:
        return f"Can't be undone. {verdict['reason']}"
    kept = ", ".join(verdict["not_restored"])
    return f"Can be undone, except for {kept}." if kept else "Can be undone."


def facts(preview: Record) -> dict[str, list[str]]:
    """What else the change sets off, under its headings."""
    effects = [
        f"{effect['table']}: " + ", ".join(f"{count:,} {event}" for event, count in effect.items() if event != "table")
        for effect in preview["side_effects"]
    ]
    found = {"Triggers": preview["triggers"], "Side effects": effects, "Set at commit": preview["filled_at_confirm"]}
    return {label: items for label, items in found.items() if items}


def refusal(error: Record) -> list[str]:
    """Its message, the rows that it names, and its hint."""
    rows = [
        f"{row['table']} ({', '.join(f'{name} {value}' for name, value in (row['key'] or {}).items()) or 'a row'}): "
        f"{row['reason']}" + (f" ({', '.join(row['columns'])})" if row.get("columns") else "")
        for row in error.get("conflicts", [])
    ]
    return [error["message"], *rows, error["hint"]]
