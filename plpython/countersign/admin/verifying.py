"""Judges an agent's scope as its calls will find it, which is possible only once the grants are in place."""

import json

from countersign.admin.grants import Grant
from countersign.admin.state import AgentState
from countersign.db.session import Session
from countersign.policy.problems import AdminError


def verify(db: Session, name: str, agent: AgentState) -> list[str]:
    """Refuses a table that would be closed, and gives warnings."""
    warnings = []
    for row in db.rows(
        """SELECT s.relation::bigint AS oid, s.relation::text AS name, c.relkind IN ('v', 'm') AS is_view,
                  has_any_column_privilege(a.person, s.relation, 'SELECT') AS readable,
                  NOT has_table_privilege(a.person, s.relation, 'SELECT') AS may_lack_rights,
                  countersign_private.scope_entry(a.id, s.relation)::text AS entry,
                  c.relrowsecurity AND countersign_private.session_user_policy(c.oid) IS NOT NULL AS uses_session_user,
                  CASE WHEN c.relhasrules OR c.relhassubclass OR c.relkind = 'f'
                       THEN countersign_private.write_obstacle(s.relation) END AS obstacle
           FROM countersign.scope_tables s JOIN countersign.agents a ON a.id = s.agent_id
           JOIN pg_class c ON c.oid = s.relation
           WHERE a.id = $1 ORDER BY 2""",
        agent.id,
    ):
        grant, entry = agent.grants[row["oid"]], json.loads(row["entry"] or "{}")
        if problem := entry.get("problem"):
            hint = "Give both the same hide, mask and where, leave this one out, or say trust = true if that is meant."
            if row["is_view"]:
                hint = "Leave it out, or say trust = true if that is meant."
            elif row["uses_session_user"] and entry["read"]:
                hint = "Use current_user, which is the person."
            raise AdminError(f"{grant.path}: {name} can't be given {row['name']}: {problem}.", hint)
        if grant.matches and not entry.get("matches") and not row["may_lack_rights"]:
            raise AdminError(
                f"{grant.path}.match: the rows of {row['name']} can't be told apart by what {name} sees.",
                "match needs a table whose key is visible and not masked, and which has no inheritance children.",
            )
        if not row["readable"]:
            warnings.append(f"{agent.person} may not read {row['name']}, so {name} can't either.")
        if row["obstacle"] and (grant.insert or grant.update or grant.delete):
            warnings.append(f"Writes by {name} to {row['name']} will be refused: {row['obstacle']}.")
        if lost := _lost_verbs(grant, entry):
            warnings.append(
                f"{name} may {' and '.join(lost)} less in {row['name']} than its entry says: a parent, partition or "
                "child has a stricter entry, and the strictest holds."
            )
    return warnings


def _lost_verbs(grant: Grant, entry: dict[str, object]) -> list[str]:
    return [verb for verb in ("insert", "update", "delete") if entry and entry[verb] != getattr(grant, verb)]
