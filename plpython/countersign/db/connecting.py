"""Opens a connection for the worker, with the settings that the guards rely on."""

from psycopg import pq
from psycopg.conninfo import make_conninfo

from countersign.db.errors import Unavailable, WrongCredentials
from countersign.db.host import Credentials

# Given at connection time, so that they beat the database's defaults and are what RESET ALL returns to.
_PINNED = {
    "search_path": "pg_catalog,pg_temp",
    "standard_conforming_strings": "on",
    "default_transaction_isolation": "read\\ committed",
    "default_transaction_read_only": "off",
    "row_security": "on",
    "client_min_messages": "error",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "xmloption": "content",
    "statement_timeout": "0",
    "lock_timeout": "3s",
    "idle_in_transaction_session_timeout": "60s",
    "client_connection_check_interval": "200ms",
    "max_parallel_workers_per_gather": "0",  # they would not inherit the memory limit
    "jit": "off",  # compiling can't be cancelled
    "log_parameter_max_length_on_error": "0",
}


def open_connection(address: str, credentials: Credentials, **more: str | int) -> pq.abc.PGconn:
    conninfo = make_conninfo(
        address,
        dbname=credentials.database,
        user=credentials.role,
        password=credentials.password,
        client_encoding="UTF8",
        gssencmode="disable",
        options=" ".join(f"-c {name}={value}" for name, value in _PINNED.items()),
        **more,
    )
    connection = pq.PGconn.connect(conninfo.encode())
    if connection.status != pq.ConnStatus.OK:
        # libpq gives no SQLSTATE for a failed login. It does say whether the server got as far as the password.
        error = (WrongCredentials if connection.used_password else Unavailable)(connection.get_error_message())
        connection.finish()
        raise error
    return connection
