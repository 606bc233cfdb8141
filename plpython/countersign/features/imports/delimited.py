"""Splits delimited text into records.

Not the csv module, which does not say whether a cell was quoted: that tells "" from NULL, and padding from content.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from countersign.calls.refusals import Refusal

SEPARATORS = ",\t;|"
MOST_CELLS = 20_000  # a little more than a spreadsheet has columns
_MOST_BLANK_CELLS = 100_000  # in rows such as "","", which unlike plain empty rows are slow to skip
_LINE = re.compile(r"([^\r\n]*+)(?:\r*+\n|\r|\Z)")
_BREAK = re.compile(r"\r*+\n|\r")


class Record(NamedTuple):
    line: int
    row: int  # as a spreadsheet numbers it: a line break inside a cell starts no row
    cells: list[str | None]
    all_quoted: bool


def records(text: str, separator: str) -> Iterator[Record]:
    """Leaves out empty ones. An unquoted cell is trimmed, and None if nothing is left."""
    position, line, row, empty_lines = 0, 1, 1, _patterns(separator)[0]
    blank_cells = 0
    while position < len(text):
        if empty := empty_lines.match(text, position):
            count = empty[0].count("\n") or empty[0].count("\r")
            position, line, row = empty.end(), line + count, row + count
        plain = _LINE.match(text, position)
        assert plain is not None
        if '"' in plain[1]:
            cells, all_quoted, end = _with_quotes(text, position, separator, line)
            lines = len(_BREAK.findall(text, position, end))
        else:
            cells = [cell.strip() or None for cell in plain[1].split(separator, MOST_CELLS)]
            all_quoted, end, lines = False, plain.end(), 1
        if len(cells) > MOST_CELLS:
            raise Refusal("too_large", f"Line {line} has more than {MOST_CELLS:,} cells.", "Put each row on a line.")
        if any(cells):
            yield Record(line, row, cells, all_quoted)
        elif (blank_cells := blank_cells + len(cells)) > _MOST_BLANK_CELLS:
            raise Refusal("too_large", f"By line {line}, the data has too many rows of blank cells.", "Remove them.")
        position, line, row = end, line + lines, row + 1


def _with_quotes(text: str, position: int, separator: str, line: int) -> tuple[list[str | None], bool, int]:
    pattern, start = _patterns(separator)[1], position
    cells: list[str | None] = []
    all_quoted = True
    while len(cells) <= MOST_CELLS:
        cell = pattern.match(text, position)
        if cell is None:
            raise Refusal(
                "invalid_argument",
                f"Line {line + len(_BREAK.findall(text, start, position))}: a cell opens with a quote, and does not "
                f"end with one: {text[position : position + 40].splitlines()[0]}",
                'Close the quote. A quote inside a quoted cell is written twice: "5"" nail".',
            )
        quoted, bare, ending = cell.groups()
        all_quoted &= quoted is not None
        cells.append(bare.strip() or None if quoted is None else quoted.replace('""', '"'))
        position = cell.end()
        if ending != separator:
            break
    return cells, all_quoted, position


@functools.cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    mark = re.escape(separator)
    quoted = r'[ ]*+"((?:[^"]++|"")*+)"[ ]*+'
    # `"Big" Joe` is no quoted cell, but a clipboard holds it just so.
    bare = rf'((?![ ]*+")[^{mark}\r\n]*+|[ ]*+"[^"{mark}\r\n]++"[^"{mark}\r\n][^{mark}\r\n]*+)'
    return re.compile(rf"[ {mark}\r\n]*[\r\n]"), re.compile(rf"(?:{quoted}|{bare})({mark}|\r*+\n|\r|\Z)")
