"""The policy's `counters`: checks each against its table, and keeps them among the agent's options."""

from countersign.admin import column_lists
from countersign.admin.scopes import Resolver
from countersign.admin.state import PolicyPart, State
from countersign.policy.problems import AdminError
from countersign.policy.schema import AddedKeys


def _extend(state: State, resolver: Resolver) -> None:
    for agent, table, column, place in column_lists.resolve(state, resolver, "counters", lambda entry: entry.counters):
        (facts,) = resolver.db.rows(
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
        agent.options.setdefault("counters", {}).setdefault(table.name, []).append(column)


PART = PolicyPart(AddedKeys(), _extend)
