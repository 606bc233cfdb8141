"""Names and values as SQL text. Wherever this text runs, standard_conforming_strings is pinned on."""

import re
from collections.abc import Iterable


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_typed(name: str) -> str:
    """For a hint: in quotes only where SQL needs them."""
    # Imported late, because agentctl reads this module without having pglast.
    from pglast import keywords

    is_reserved = name in keywords.RESERVED_KEYWORDS or name in keywords.TYPE_FUNC_NAME_KEYWORDS
    return name if re.fullmatch(r"[a-z_][a-z0-9_$]*", name) and not is_reserved else identifier(name)


def identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


def literal(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def array(items: Iterable[str | None]) -> str:
    """The text form of an array."""
    quoted = ("NULL" if item is None else '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return "{" + ",".join(quoted) + "}"
