"""Tells the user which pip extra to install when a command needs a package that is missing."""

import contextlib
from collections.abc import Iterator

from agentctl.database import Problem


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps the imports of a command that the base install can't run."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Problem(
            f"This command needs the package {error.name}.", f"Install it with: pip install 'pg-countersign[{extra}]'"
        ) from None
