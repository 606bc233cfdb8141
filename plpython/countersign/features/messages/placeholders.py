"""The placeholders in a mailing's text. Each names a column, as {name} or {{name}}; other braces are plain text."""

import re
from collections.abc import Mapping

_NAME = r"\s*([^\W\d](?:[\w ]{0,61}\w)?)\s*"
_PLACEHOLDER = re.compile(rf"\{{\{{{_NAME}\}}\}}|\{{{_NAME}\}}")


def names(text: str) -> list[str]:
    return [found[1] or found[2] for found in _PLACEHOLDER.finditer(text)]


def filled(text: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value which looks like a placeholder stays as it is."""
    return _PLACEHOLDER.sub(lambda found: values[found[1] or found[2]], text)
