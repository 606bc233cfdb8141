"""explain_sql: a SELECT's plan, reduced to an outline wherever its details would tell of what is withheld."""

from typing import Any

import msgspec

from countersign.calls.call import Call
from countersign.calls.tools import Reply
from countersign.reads.select import checked
from countersign.statements.prepare import prepare_read

_OUTLINE = ("Node Type", "Join Type", "Strategy", "Parent Relationship", "Scan Direction")


def explain_sql(call: Call, sql: str) -> Reply:
    statement = prepare_read(call, sql)
    _, result = checked(call, statement, call.as_person("value", f"EXPLAIN (FORMAT JSON) {statement.run_sql}"))
    plan = msgspec.json.decode(result)[0]["Plan"]
    # Conditions would spell out a filter or a view, and estimates would tell of rows and columns outside the scope.
    detailed = not any(entry.restricted or entry.row_security or entry.kind == "v" for entry in statement.entries)
    detailed = detailed and not statement.calls_own_functions
    return {
        "plan": plan if detailed else _outline(plan, {entry.filter_alias for entry in statement.entries}),
        "detailed": detailed,
    }


def _outline(node: dict[str, Any], tables: set[str]) -> dict[str, Any]:
    shown = {name: node[name] for name in _OUTLINE if name in node}
    if node.get("Relation Name") in tables:
        shown["Relation Name"] = node["Relation Name"]
    if "Plans" in node:
        shown["Plans"] = [_outline(child, tables) for child in node["Plans"]]
    return shown
