"""Works out which table each column of a statement belongs to, by PostgreSQL's rules for what a name can see.

The log of data access and the masks rest on this. No guard does: a column that is missed here is still hidden.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from countersign.db.model import Entry
from countersign.statements.parse import Node, strings, unwrap


@dataclass(frozen=True, eq=False)
class Source:
    """Something in a FROM clause, or the table that a statement writes."""

    name: str | None  # by which the statement knows it
    entry: Entry | None = None  # None for a subquery, a function or a WITH query, whose columns are not known here
    is_written: bool = False
    renames: bool = False  # it gives its columns other names


@dataclass
class Search:
    """A column is asked to be one of some constants, or none of them."""

    node: Node
    values: list[str]
    is_negated: bool
    can_match: bool  # it has a form that may be made on the real value


@dataclass
class Reference:
    node: Node  # the ColumnRef; empty for a column of USING or NATURAL
    column: str | None  # None for a star or a whole row
    sources: list[Source]  # each table that it could mean
    is_certain: bool  # there is one, and nothing else could be meant
    search: Search | None = None


_WALKED = {
    *("withClause", "larg", "rarg", "selectStmt"),
    *("fromClause", "usingClause", "sourceRelation", "relation", "mergeWhenClauses"),
}
Levels = tuple[list[Source], ...]  # what a name can see, innermost first


@dataclass
class _Walk:
    entries: Mapping[int, Entry]
    has_masks: bool  # or matches
    found: list[Reference] = field(default_factory=list)

    def expression(self, item: Any, levels: Levels, comparison: Node | None = None) -> None:
        stack = [(item, comparison)]
        while stack:
            item, comparison = stack.pop()
            if isinstance(item, list):
                stack += [(child, None) for child in item]
            elif not isinstance(item, dict) or "A_Const" in item:
                continue
            elif node := item.get("ColumnRef"):
                self._column(node, strings(node["fields"]), levels, comparison)
            elif node := item.get("A_Expr"):
                stack += [(node.get("lexpr"), node), (node.get("rexpr"), node)]
            elif "SelectStmt" in item:
                self.statement(item["SelectStmt"], levels)
            # In SET (a, b) = (SELECT …) the parser repeats the one source for each column.
            elif item.get("MultiAssignRef", {}).get("colno", 1) == 1:
                stack += [(child, None) for child in item.values()]

    def statement(self, node: Node, outer: Levels) -> None:
        for cte in node.get("withClause", {}).get("ctes", []):
            self.statement(unwrap(cte["CommonTableExpr"]["ctequery"])[1], outer)
        for branch in filter(None, (node.get("larg"), node.get("rarg"), node.get("selectStmt", {}).get("SelectStmt"))):
            self.statement(branch, outer)
        level: list[Source] = []
        for item in node.get("fromClause") or node.get("usingClause") or filter(None, [node.get("sourceRelation")]):
            level += self._from_item(item, level, outer)
        written = [self._table(node["relation"], is_written=True)] if "relation" in node else []
        for clause in (clause["MergeWhenClause"] for clause in node.get("mergeWhenClauses", [])):
            one_side = {"MERGE_WHEN_NOT_MATCHED_BY_TARGET": level, "MERGE_WHEN_NOT_MATCHED_BY_SOURCE": written}
            self.expression(clause, (one_side.get(clause["matchKind"], level + written), *outer))
        self.expression([child for name, child in node.items() if name not in _WALKED], (level + written, *outer))

    def _from_item(self, item: Node, earlier: list[Source], outer: Levels) -> list[Source]:
        kind, node = unwrap(item)
        alias = node.get("alias", {})
        if kind == "RangeVar":
            return [self._table(node)]
        if kind == "RangeTableSample":
            self.expression([node.get("args"), node.get("repeatable")], (earlier, *outer))
            return self._from_item(node["relation"], earlier, outer)
        if kind == "JoinExpr":
            joined = self._from_item(node["larg"], earlier, outer)
            joined += self._from_item(node["rarg"], earlier + joined, outer)
            self.expression(node.get("quals"), (joined, *outer))
            for name in ["*"] if node.get("isNatural") else strings(node.get("usingClause", [])):
                self._column({}, [name], (joined,), None)
            if alias:
                return [Source(alias["aliasname"], s.entry, renames=s.renames or "colnames" in alias) for s in joined]
            return joined
        sees_earlier = kind != "RangeSubselect" or node.get("lateral")
        self.expression(node, (earlier, *outer) if sees_earlier else outer)
        return [Source(alias.get("aliasname"))]

    def _table(self, node: Node, is_written: bool = False) -> Source:
        alias = node.get("alias", {})
        name = alias.get("aliasname", node["relname"])
        return Source(name, self.entries.get(node["location"]), is_written, "colnames" in alias)

    def _column(self, node: Node, parts: list[str], levels: Levels, comparison: Node | None) -> None:
        *qualifiers, name = parts
        if name == "*" and not qualifiers:
            self.found.append(Reference(node, None, levels[0], False))
            return
        search = _search(comparison) if comparison and self.has_masks else None
        can_match = bool(search and search.can_match)

        def has_column(source: Source) -> bool:
            entry = source.entry
            return bool(entry and (source.renames or name in entry.columns or (can_match and name in entry.matches)))

        in_doubt = False
        if qualifiers:
            sources = _called(levels, qualifiers[-1], with_schema=len(qualifiers) > 1)
        else:
            sources, in_doubt = _having(levels, has_column)
        # A name that is no column is a table's whole row or, after a dot, a function of that row.
        is_column = name != "*" and any(map(has_column, sources))
        if not qualifiers and (not is_column or any(source.renames for source in sources)):
            sources = sources + _called(levels, name, with_schema=False)
            is_column = False
        is_certain = len(sources) == 1 and not in_doubt and not sources[0].renames
        # A rewrite calls the table by its name, which a nearer alias may have taken.
        is_certain = is_certain and _called(levels, str(sources[0].name), with_schema=False) == sources
        self.found.append(Reference(node, name if is_column else None, sources, is_certain, search))


def find(tree: Node, entries: Mapping[int, Entry]) -> list[Reference]:
    """`entries` has each table's entry by the place in the SQL where it is named."""
    walk = _Walk(entries, any(entry.masks or entry.matches for entry in entries.values()))
    walk.statement(unwrap(tree)[1], ())
    return walk.found


def columns_used(references: list[Reference]) -> dict[str, set[str]]:
    """By table. Where it is in doubt, a column counts as used."""
    used: dict[str, set[str]] = {}
    for reference in references:
        for source in reference.sources:
            if entry := source.entry:
                whole = reference.column is None or source.renames
                names = entry.columns if whole else {reference.column} & {*entry.columns, *entry.matches}
                used.setdefault(entry.name, set()).update(filter(None, names))
    return used


def _called(levels: Levels, name: str, with_schema: bool) -> list[Source]:
    """With its schema, a name passes over a nearer alias."""
    found = [[source for source in level if source.name == name] for level in levels]
    nearest = found if with_schema else [next(filter(None, found), [])]
    return [source for level in nearest for source in level if source.entry]


def _having(levels: Levels, has_column: Callable[[Source], bool]) -> tuple[list[Source], bool]:
    """The nearest tables with the column; and whether a subquery that is nearer still could have it too."""
    found, in_doubt = list[Source](), False
    for level in levels:
        found += filter(has_column, level)
        if any(not source.renames for source in found):
            break
        in_doubt |= any(source.entry is None for source in level)
    return found, in_doubt and bool(found)


def _search(comparison: Node) -> Search | None:
    kind, operator = comparison["kind"], strings(comparison["name"])
    if operator not in (["="], ["<>"]) or kind == "AEXPR_NULLIF":
        return None
    left, right = comparison.get("lexpr", {}), comparison.get("rexpr", {})
    listed = right.get("List", {}).get("items") or right.get("A_ArrayExpr", {}).get("elements")
    items = listed if listed and kind != "AEXPR_OP" else [right if "ColumnRef" in left else left]
    values = [value for item in items if (value := _constant(item)) is not None]
    if len(values) < len(items):
        return None
    is_negated = operator == ["<>"] or kind == "AEXPR_DISTINCT"
    has_the_form = kind == "AEXPR_OP" or (kind in ("AEXPR_IN", "AEXPR_OP_ANY") and bool(listed))
    return Search(comparison, values, is_negated, has_the_form and not is_negated)


def _constant(value: Node) -> str | None:
    kind, node = unwrap(value)
    if kind == "TypeCast" and not node["typeName"].keys() & {"typmods", "arrayBounds"}:
        kind, node = unwrap(node["arg"])
    # The parser leaves out a field that has its type's zero value.
    for form, zero in (("sval", ""), ("ival", 0), ("fval", 0), ("boolval", False)):
        if kind == "A_Const" and form in node:
            return str(node[form].get(form, zero))
    return None
