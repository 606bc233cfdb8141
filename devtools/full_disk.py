"""A disk for a throwaway database, which can be filled and freed again."""

import contextlib
import errno
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from devtools.server import Server

_MEGABYTE = 2**20


class SmallDisk:
    """A tmpfs that holds all of the database's tables. The write-ahead log is elsewhere."""

    description = "a tmpfs with all of the database's tables is filled to the last byte"

    def __init__(self, server: Server, folder: Path) -> None:
        self.server, self._ballast = server, folder / "ballast"
        self._ballast.touch()
        (folder / "tables").mkdir(mode=0o700)
        owner = server.data.stat()
        os.chown(folder / "tables", owner.st_uid, owner.st_gid)
        server.execute(f"CREATE TABLESPACE small LOCATION '{folder}/tables'")

    def add_database(self, name: str, schema: str, table: str) -> str:
        dsn = self.server.add_database(name, "TABLESPACE small")
        self.server.execute(schema, name)
        return dsn

    def fill(self) -> None:
        with self._ballast.open("ab") as file:
            step = 64 * _MEGABYTE
            while step >= 1024:
                try:
                    os.posix_fallocate(file.fileno(), self._ballast.stat().st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 4

    def free(self) -> None:
        """Most of the ballast stays, so that the next filling is quick."""
        os.truncate(self._ballast, max(0, self._ballast.stat().st_size - 32 * _MEGABYTE))


class FullDevice:
    """For a user who can't mount: a trigger writes to /dev/full, and gets the error of a full disk from the kernel."""

    description = "SIMULATED, as no tmpfs could be mounted (that takes root): one table's trigger writes to /dev/full"

    def __init__(self, server: Server) -> None:
        self.server, self._name = server, ""

    def add_database(self, name: str, schema: str, table: str) -> str:
        dsn, self._name = self.server.add_database(name), name
        self.server.execute(
            f"""{schema}; CREATE SCHEMA disk; CREATE TABLE disk.state AS SELECT false AS is_full;
                CREATE FUNCTION disk.write() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
                    IF (TABLE disk.state) THEN COPY (SELECT 1) TO '/dev/full'; END IF;
                    RETURN NULL;
                END $$;
                REVOKE ALL ON FUNCTION disk.write() FROM PUBLIC;
                CREATE TRIGGER write AFTER INSERT OR DELETE ON {table} EXECUTE FUNCTION disk.write()""",
            name,
        )
        return dsn

    def fill(self) -> None:
        self.server.execute("UPDATE disk.state SET is_full = true", self._name)

    def free(self) -> None:
        self.server.execute("UPDATE disk.state SET is_full = false", self._name)


Disk = SmallDisk | FullDevice


@contextlib.contextmanager
def disk_for(server: Server) -> Iterator[Disk]:
    with tempfile.TemporaryDirectory(prefix="countersign-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=512m,mode=755", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True, check=False).returncode:
            yield FullDevice(server)
            return
        try:
            yield SmallDisk(server, Path(folder))
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)  # the server still has files open there
