"""Installs or upgrades in one transaction. What can't be in it (files, the worker's login) is taken back on failure."""

import contextlib
import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import sqlalchemy
from psycopg import sql

from agentctl import database
from agentctl.database import Connection
from agentctl.installer import assembly, migrate, preflight, server_files, standbys
from agentctl.installer.preflight import Site

PLPYTHON_COMMENT = "PL/Python3U untrusted procedural language, installed for Countersign"

_FIRST_TIME_NOTES = [
    "Locks: installing locks none of the application's tables. `agentctl apply` takes SHARE ROW EXCLUSIVE on "
    "each table that it puts a trigger on, and ACCESS EXCLUSIVE to take one off. It waits at most half a second.",
    "Backups: from now on pg_dump needs a superuser, or a role with pg_read_all_data and BYPASSRLS. A dump of the "
    "application's schemas alone reports errors at restore for Countersign's triggers. docs/operations.md has recipes.",
]
_UPGRADE_NOTES = [
    "Locks: an upgrade locks only Countersign's own tables. Agents' calls wait for it, or are refused as unavailable."
]
_STANDBY_NOTES = [
    "Standbys: replication does not carry Countersign's files. Name each standby with --standby, or run agentctl "
    "install on it once it is promoted."
]
_COPY_NOTES = [
    "This database is a copy, so its agents were retired and it is switched off. Apply a policy and create new keys."
]


def install(dsn: str, dry_run: bool, standby_dsns: Sequence[str] = ()) -> dict[str, Any]:
    with database.connect(dsn) as connection, database.connect(dsn) as aside, contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(database.connect(standby)) for standby in standby_dsns]
        connection.autocommit = False
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=lambda: connection,
            poolclass=sqlalchemy.StaticPool,
            use_native_hstore=False,
        )
        with engine.connect() as managed:
            managed.begin()
            preflight.take_turn(connection)
            site = preflight.inspect(connection)
            for replica in replicas:
                standbys.check(replica, site)
            if not dry_run:
                _carry_out(site, managed, connection, aside)
                for replica in replicas:
                    standbys.prepare(replica, aside, site)
        unprepared = database.value(aside, "SELECT count(*) FROM pg_stat_replication") > len(replicas)
    notes = (
        (_FIRST_TIME_NOTES if site.fresh else _UPGRADE_NOTES) + _COPY_NOTES * site.copy + _STANDBY_NOTES * unprepared
    )
    return {
        "ok": True,
        "dry_run": dry_run,
        "version": version("pg-countersign"),
        "database": site.database,
        "fresh": site.fresh,
        "steps": _steps(site) + [f"copy the Python packages to {len(replicas)} standbys"] * bool(replicas),
        "notes": notes,
        "warnings": [{"message": fault.message, "fix": fault.fix} for fault in site.publications],
    }


def _steps(site: Site) -> list[str]:
    steps = [] if site.has_plpython else ["create the extension plpython3u"]
    if site.fresh:
        steps += [
            f"create the schemas {', '.join(preflight.SCHEMAS)}",
            "create the view prio_mcp_usage_statistics on the default search path",
        ]
    if site.fresh or site.copy:
        steps.append(
            f"create the roles {site.prefix}_worker (a login with no rights), _recorder, _agents, _approvers, "
            "_analysts, _inbound and _task_openers"
        )
    steps += [f"run migration {revision}" for revision in site.revisions]
    steps.append("apply functions, views, policies and grants")
    return steps + [
        f"put Python packages in {site.data_directory}/countersign/{bundle.folder}" for bundle in site.missing
    ]


def _carry_out(site: Site, managed: sqlalchemy.Connection, connection: Connection, aside: Connection) -> None:
    worker, folders = f"{site.prefix}_worker", [site.package.folder, site.dependencies.folder]
    had_worker = database.value(aside, "SELECT to_regrole(%s) IS NOT NULL", worker)
    credentials = server_files.run(connection, "claim", site.database_oid, folders)
    try:
        for bundle in site.missing:
            server_files.run(connection, "unpack", bundle.folder, archive=bundle.build())
        _make_worker(aside, site, worker, credentials["password"], had_worker)
        with connection.transaction():
            _build(site, managed, connection, credentials["secret"])
            database.value(connection, "SELECT countersign_private.administration('probe_worker')")
    except BaseException:
        if not connection.broken:
            if not had_worker:
                aside.execute(sql.SQL("DROP OWNED BY {0}; DROP ROLE {0}").format(sql.Identifier(worker)))
            server_files.settle(connection, credentials["folders"])
        raise
    managed.commit()
    # The old version's folders go only now, and only if no other install has slipped in.
    with aside.transaction():
        preflight.take_turn(aside)
        if site.package.folder in database.value(
            aside, "SELECT prosrc FROM pg_proc WHERE oid = 'countersign_private.door'::regproc"
        ):
            server_files.settle(aside, folders)


def _make_worker(aside: Connection, site: Site, worker: str, password: str, exists: bool) -> None:
    """On a connection of its own, because the worker must be able to log in before the install commits."""
    verifier = aside.pgconn.encrypt_password(password.encode(), worker.encode(), b"scram-sha-256").decode()
    comment = f"Countersign's worker for database {site.database_oid} of cluster {site.system_identifier}."
    aside.execute(
        sql.SQL(
            ("ALTER" if exists else "CREATE")
            + """ ROLE {role} LOGIN PASSWORD {verifier};
            COMMENT ON ROLE {role} IS {comment};
            GRANT CONNECT ON DATABASE {database} TO {role};
            ALTER ROLE {role} SET track_counts = on;
            ALTER ROLE {role} SET session_replication_role = origin;
            ALTER ROLE {role} SET lc_messages = 'C';  -- agents get English, whatever the server speaks
            ALTER ROLE {role} SET log_min_messages = log;  -- an error may quote hidden values, or 100 MB
            ALTER ROLE {role} SET log_parameter_max_length = 0"""
        ).format(
            role=sql.Identifier(worker), verifier=verifier, comment=comment, database=sql.Identifier(site.database)
        )
    )


def _build(site: Site, managed: sqlalchemy.Connection, connection: Connection, secret: str) -> None:
    if not site.has_plpython:
        connection.execute(
            sql.SQL("CREATE EXTENSION plpython3u; COMMENT ON EXTENSION plpython3u IS {}").format(PLPYTHON_COMMENT)
        )
    connection.execute("CREATE SCHEMA IF NOT EXISTS countersign")
    try:
        migrate.upgrade(managed)
    except sqlalchemy.exc.DBAPIError as error:
        raise error.orig or error from None
    digest = hashlib.sha256(secret.encode()).digest()
    if site.copy:
        connection.execute("SELECT countersign_private.leave_original()")
    connection.execute(
        assembly.assemble(site.prefix, site.package.folder, site.dependencies.folder, digest.hex()).encode()
    )
    connection.execute(
        """INSERT INTO countersign.installation (version, role_prefix, secret_hash) VALUES (%s, %s, %s)
           ON CONFLICT (only_row) DO UPDATE
           SET (version, role_prefix, secret_hash) = (excluded.version, excluded.role_prefix, excluded.secret_hash)""",
        [version("pg-countersign"), site.prefix, digest],
    )
    connection.execute("SELECT countersign_private.administration('refresh')")
