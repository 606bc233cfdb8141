"""Turns the file given to `agentctl import` into text. What the text means is for the database to decide."""

from dataclasses import dataclass
from typing import BinaryIO

from agentctl.database import Problem
from agentctl.extras import needing
from countersign.policy.limits import ARGUMENT_BYTES

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NAME_THE_ENCODING = "Name it with --encoding: cp1252 for Excel's plain CSV, or utf-16 for its Unicode text."


@dataclass
class Source:
    text: str
    decimal_mark: str | None
    is_sheet: bool = False


def read(file: BinaryIO, sheet: str | None, encoding: str | None, decimal_mark: str | None) -> Source:
    content = file.read(ARGUMENT_BYTES + 1)
    if len(content) > ARGUMENT_BYTES:
        raise Problem(f"The file is larger than {ARGUMENT_BYTES:,} bytes.", "Split it into several.")
    if content.startswith(_WORKBOOK_SIGNATURES):
        with needing("sheets"):
            from agentctl.transfers import workbooks
        return Source(*workbooks.as_text(content, sheet, decimal_mark), is_sheet=True)
    if sheet is not None:
        raise Problem("The file is no workbook, so it has no sheets.", "Leave --sheet out.")
    return Source(_decode(content, encoding or "utf-8"), decimal_mark)


def _decode(content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding)
    except LookupError:
        raise Problem(f"There is no encoding {encoding}.", _NAME_THE_ENCODING) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Problem(f"The file's encoding is not {encoding}: see line {line}.", _NAME_THE_ENCODING) from None
    if "\0" in text:
        raise Problem(f"The file holds NUL characters, so its encoding is hardly {encoding}.", _NAME_THE_ENCODING)
    if not text.strip():
        raise Problem("The file is empty.")
    return text
