"""Creates and revokes keys. An agent's key is the password of its login."""

import base64
import hashlib
import hmac
import secrets
from typing import Any
from urllib.parse import quote

from countersign.admin import exposure, lifecycle
from countersign.admin.state import Administration
from countersign.db.names import did_you_mean
from countersign.db.quoting import identifier, literal
from countersign.db.session import Session
from countersign.policy.problems import AdminError


def create_key(admin: Administration, agent: str, accept_public: bool, valid_for: str | None) -> dict[str, Any]:
    db = admin.db
    found = _find(db, agent)
    revokes = exposure.public_revokes(db)
    if revokes and not accept_public:
        raise AdminError(
            "Every login can reach these through PUBLIC, and so could the agent, whatever its scope.",
            "Run the statements above, and grant what is needed to the application's own roles. Or pass "
            "--accept-public.",
            "\n".join(revokes),
        )
    expires = db.value(
        "SELECT to_json(now() + coalesce($1::interval, make_interval(days => $2::integer))) #>> '{}'",
        valid_for,
        found["key_days"],
    )
    if expires and db.value("SELECT $1::timestamptz <= now()", expires):
        raise AdminError("A key must be valid for some time.")
    key, login = secrets.token_urlsafe(32), found["login"]
    db.execute(
        f"ALTER ROLE {identifier(login)} LOGIN PASSWORD {literal(_verifier(key))} VALID UNTIL "
        f"{literal(expires or 'infinity')}"
    )
    db.rows(
        "UPDATE countersign.agents SET key_created_at = now(), key_expires_at = $2::timestamptz, "
        "key_revoked_at = NULL WHERE id = $1",
        found["id"],
        expires,
    )
    db.rows("SELECT countersign_private.record_event('key', $1)", [f"create key for {agent}"])
    # A session that the old key opened would otherwise live on under the new one.
    db.rows("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename::text = $1", login)
    (server,) = db.rows("SELECT current_database()::text AS database, current_setting('port') AS port")
    url = f"postgresql://{quote(login, safe='')}:{key}@127.0.0.1:{server['port']}/{quote(server['database'], safe='')}"
    return {"agent": agent, "login": login, "key": key, "url": url, "expires_at": expires}


def revoke_key(admin: Administration, agent: str) -> dict[str, Any]:
    """Open sessions stay, and each of their calls is a logged refusal."""
    db = admin.db
    found = _find(db, agent)
    db.execute(f"ALTER ROLE {identifier(found['login'])} NOLOGIN PASSWORD NULL")
    if db.rows(
        "UPDATE countersign.agents SET key_revoked_at = now() WHERE id = $1 AND key_revoked_at IS NULL RETURNING id",
        found["id"],
    ):
        db.rows("SELECT countersign_private.record_event('key', $1)", [f"revoke key of {agent}"])
    return {"agent": agent, "key": "revoked"}


def _find(db: Session, agent: str) -> dict[str, Any]:
    db.rows("SELECT countersign_private.evict_lock_holders(coalesce($1, ''))", agent)
    lifecycle.take_turn(db)
    agents = {
        row["name"]: row
        for row in db.rows(
            "SELECT id, name, pg_get_userbyid(login)::text AS login, options->>'key_days' AS key_days FROM "
            "countersign.agents WHERE retired_at IS NULL"
        )
    }
    if agent not in agents:
        raise AdminError(
            f"The policy has no agent {agent}.", did_you_mean(agent or "", agents) + "agentctl status lists the agents."
        )
    return agents[agent]


def _verifier(password: str) -> str:
    """The SCRAM form (RFC 5803), so that the key itself is in no statement that could be logged."""
    salt, rounds = secrets.token_bytes(16), 4096
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, rounds)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    salt64, stored64, server64 = (
        base64.b64encode(part).decode() for part in (salt, stored, hmac.digest(salted, b"Server Key", "sha256"))
    )
    return f"SCRAM-SHA-256${rounds}:{salt64}${stored64}:{server64}"
