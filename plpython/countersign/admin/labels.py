"""The policy's `label`: the columns that name a table's rows. They are kept among the agent's options."""

import msgspec

from countersign.admin import column_lists
from countersign.admin.scopes import Resolver
from countersign.admin.state import PolicyPart, State
from countersign.policy.schema import AddedKeys, Section


class _TableKeys(Section, frozen=True):
    label: list[str] = msgspec.field(default_factory=list)


def _extend(state: State, resolver: Resolver) -> None:
    for agent, table, column, _ in column_lists.resolve(state, resolver, "label", lambda e: e.part(_TableKeys).label):
        agent.options.setdefault("labels", {}).setdefault(table.name, []).append(column)


PART = PolicyPart(AddedKeys(table=_TableKeys), _extend)
