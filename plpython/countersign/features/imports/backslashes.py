"""Rewrites text whose quotes are escaped as \\", as MySQL exports it, into the CSV that delimited.py reads."""

import re

from countersign.calls.refusals import Refusal

_ESCAPED_QUOTE = re.compile(r'(?<!\\)(?:\\\\)*+\\"')
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
ADVICE = 'Export it again with a quote written twice, as in "5"" nail". In MySQL, say ESCAPED BY \'"\'.'


def has_escaped_quote(text: str) -> bool:
    return '\\"' in text and bool(_ESCAPED_QUOTE.search(text))


def as_csv(text: str, separator: str) -> str | None:
    """None unless the whole text is written so. "C:\\temp\\" is ordinary CSV, so no single cell can tell."""
    mark = re.escape(separator)
    # Programs disagree on \n and \t, so only a backslash that protects the next character is understood.
    escape = rf"""\\["'\\\r\n\t{mark}]"""
    cell = rf'[ ]*+"(?P<quoted>(?:[^"\\]++|{escape})*+)"[ ]*+|\\N|(?P<bare>(?:[^"\\{mark}\r\n]++|{escape})++)'
    if not (has_escaped_quote(text) and _consists_of(text, re.sub(r"\?P<\w+>", "?:", cell), mark)):
        return None
    if _consists_of(text, rf'[ ]*+"(?:[^"]++|"")*+"[ ]*+|[^"{mark}\r\n]++', mark):
        raise Refusal("invalid_argument", "The data is ambiguous: a backslash may or may not escape a quote.", ADVICE)

    def rewritten(found: re.Match[str]) -> str:
        content = found["quoted"] or found["bare"] or ""
        return '"' + _ESCAPE.sub(r"\1", content).replace('"', '""') + '"' if "\\" in content else found[0]

    return re.sub(cell, rewritten, text)


def _consists_of(text: str, cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"(?:(?:{cell})?+(?:[{mark}\r\n]|\Z))*+", text))
