"""Checks an installation, and names the fix for each thing that is wrong."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from countersign.admin import apply, exposure, lifecycle, people, replication
from countersign.admin.state import Administration
from countersign.policy.problems import AdminError


class Finding(NamedTuple):
    level: str  # a problem makes the report fail, and a note does not
    message: str
    fix: str


def examine(admin: Administration) -> dict[str, Any]:
    found = {name: list(check(admin)) for name, check in _CHECKS.items()}
    checks = [{"name": name, "findings": [f._asdict() for f in findings]} for name, findings in found.items()]
    return {"ok": not any(f.level == "problem" for findings in found.values() for f in findings), "checks": checks}


def _packages(admin: Administration) -> Iterator[Finding]:
    return (Finding("problem", message, fix) for message, fix in admin.host.faults())


def _worker(admin: Administration) -> Iterator[Finding]:
    try:
        lifecycle.probe_worker(admin, installed=True)
    except AdminError as error:
        yield Finding("problem", f"{error} {error.detail}", error.hint or "")
    for row in admin.db.rows(
        "SELECT name, pid FROM countersign.agents, unnest(countersign_private.stuck_pids(id)) AS pid"
    ):
        yield Finding(
            "problem",
            f"Process {row['pid']} runs a statement of {row['name']}'s that ignores cancels. It keeps its locks.",
            "It ends when the function that it is in returns. Only an immediate restart of the server is sooner.",
        )


def _slots(admin: Administration) -> Iterator[Finding]:
    (slots,) = admin.db.rows(
        """SELECT current_setting('max_connections')::integer
                  - current_setting('superuser_reserved_connections')::integer
                  - coalesce(current_setting('reserved_connections', true)::integer, 0) AS total,
                  (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'
                   AND usename::text <> countersign_private.role_name('worker')
                   AND NOT EXISTS (SELECT FROM countersign.agents WHERE login = usesysid)) AS others,
                  (SELECT 2 * coalesce(sum((limits->>'connections')::integer), 0) FROM countersign.agents
                   WHERE retired_at IS NULL AND key_created_at IS NOT NULL AND key_revoked_at IS NULL) AS agents"""
    )
    if slots["agents"] + slots["others"] > slots["total"]:
        yield Finding(
            "problem",
            f"Agents and their workers may take {slots['agents']} connection slots. Of {slots['total']}, others "
            f"use {slots['others']}.",
            "Lower the limit `connections` in the policy, or raise max_connections.",
        )


def _drift(admin: Administration) -> Iterator[Finding]:
    try:
        result = apply.apply_policy(
            admin, admin.db.value("SELECT policy_source FROM countersign.installation"), dry_run=True
        )
    except AdminError as error:
        yield Finding(
            "problem",
            f"The policy no longer fits the database: {error}",
            error.hint or "Correct the policy, and apply it.",
        )
        return
    # Triggers that were kept for the sake of an undo do no harm.
    for level, tidying in (("problem", False), ("note", True)):
        changes = [line for line in result["changes"] if line.startswith("stop capturing") == tidying]
        if changes:
            yield Finding(
                level,
                "Applying the policy now would do this:\n" + "\n".join(changes[:20]),
                "Check that with agentctl apply --dry-run, then apply.",
            )
    told_elsewhere = {str(gap) for gap in people.gaps(admin.db)}
    for warning in result["warnings"]:
        if warning not in told_elsewhere:
            yield Finding("note", warning, "Change the policy or the grants, unless that is meant.")
    for name in admin.db.column(
        """SELECT a.name FROM countersign.agents a JOIN pg_authid person ON person.oid = a.person
           WHERE a.retired_at IS NULL AND (
               NOT EXISTS (SELECT FROM pg_proc WHERE proname = ('run_as_person_' || a.id)::name
                           AND proowner = a.person AND prosecdef)
               OR NOT EXISTS (SELECT FROM pg_authid WHERE rolname::text = countersign_private.role_name('lens', a.id)
                              AND rolbypassrls = person.rolbypassrls))"""
    ):
        yield Finding(
            "problem", f"The roles or the runner of {name} no longer match its person.", "Apply the policy again."
        )


def _closed_tables(admin: Administration) -> Iterator[Finding]:
    for row in admin.db.rows(
        """SELECT a.name AS agent, s.relation::text AS name, entry->>'problem' AS problem
           FROM countersign.scope_tables s JOIN countersign.agents a ON a.id = s.agent_id
           JOIN pg_authid person ON person.oid = a.person, countersign_private.scope_entry(a.id, s.relation) AS entry
           WHERE entry->>'problem' IS NOT NULL ORDER BY 1, 2"""
    ):
        yield Finding(
            "problem",
            f"{row['name']} is closed to {row['agent']}: {row['problem']}.",
            "Apply the policy again. If it must be corrected first, agentctl apply --dry-run says how.",
        )


def _people(admin: Administration) -> Iterator[Finding]:
    return (Finding("problem", gap.message, gap.fix) for gap in people.gaps(admin.db))


def _keys(admin: Administration) -> Iterator[Finding]:
    for row in admin.db.rows(
        "SELECT name, key_expires_at::timestamptz(0)::text AS at FROM countersign.agents"
        " WHERE retired_at IS NULL AND key_revoked_at IS NULL AND key_expires_at < now() + interval '7 days'"
    ):
        yield Finding(
            "note", f"The key of {row['name']} is valid only until {row['at']}.", f"agentctl key create {row['name']}"
        )
    for line in admin.db.column(
        """SELECT line_number FROM pg_hba_file_rules WHERE auth_method = 'trust' AND 'all' = ANY (user_name)
           AND database && ARRAY['all', current_database()::text]"""
    ):
        yield Finding(
            "note",
            f"Line {line} of pg_hba.conf lets anyone who can connect log in as any role, with no key.",
            "Replace trust with scram-sha-256 there.",
        )


def _reach(admin: Administration) -> Iterator[Finding]:
    for level, message, fixes in (
        ("problem", "An agent's login can use these directly, through PUBLIC.", exposure.public_revokes(admin.db)),
        (
            "problem",
            "An agent's login can create objects, which a person's search path might find.",
            exposure.public_creation(admin.db),
        ),
        ("problem", "An agent's login has rights of its own.", exposure.login_grants(admin.db)),
        (
            "note",
            "Like any login, an agent's can make temporary tables or large objects, take advisory locks, "
            "lock tables in a schema that it may use, or visit other databases. Grant the application its share first.",
            exposure.side_doors(admin.db),
        ),
    ):
        if fixes:
            yield Finding(level, message, "\n".join(fixes))


def _replication(admin: Administration) -> Iterator[Finding]:
    return (Finding(*fault) for fault in replication.faults(admin.db.rows))


_CHECKS: dict[str, Callable[[Administration], Iterator[Finding]]] = {
    "server packages": _packages,
    "worker": _worker,
    "connection slots": _slots,
    "policy and catalog": _drift,
    "closed tables": _closed_tables,
    "people and row security": _people,
    "keys": _keys,
    "reach of an agent's login": _reach,
    "logical replication": _replication,
}
