"""Writes one sheet of a workbook as CSV, with a line for each of its rows."""

import io
import zipfile
from datetime import timedelta
from decimal import Decimal
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from agentctl.database import Problem
from agentctl.transfers import xlsx_cells
from countersign.features.formulas import guard
from countersign.policy.limits import ARGUMENT_BYTES

_DIGITS = 15  # what a spreadsheet keeps and shows of a number


def as_text(content: bytes, wanted: str | None, decimal_mark: str | None) -> tuple[str, str | None]:
    """The text, and its decimal mark if that is known."""
    try:
        rows = _rows(content, wanted)
    except (CalamineError, zipfile.BadZipFile, ParseError) as error:
        raise Problem(
            f"The workbook can't be read: {error}.", "Save it again as xlsx or CSV, without a password."
        ) from None
    # Number cells have no spelling of their own, and must not be misread by that of the text cells around them.
    if any(isinstance(cell, float) and not cell.is_integer() for row in rows for cell in row):
        decimal_mark = decimal_mark or "."
    lines, size = [], 0
    for row in rows:
        lines.append(join(_spell(cell, decimal_mark or ".") for cell in row) if any(c != "" for c in row) else "")
        if (size := size + len(lines[-1]) + 1) > ARGUMENT_BYTES:
            raise Problem(f"The sheet holds more than {ARGUMENT_BYTES:,} bytes of text.", "Split it into several.")
    if not any(lines):
        raise Problem("The sheet is empty.")
    return "\n".join(lines), decimal_mark


def _rows(content: bytes, wanted: str | None) -> list[list[Any]]:
    package = xlsx_cells.Package(content)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    name = _choose(workbook, package, wanted)
    survey = package.survey(name)
    survey.require_values()
    sheet = workbook.get_sheet_by_name(name)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (row, column), digits in survey.padded.items():
        if isinstance(cell := rows[row][column], int | float) and cell >= 0 and cell == int(cell):
            rows[row][column] = str(int(cell)).zfill(digits)
    # A cell merged down its column stands for each of its rows.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
        if left == right and left < len(rows[0]):
            for cells in rows[top + 1 : bottom + 1]:
                cells[left] = rows[top][left] if any(cell != "" for cell in cells) else ""
    return rows


def _choose(workbook: CalamineWorkbook, package: xlsx_cells.Package, wanted: str | None) -> str:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        found = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
        if not found and wanted.isdecimal() and 0 < int(wanted) <= len(names):
            return names[int(wanted) - 1]
        if not found:
            raise Problem(f"The workbook has no sheet {wanted}.", f"Its sheets are {', '.join(names)}.")
        return found[0]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(visible) > 1:
        visible = [n for n in visible if package.survey(n).area or workbook.get_sheet_by_name(n).height]
    if not visible:
        raise Problem("The workbook has no visible sheet with anything in it.")
    if len(visible) > 1:
        raise Problem(f"The workbook has several sheets: {', '.join(visible)}.", "Choose one with --sheet.")
    return visible[0]


def _spell(cell: Any, decimal_mark: str) -> str:
    match cell:
        case str():
            return guard(cell).replace("\0", "")
        case bool():
            return str(cell).lower()
        case int() | float():
            rounded = Decimal(f"{cell:.{_DIGITS}g}")
            # A longer number has lost digits, which its exponent tells the database.
            text = f"{rounded:f}" if rounded.adjusted() < _DIGITS else f"{cell:.{_DIGITS - 1}E}"
            return text.replace(".", decimal_mark)
        case timedelta():
            minutes, seconds = divmod(abs(cell).total_seconds(), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(
                ".000"
            )
    return str(cell)
