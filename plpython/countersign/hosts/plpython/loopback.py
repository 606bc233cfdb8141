"""Opens the worker's connection, and proves that it has reached this very server and database."""

import secrets

from psycopg import pq

from countersign.db.connecting import open_connection
from countersign.db.errors import Unavailable, WrongCredentials
from countersign.db.host import Credentials
from countersign.db.session import Session


def connect(db: Session, credentials: Credentials) -> pq.abc.PGconn:
    (server,) = db.rows(
        "SELECT current_setting('port') AS port, pg_is_in_recovery() AS standby,"
        " current_setting('unix_socket_directories') AS sockets, current_setting('listen_addresses') AS addresses"
    )
    if server["standby"]:
        raise Unavailable("this server is a standby, which can't log a call")
    hosts = ["127.0.0.1"] if server["addresses"] else []
    hosts += [folder.strip(' "') for folder in server["sockets"].split(",")[:1] if folder]
    failures: list[Unavailable] = []
    for address in hosts:
        nonce = f"countersign {secrets.token_hex(12)}"
        try:
            connection = open_connection(
                "",
                credentials,
                host=address,
                port=server["port"],
                application_name=nonce,
                connect_timeout=5,
                sslmode="allow",
            )
        except Unavailable as error:
            failures.append(error)
            continue
        if _is_our_backend(db, connection.backend_pid, nonce):
            return connection
        failures.append(Unavailable(f"another server answers at {address}"))
        connection.finish()
    wrong_password = any(isinstance(failure, WrongCredentials) for failure in failures)
    raise (WrongCredentials if wrong_password else Unavailable)("; ".join(map(str, failures)))


def _is_our_backend(db: Session, pid: int, nonce: str) -> bool:
    db.rows("SELECT pg_stat_clear_snapshot()")
    return bool(
        db.value(
            "SELECT true FROM pg_stat_get_activity($1::integer) a JOIN pg_database d ON d.oid = a.datid"
            " WHERE a.application_name = $2 AND d.datname = current_database()",
            pid,
            nonce,
        )
    )
