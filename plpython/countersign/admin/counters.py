"""The policy's `counters`: checks each against its table, and keeps them among the agent's options."""

from countersign.admin.catalog import Relation
from countersign.admin.scopes import Resolver
from countersign.admin.state import PolicyPart, State
from countersign.db.names import did_you_mean
from countersign.db.session import Session
from countersign.policy.problems import AdminError, where
from countersign.policy.schema import AddedKeys


def _extend(state: State, resolver: Resolver) -> None:
    for name, agent in state.agents.items():
        for path, section in resolver.sections(name):
            for key, entry in section.tables.items():
                place = where(*path, "tables", key)
                tables = [resolver.relations[oid] for oid, grant in agent.grants.items() if grant.path == place]
                for text in entry.counters if tables else ():
                    for table, column in _columns(resolver.db, tables, text, f"{place}.counters"):
                        agent.options.setdefault("counters", {}).setdefault(table.name, []).append(column)


def _columns(db: Session, tables: list[Relation], text: str, place: str) -> list[tuple[Relation, str]]:
    """Under a pattern of tables, a counter holds for those that have the column."""
    found = [
        (table, column)
        for table in sorted(tables, key=lambda table: table.name)
        for column in ([text] if text in table.columns else [c for c in table.columns if c.lower() == text.lower()])
    ]
    if not found:
        known = {column for table in tables for column in table.columns}
        raise AdminError(f"{place}: there is no column {text}.", did_you_mean(text, known))
    for table, column in found:
        (facts,) = db.rows(
            """SELECT countersign_private.key_columns(attrelid) AS key, attgenerated = '' AS written,
                      countersign_private.base_type(atttypid) = ANY ('{int2, int4, int8, numeric}'::regtype[]) AS exact
               FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name""",
            table.oid,
            column,
        )
        if not (facts["exact"] and facts["written"]) or column in facts["key"] or not facts["key"]:
            raise AdminError(
                f"{place}: {table.name}.{column} can't be a counter.",
                "A counter is an integer or numeric that is not generated, and not in the key. Its table needs a key.",
            )
    return found


PART = PolicyPart(AddedKeys(), _extend)
