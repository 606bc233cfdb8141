"""Walks a statement's tree, refuses every kind of node that is not known to be harmless, and lists the names in it."""

import re
from dataclasses import dataclass, field
from typing import Any

from countersign.calls.refusals import Refusal
from countersign.statements.parse import Node, strings, unwrap

WRITES = {"InsertStmt": "INSERT", "UpdateStmt": "UPDATE", "DeleteStmt": "DELETE", "MergeStmt": "MERGE"}

# Each node type, with the first server version that reads it as pglast does. An older one would take
# json_scalar(1) for a call of a user's function.
_SINCE = {
    15: """
        SelectStmt InsertStmt UpdateStmt DeleteStmt MergeStmt MergeWhenClause CommonTableExpr ResTarget
        MultiAssignRef SetToDefault IndexElem RangeVar RangeSubselect RangeFunction RangeTableSample RangeTableFunc
        RangeTableFuncCol JoinExpr ColumnDef List String Integer Float Boolean BitString A_Const A_Star A_Expr
        A_ArrayExpr A_Indices A_Indirection ColumnRef FuncCall NamedArgExpr TypeCast TypeName CollateClause BoolExpr
        BooleanTest NullTest CaseExpr CaseWhen CoalesceExpr MinMaxExpr RowExpr SubLink SortBy WindowDef GroupingSet
        GroupingFunc SQLValueFunction XmlExpr XmlSerialize DefElem
    """,
    16: """
        JsonObjectConstructor JsonArrayConstructor JsonArrayQueryConstructor JsonObjectAgg JsonArrayAgg JsonKeyValue
        JsonValueExpr JsonIsPredicate
    """,
    17: """
        JsonParseExpr JsonScalarExpr JsonSerializeExpr JsonFuncExpr JsonArgument JsonTable JsonTableColumn
        MergeSupportFunc
    """,
    18: "ReturningOption",
}
_NODES = {name: version for version, names in _SINCE.items() for name in names.split()}
_REFUSED = {
    "LockingClause": ("FOR UPDATE and FOR SHARE would lock the application's rows.", "Leave the clause out."),
    "CurrentOfExpr": ("WHERE CURRENT OF needs a cursor.", "Name the rows in the WHERE clause."),
    "ParamRef": ("Parameters such as $1 have no values here.", "Write the values into the SQL."),
}
# Converting a value of these types to or from text reads the catalogs.
CATALOG_TYPES = re.compile(r"_?(reg(class|collation|namespace|oper|operator|proc|procedure|role|type)|aclitem)")


@dataclass
class Facts:
    """What one statement holds."""

    relations: list[Node] = field(default_factory=list)  # tables that it reads
    writes: list[tuple[str, Node]] = field(default_factory=list)  # outermost first
    selects: list[Node] = field(default_factory=list)
    calls: list[Node] = field(default_factory=list)
    function_clauses: list[Node] = field(default_factory=list)
    columns: list[Node] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)  # names after a dot, which PostgreSQL may take for functions
    aliases: set[str] = field(default_factory=set)  # and the names of WITH queries
    samples: list[Node] = field(default_factory=list)
    value_functions: list[Node] = field(default_factory=list)


def vet(tree: Node, server_version: int) -> Facts:
    facts = Facts()
    stack: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while stack:
        item, ctes = stack.pop()
        if isinstance(item, list):
            stack.extend((child, ctes) for child in reversed(item))
            continue
        kind, node = unwrap(item)
        if kind[:1].isupper():
            _allow(kind, server_version)
        else:
            # The parser leaves out a node's type where its field can hold only one, so the type is told by its fields.
            kind, node = "SelectStmt" if "limitOption" in item else "TypeName" if "typemod" in item else "", item
        # In SET (a, b) = (SELECT …) the parser repeats the one source for each column. It must be rewritten once.
        if kind == "MultiAssignRef" and node["colno"] > 1:
            continue
        _note(facts, kind, node, ctes)
        if "withClause" in node:
            ctes = _enter_with(node["withClause"], ctes, stack)
        stack.extend(
            (child, ctes) for name, child in node.items() if name != "withClause" and isinstance(child, dict | list)
        )
    return facts


def statement_name(tree: Node) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unwrap(tree)[0].removesuffix("Stmt").removeprefix("Variable")).upper()


def _enter_with(clause: Node, outer: frozenset[str], stack: list[tuple[Any, frozenset[str]]]) -> frozenset[str]:
    """A WITH query sees those before it, or all of them under RECURSIVE. Any other name is a real table's."""
    names = [cte["CommonTableExpr"]["ctename"] for cte in clause["ctes"]]
    for index, cte in reversed(list(enumerate(clause["ctes"]))):
        stack.append((cte, outer.union(names if clause.get("recursive") else names[:index])))
    return outer.union(names)


def _allow(kind: str, server_version: int) -> None:
    if kind in _REFUSED:
        raise Refusal("statement_not_allowed", *_REFUSED[kind])
    if kind not in _NODES:
        raise Refusal(
            "statement_not_allowed", f"The SQL holds a construct that is not allowed ({kind}).", "Write it another way."
        )
    if _NODES[kind] > server_version:
        raise Refusal(
            "statement_not_allowed",
            f"This syntax ({kind}) needs PostgreSQL {_NODES[kind]}, and the server runs {server_version}.",
            "Use functions such as jsonb_build_object, jsonb_agg or jsonb_path_query.",
        )


def _note(facts: Facts, kind: str, node: Node, ctes: frozenset[str]) -> None:
    facts.aliases.update(node[name] for name in ("aliasname", "ctename") if name in node)
    match kind:
        case "RangeVar" if "schemaname" in node or node["relname"] not in ctes:
            facts.relations.append(node)
        case "SelectStmt":
            if "intoClause" in node:
                raise Refusal("statement_not_allowed", "SELECT INTO would create a table.", "Leave INTO out.")
            facts.selects.append(node)
        case "InsertStmt" | "UpdateStmt" | "DeleteStmt" | "MergeStmt":
            facts.writes.append((WRITES[kind], node))
        case "FuncCall":
            facts.calls.append(node)
        case "RangeFunction":
            facts.function_clauses.append(node)
        case "ColumnRef":
            facts.columns.append(node)
            facts.fields.update(strings(node["fields"])[1:][-1:])
        case "A_Indirection":
            facts.fields.update(strings(node["indirection"]))
        case "SQLValueFunction":
            facts.value_functions.append(node)
        case "RangeTableSample":
            if strings(node["method"])[-1] not in ("system", "bernoulli") or strings(node["method"])[:-1] not in (
                [],
                ["pg_catalog"],
            ):
                raise Refusal(
                    "function_not_allowed", "This TABLESAMPLE method is not allowed.", "Use SYSTEM or BERNOULLI."
                )
            facts.samples.append(node)
        case "TypeName" if CATALOG_TYPES.fullmatch(name := strings(node["names"])[-1]):
            raise Refusal("function_not_allowed", f"The type {name} reads the system catalogs.", "Use describe_schema.")
