"""Finds the columns that an apply gives to an agent for the first time, and warns of those that look sensitive."""

from collections import defaultdict
from collections.abc import Iterator

from countersign.admin import sensitive
from countersign.admin.catalog import Relation
from countersign.admin.grants import Grant
from countersign.admin.state import State
from countersign.db.session import Session


def gained(had: Grant | None, grant: Grant) -> dict[str, list[str]]:
    """By what the agent can now do with them. Only the ways that have gained one are given."""
    old, new = _uses(had) if had else {}, _uses(grant)
    if had:
        old["sees masked"] += had.read
        old["matches"] += had.read
    found = {use: [name for name in names if name not in old.get(use, ())] for use, names in new.items()}
    return {use: names for use, names in found.items() if names}


def _uses(grant: Grant) -> dict[str, list[str]]:
    return {
        "reads": grant.read,
        "sees masked": list(grant.masks),
        "matches": list(grant.matches),
        "writes": list(dict.fromkeys(grant.insert + grant.update)),
    }


def warnings(db: Session, before: State, after: State, relations: dict[int, Relation]) -> list[str]:
    """A credential always gets one. Personal data does where it has crept into a table that the agent had already."""
    reached = list(_newly_read(before, after, relations))
    types = sensitive.types_of(db, list({relation for _, relation, _, _ in reached}))
    agents: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for agent, relation, columns, had_table in reached:
        if guess := sensitive.of_table(relation):
            agents[relation.name, f"and {guess.reason}", "leave it out"].append(agent)
            continue
        for name in columns:
            guess = sensitive.of_column(relation, name, types[relation.oid, name])
            if guess and (guess.is_secret or had_table):
                remedy = "hide or mask it" if guess.mask else "hide it"
                agents[f"{relation.name}.{name}", f"which {guess.reason}", remedy].append(agent)
    return [
        f"{', '.join(names)} can now read {what}, {why}. If that is not meant, {remedy}."
        for (what, why, remedy), names in agents.items()
    ]


def _newly_read(
    before: State, after: State, relations: dict[int, Relation]
) -> Iterator[tuple[str, Relation, list[str], bool]]:
    for name, agent in after.agents.items():
        had = before.agents[name].grants if name in before.agents else {}
        for oid, grant in agent.grants.items():
            if had.get(oid) != grant and (columns := gained(had.get(oid), grant).get("reads")):
                yield name, relations[oid], columns, oid in had
