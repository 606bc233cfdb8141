"""Limits a backend's memory. A standby runs this source by itself, so it may import only the standard library."""

import resource
from pathlib import Path


def limit(pid: int, megabytes: int) -> None:
    """Past the limit an allocation fails, which PostgreSQL turns into an ordinary error."""
    in_use = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize()
    hard = resource.prlimit(pid, resource.RLIMIT_DATA)[1]
    soft = in_use + megabytes * 2**20
    resource.prlimit(pid, resource.RLIMIT_DATA, (soft if hard < 0 else min(soft, hard), hard))
