"""describe_schema: the tables and columns of an agent's scope, and what it may do with each."""

from typing import Any

import msgspec

from countersign.calls.call import Call
from countersign.calls.failures import MATCH_HINT
from countersign.calls.tools import Reply
from countersign.db.commands import entry_point
from countersign.db.model import Entry
from countersign.policy import limits
from countersign.proposals import authority
from countersign.proposals.authority import Needs
from countersign.statements import names

_KINDS = {"r": "table", "p": "table", "f": "foreign table", "v": "view", "m": "materialized view"}


class _Listing(msgspec.Struct):
    total: int
    tables: list[tuple[Entry, str | None]]  # each with its comment


@entry_point
def list_tables(agent: int, person: int, search: str | None, most: int) -> _Listing: ...


@entry_point
def describe_table(agent: int, wanted: int) -> Reply: ...


@entry_point
def writes_any_table(agent: int, verbs: list[str]) -> bool: ...


def describe_schema(call: Call, table_name: str | None, search: str | None) -> Reply:
    entry = None
    if table_name and table_name.strip():
        entry = names.table_named(call, table_name)
        detail = call.ask(describe_table(call.agent.id, entry.oid))
        for column in detail["columns"]:
            column["writable"] = [
                verb for verb in _verbs(call, entry) if verb != "delete" and column["name"] in entry.visible(verb)
            ]
        if entry.matches:
            detail["match"] = {"columns": entry.matches, "hint": MATCH_HINT}
        reply = {"tables": [_summary(call, entry) | detail], "total": 1, "truncated": False}
    else:
        found = call.ask(list_tables(call.agent.id, call.agent.person_oid, search, limits.LISTED_TABLES))
        tables = [_summary(call, listed) | {"comment": comment} for listed, comment in found.tables]
        reply = {"tables": tables, "total": found.total, "truncated": found.total > limits.LISTED_TABLES}
        if reply["truncated"]:
            reply["hint"] = (
                f"These are the first {len(tables)} of {found.total}. Give search or table_name to see others."
            )
    for hooks in call.registry.hooks:
        reply |= hooks.describe(call, entry)
    return reply


def _summary(call: Call, entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "kind": _KINDS[entry.kind],
        "may": ["select", *_verbs(call, entry)],
        "filtered": entry.row_filter is not None,
        "needs_approver": bool(_verbs(call, entry)) and authority.needs_approver(call.agent, Needs.of([entry])),
    }


def _verbs(call: Call, entry: Entry) -> list[str]:
    return [verb for verb in ("insert", "update", "delete") if entry.allows(verb) and call.agent.write_mode != "none"]
