"""Prints pip constraints that hold each package that a user gets to the lowest version that pyproject.toml allows."""

import re
import sys
import tomllib
from pathlib import Path

_PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"
_LOWEST = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?[>=]=(?P<version>[^,;]+)")


def constraints() -> list[str]:
    project = tomllib.loads(_PYPROJECT.read_text(encoding="utf-8"))["project"]
    extras = [each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed]
    lines = []
    for requirement in [*project["dependencies"], *extras]:
        if found := _LOWEST.match(requirement):
            lines.append(f"{found['name']}=={found['version']}")
        elif not requirement.startswith(project["name"]):
            sys.exit(f"{requirement} has no lowest version in pyproject.toml. Give it one, as in {requirement}>=1.2.")
    return lines


if __name__ == "__main__":
    print("\n".join(constraints()))
