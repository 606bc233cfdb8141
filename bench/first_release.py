"""The shop as the first release guards it, installed from the repository's own history."""

import os
import subprocess
import sys
from pathlib import Path

from bench.shop import POLICY, SCHEMA
from devtools.server import Server

_COMMIT = "e75af8a"


def shop(server: Server) -> str:
    """Gives the agent's URL."""
    folder, dsn = server.folder / "first_release", server.add_database("first")
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", _COMMIT], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "plpython")])}

    def agentctl(*arguments: str, stdin: str = "") -> str:
        command = [sys.executable, "-m", "agentctl", *arguments, "--dsn", dsn]
        return subprocess.check_output(command, input=stdin, cwd=folder, env=environment, text=True).strip()

    server.load("first", SCHEMA.encode())
    agentctl("install")
    agentctl("apply", "-", stdin=POLICY.format(name="first"))
    agentctl("switch", "on")
    return agentctl("key", "create", "first_bot")
