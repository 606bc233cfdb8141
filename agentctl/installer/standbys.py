"""Gives a standby the files that replication does not carry, so that it can serve as soon as it is promoted."""

import time

from agentctl import database
from agentctl.database import Connection, Problem
from agentctl.installer import server_files
from agentctl.installer.preflight import Python, Site

_PATIENCE_SECONDS = 30


def check(standby: Connection, site: Site) -> None:
    found = standby.execute(
        "SELECT pg_is_in_recovery(), system_identifier, current_database()::text FROM pg_control_system()"
    )
    if found.fetchone() != (True, site.system_identifier, site.database):
        raise Problem(
            f"{_name(standby)} is not a standby of this server, or not its database {site.database}.",
            "Give --standby the connection of a streaming replica. Nothing was changed.",
        )


def prepare(standby: Connection, primary: Connection, site: Site, python: Python) -> None:
    bundles = [python.package, python.dependencies]
    folders = [bundle.folder for bundle in bundles]
    credentials = server_files.run(primary, "claim", site.database_oid, folders)
    ours = server_files.run(primary, "describe")
    installed = database.value(primary, "SELECT pg_current_wal_flush_lsn()")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not database.value(standby, "SELECT pg_last_wal_replay_lsn() >= %s", installed):
        if time.monotonic() > deadline:
            raise Problem(
                f"The primary is installed, but {_name(standby)} has not replayed that after {_PATIENCE_SECONDS} s.",
                "Repeat the command when it has caught up.",
            )
        time.sleep(0.05)
    theirs = server_files.run(standby, "describe")
    if (theirs["python"], theirs["machine"]) != (ours["python"], ours["machine"]):
        raise Problem(
            f"The primary is installed, but {_name(standby)} has another version of Python or another processor.",
            "It can take reads. After promoting it, run agentctl install there.",
        )
    server_files.run(standby, "adopt", site.database_oid, credentials)
    for bundle in bundles:
        if bundle.folder not in theirs["folders"]:
            server_files.run(standby, "unpack", bundle.folder, archive=bundle.build())
    server_files.settle(standby, folders)


def _name(standby: Connection) -> str:
    return f"{standby.info.host}:{standby.info.port}"
