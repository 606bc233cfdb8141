"""Imports each file of csv-spectrum through an agent's login, and compares the table with the listed values."""

import json
from collections.abc import Iterator
from pathlib import Path

from agentctl import database
from agentctl.database import call
from countersign.db.quoting import identifier
from devtools.server import Server
from devtools.setup import guard

_POLICY = """
[agents.spectrum_bot]
person = "alice"
write = "confirm"
tables."public.*".insert = true
"""


def csv_spectrum(server: Server, corpus: Path) -> Iterator[tuple[str, bool]]:
    folder, dsn = corpus / "csv-spectrum", server.add_database("spectrum")
    listed = {path.stem: json.loads(path.read_bytes()) for path in sorted((folder / "json").glob("*.json"))}
    files = {path.stem: path for path in (folder / "csvs").glob("*.csv")}
    yield f"each of {len(files)} files has its values listed", bool(files) and files.keys() == listed.keys()
    for name, rows in listed.items():
        table, columns = identifier(name), ", ".join(f"{identifier(column)} text" for column in rows[0])
        server.execute(
            f"CREATE TABLE {table} (position int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {columns});"
            f"GRANT ALL ON {table} TO alice",
            "spectrum",
        )
    with database.connect(guard(dsn, _POLICY, "spectrum_bot")) as bot, database.connect(dsn) as dba:
        for name, rows in listed.items():
            reply = call(bot, "import_records", table_name=name, data=files[name].read_bytes().decode())
            if reply["ok"]:
                call(bot, "confirm_write", pending_id=reply["pending_id"], allow_bulk=True)
            found = dba.execute(f"SELECT to_jsonb(t) - 'position' FROM {identifier(name)} t ORDER BY position".encode())
            yield f"{name} imports to its values", [row for (row,) in found] == rows
