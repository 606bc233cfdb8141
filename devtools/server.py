"""A throwaway PostgreSQL server, which asks for passwords as a real one does."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psycopg
import testing.postgresql
from psycopg import sql

from agentctl import database

_SCRIPT = Path(__file__).parent.parent / "scripts" / "postgres"


def bin_folder() -> Path:
    return Path(os.environ.get("COUNTERSIGN_PG_BIN") or subprocess.check_output([_SCRIPT], text=True).strip())


def has_translations() -> bool:
    """Whether this build of PostgreSQL can speak anything but English. conda-forge's can't."""
    return "--enable-nls" in subprocess.check_output([bin_folder() / "pg_config", "--configure"], text=True)


class MissingLanguage(Exception):
    """This machine lacks what it takes to give a server that language."""


class _Postgresql(testing.postgresql.Postgresql):  # type: ignore[misc]
    def is_server_available(self) -> bool:
        return (
            psycopg.pq.PGconn.ping(f"host=127.0.0.1 port={self.settings['port']} user=postgres".encode())
            == psycopg.pq.Ping.OK
        )

    def poststart(self) -> None:
        """The library would connect without a password, to make a database that nothing here uses."""


class Server:
    def __init__(
        self, durable: bool = False, standby_of: "Server | None" = None, language: str | None = None, **settings: object
    ) -> None:
        """`language` is that of its messages, as in "de_DE"."""
        self.bin = bin_folder()
        self.password: str = standby_of.password if standby_of else secrets.token_hex(12)
        self.folder = Path(tempfile.mkdtemp(prefix="countersign-"))
        self.data, self.log = self.folder / "data", self.folder / "_Postgresql.log"
        (self.folder / "password").write_text(self.password)
        for name in ("data", "tmp"):
            (self.folder / name).mkdir(mode=0o700)
        if standby_of:
            how = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", f"--pgdata={self.data}"]
            self.program("pg_basebackup", *how, f"--dbname={standby_of.dsn()}").check_returncode()
        self._environment = f'PATH="{self.bin}:/usr/bin:/bin"'
        if language:
            settings["lc_messages"] = self._compile_locale(language)
        self.become = self._hand_over()
        options = {"listen_addresses": "127.0.0.1", "fsync": "on" if durable else "off"} | settings
        self._server = _Postgresql(
            base_dir=str(self.folder),
            initdb=self._launcher("initdb"),
            postgres=self._launcher("postgres"),
            initdb_args=f"-U postgres -A scram-sha-256 --pwfile={self.folder}/password"
            " -E UTF8 --locale=C.UTF-8 --no-sync",
            postgres_args=" ".join(f"-c {name}={value}" for name, value in options.items()),
            boot_timeout=60,
        )
        self.port = int(self._server.settings["port"])

    def _compile_locale(self, language: str) -> str:
        """Into the server's own folder, so that the machine's locales stay as they are."""
        name, folder = f"{language}.UTF-8", self.folder / "locales"
        folder.mkdir()
        try:
            subprocess.run(["localedef", "-i", language, "-f", "UTF-8", folder / name], capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            shutil.rmtree(self.folder)
            raise MissingLanguage(f"localedef can't compile {name}. Install the package locales.") from error
        self._environment += f' LOCPATH="{folder}"'
        return name

    def _hand_over(self) -> list[str]:
        """PostgreSQL refuses to run as root."""
        if os.geteuid() != 0:
            return []
        user = pwd.getpwnam("nobody")
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, user.pw_uid, user.pw_gid)
        return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]

    def _launcher(self, program: str) -> str:
        # A bare environment, so that the server's Python does not find the one that is running this.
        path = self.folder / program
        path.write_text(
            f'#!/bin/sh\ncd /\nexec env -i {self._environment} {" ".join(self.become)} "{self.bin}/{program}" "$@"\n'
        )
        path.chmod(0o755)
        return str(path)

    @property
    def pid(self) -> int:
        return int(self._server.server_pid)

    @property
    def major(self) -> int:
        return int((self.data / "PG_VERSION").read_text())

    def dsn(self, name: str = "postgres", user: str = "postgres") -> str:
        """Every role made by add_role has the same password."""
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement: Any, name: str = "postgres") -> None:
        with database.connect(self.dsn(name)) as connection:
            connection.execute(statement)

    def add_role(self, *names: str) -> None:
        for name in names:
            self.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(sql.Identifier(name), self.password))

    def add_database(self, name: str, options: str = "") -> str:
        self.execute(f'CREATE DATABASE "{name}" {options}')
        return self.dsn(name)

    def program(self, name: str, *arguments: str, stdin: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([self.bin / name, *arguments], input=stdin, capture_output=True, check=False)

    def load(self, name: str, script: bytes) -> None:
        done = self.program("psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", self.dsn(name), stdin=script)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())

    def crashed(self) -> bool:
        return "terminated by signal" in self.log.read_text(errors="replace")

    def restart(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a fast shutdown, and SIGQUIT an immediate one."""
        self._server.terminate(how)
        self._server.start()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._server.terminate(signal.SIGINT)
        yield
        self._server.start()

    def wait_until_ready(self, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not self._server.is_server_available():
            if time.monotonic() > deadline:
                raise TimeoutError(self.log.read_text(errors="replace")[-2000:])
            time.sleep(0.05)

    def stop(self) -> None:
        self._server.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
