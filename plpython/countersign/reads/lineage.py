"""Traces each column of a result to the table columns that it is computed from, for the evidence."""

import re
from collections.abc import Sequence
from typing import Any

from countersign.calls.call import Call
from countersign.db.commands import entry_point
from countersign.db.model import Entry

_TOKEN = re.compile(r"[{}()]|(?:\\.|[^\s{}()\\])+", re.DOTALL)
Tree = dict[str, Any]


@entry_point
def filter_view_oids(entries: list[int]) -> list[int]: ...


def sources(call: Call, text: str, entries: Sequence[Entry]) -> list[list[str]]:
    query = _read(text)
    tracer = _Tracer(call, entries)
    shown = [target for target in query["targetList"] or [] if target["resjunk"] == "false"]
    return [sorted(tracer.output([query], int(target["resno"]))) for target in shown]


def _read(text: str) -> Tree:
    """Reads `{NODE :field value …}` and `(item …)`."""
    stack: list[list[Any]] = [[]]
    for token in _TOKEN.findall(text):
        if token in "{(":
            stack.append([])
            continue
        value: Any = None if token == "<>" else token
        if token == ")":
            value = stack.pop()
        elif token == "}":
            items = iter(stack.pop())
            value = {"": next(items)}
            for item in items:
                if isinstance(item, str) and item.startswith(":"):
                    value[item[1:]] = next(items, None)
        stack[-1].append(value)
    tree: Tree = stack[0][0]
    return tree


class _Tracer:
    def __init__(self, call: Call, entries: Sequence[Entry]) -> None:
        self._tables = {entry.oid: entry for entry in entries}
        views = [entry for entry in entries if entry.row_filter]
        if views:
            oids = call.ask(filter_view_oids([entry.id for entry in views]))
            self._tables |= dict(zip(oids, views, strict=True))
        self._known: dict[tuple[int, int], set[str]] = {}

    def output(self, queries: list[Tree], number: int) -> set[str]:
        """The sources of one output column of the innermost query, or of all of them for number 0."""
        query = queries[-1]
        key = (id(query), number)
        if key not in self._known:
            self._known[key] = set()  # a recursive query meets itself here
            if query["setOperations"]:
                branches = [table["subquery"] for table in query["rtable"] if table.get("subquery")]
                found = [self.output([*queries, branch], number) for branch in branches]
            else:
                targets = [
                    t for t in query["targetList"] or [] if t["resjunk"] == "false" and number in (0, int(t["resno"]))
                ]
                found = [self._expression(queries, target["expr"]) for target in targets]
            self._known[key] = set().union(*found)
        return self._known[key]

    def _expression(self, queries: list[Tree], node: Any) -> set[str]:
        if isinstance(node, dict):
            if node[""] == "VAR":
                return self._variable(queries[: len(queries) - int(node["varlevelsup"])], node)
            if node[""] == "QUERY":
                return self.output([*queries, node], 0)
            node = list(node.values())
        return set().union(*(self._expression(queries, child) for child in node)) if isinstance(node, list) else set()

    def _variable(self, queries: list[Tree], node: Tree) -> set[str]:
        table, number = queries[-1]["rtable"][int(node["varno"]) - 1], int(node["varattno"])
        if table.get("subquery"):
            return self.output([*queries, table["subquery"]], number)
        if table.get("ctename"):
            queries = queries[: len(queries) - int(table["ctelevelsup"])]
            cte = next(cte for cte in queries[-1]["cteList"] if cte["ctename"] == table["ctename"])
            return self.output([*queries, cte["ctequery"]], number)
        if entry := self._tables.get(int(table.get("relid", 0))):
            # The tree's names are the query's aliases. The real ones are in the same order, dropped columns aside.
            live = [index for index, name in enumerate(table["eref"]["colnames"], 1) if name != '""']
            if len(live) != len(entry.columns):
                live = self._visible_numbers(table, entry)
            return {
                f"{entry.name}.{name}" for index, name in zip(live, entry.columns, strict=True) if number in (0, index)
            }
        if columns := table.get("joinaliasvars") or table.get("groupexprs"):
            return self._expression(queries, columns[number - 1] if number else columns)
        return self._expression(queries, [table.get(name) for name in ("functions", "tablefunc", "values_lists")])

    @staticmethod
    def _visible_numbers(table: Tree, entry: Entry) -> list[int]:
        """A table with hidden columns is only ever reached by the projection, which gives no aliases."""
        names = [re.sub(r"\\(.)", r"\1", name[1:-1], flags=re.DOTALL) for name in table["eref"]["colnames"]]
        return [names.index(name) + 1 for name in entry.columns]
