"""Keeps a spreadsheet from running a text cell as a formula, by an apostrophe that an import takes off again."""

import re

# Valid in Python and in PostgreSQL. Text that already looks guarded gets one more, so that the guard can be undone.
FORMULA = r"^'*(?:[\t\r\n]|[ \t\r\n]*[-=+@])"
# Every match begins with one of these. Testing for them is far cheaper than the pattern.
FIRST_CHARACTERS = "'\t\r\n -=+@"
_FORMULA = re.compile(FORMULA)


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
