"""Turns an export into a CSV or xlsx file, for `agentctl export` and for the download on the review page."""

import contextlib
import csv
import io
from datetime import datetime
from decimal import Decimal
from typing import Any

from agentctl.database import Problem
from agentctl.extras import needing
from countersign.features.formulas import unguard

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_CELL_CHARACTERS = 32_767
_DATE_FORMATS = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss"}
_FIRST_DAY = datetime(1900, 3, 1)  # Excel takes 1900 for a leap year, so programs disagree on earlier days.


def as_bytes(export: dict[str, Any], file_format: str, bom: bool) -> bytes:
    """Without a byte-order mark, Excel reads CSV in a local encoding."""
    text: str = export["csv"]
    return _workbook(export) if file_format == "xlsx" else text.encode("utf-8-sig" if bom else "utf-8")


def _workbook(export: dict[str, Any]) -> bytes:
    with needing("sheets"):
        import xlsxwriter
    csv.field_size_limit(max(csv.field_size_limit(), len(export["csv"])))
    header, *rows = csv.reader(io.StringIO(export["csv"], newline=""))
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet(), workbook.add_format({"bold": True})
        # As text, a cell does not become a formula or lose its zeros even when it is edited.
        as_text = workbook.add_format({"num_format": "@"})
        formats = {kind: workbook.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
        for column, name in enumerate(header):
            _write_text(sheet, 0, column, unguard(name), bold)
            kind = export["columns"][column]["kind"]
            for row, cells in enumerate(rows, 1):
                value = _value(cells[column], kind)
                if not isinstance(value, str):
                    sheet.write(row, column, value, formats.get(kind))
                elif len(value) > _CELL_CHARACTERS:
                    raise Problem(
                        f"Row {row + 1}, column {name} has more than the {_CELL_CHARACTERS:,} characters of a cell.",
                        "Save the export as CSV.",
                    )
                elif value:
                    _write_text(sheet, row, column, value, as_text)
            width = max(len(name), *(len(cells[column]) for cells in rows), 8)
            sheet.set_column(column, column, min(width + 2, 50))
        sheet.freeze_panes(1, 0)
    return content.getvalue()


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # write_string would put this into the file as markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def _value(text: str, kind: str) -> str | float | bool | datetime:
    """What a cell can't hold exactly stays text."""
    if kind == "number" and text and (exact := Decimal(text)).is_finite():
        # A number of more than 15 digits would be taken for one that the spreadsheet has shortened.
        return float(text) if Decimal(f"{float(text):.15g}") == exact and exact.adjusted() < 15 else text
    if kind == "boolean" and text:
        return text == "true"
    if kind in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            if (moment := datetime.fromisoformat(text)) >= _FIRST_DAY and not moment.microsecond:
                return moment
    return unguard(text)
