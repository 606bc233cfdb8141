"""Drafts a read-only policy from the database as it is."""

import json
import re
from typing import Any

from countersign.admin import catalog
from countersign.admin.state import Administration
from countersign.policy.problems import AdminError, where

# Tried on a column's name, split into words.
_LIKELY_SECRET = re.compile(
    r"pass(word|wd|phrase|code|port)|secret|token|credential|(api|private|access|license|licence|encryption) ?key"
    r"|(card|account|routing|social security) ?(number|num|no)\b|credit card|tax id|recovery code"
    r"|\b(pwd|pass|salt|hash|digest|pin|otp|totp|mfa|ssn|iban|cvv|cvc)\b"
)


def draft_policy(admin: Administration, person: str | None = None, agent: str = "reader") -> dict[str, Any]:
    db = admin.db
    everything = tables = [r for r in catalog.load(db).values() if r.kind in "rp" and not r.parents]
    ranked = db.column(
        """SELECT rolname::text FROM pg_roles r WHERE NOT countersign_private.is_administrator(oid)
            AND rolname !~ '^(pg|countersign)_'
            AND ($1 IS NULL OR rolname::text = $1)
             AND NOT EXISTS (SELECT FROM countersign.agents WHERE login = r.oid)
           ORDER BY (SELECT count(*) FROM unnest($2::oid[]) AS t WHERE has_any_column_privilege(r.oid, t,
               'SELECT')) DESC, 1""",
        person,
        [str(table.oid) for table in tables],
    )
    if not ranked:
        raise AdminError(
            f"There is no ordinary role {person}."
            if person
            else "The cluster has no ordinary role for an agent to act as.",
            "An agent's person is an existing role that is not a superuser. Create one, and grant it what it may read.",
        )
    readable = set(
        db.column(
            "SELECT t::bigint FROM unnest($2::oid[]) AS t WHERE has_any_column_privilege($1::name, t, 'SELECT')",
            ranked[0],
            [str(t.oid) for t in tables],
        )
    )
    lines = [
        "# A read-only draft. The hidden columns were guessed from their names: read them through before you apply.",
        "approvers = []",
        "analysts = []",
        "",
        f"[{where('agents', agent)}]",
        f"person = {_toml(ranked[0])}",
        'write = "none"',
    ]
    tables = [table for table in tables if table.oid in readable]
    hidden = [
        f"{table.name}.{name}" for table in tables for name in table.columns if _LIKELY_SECRET.search(_words(name))
    ]
    if hidden:
        lines += ["hide = [", *(f"    {_toml(name)}," for name in hidden), "]"]
    for schema in sorted({table.schema for table in tables}):
        own = [table for table in tables if table.schema == schema]
        whole = len(own) == sum(table.schema == schema for table in everything)
        for name in [db.value("SELECT quote_ident($1)", schema) + ".*"] if whole else [table.name for table in own]:
            lines += ["", f"[{where('agents', agent, 'tables', name)}]"]
    if not tables:
        lines += ["", f"# {ranked[0]} may read no table yet. Grant it some, and draft again."]
    return {"policy": "\n".join(lines) + "\n"}


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]+", " ", name).lower()


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
