"""Draws a proposal's `outline` in a terminal. Each string becomes a rich Text, so that none is read as markup."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from agentctl.database import Record
from agentctl.review import outline, text

_COLOURS = {"insert": "green", "update": "yellow", "delete": "red"}
_OLD, _NEW = "red strike", "green"


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def words(content: str, style: str = "") -> Text:
    return _drawn(text.spelled(content), style)


def _drawn(pieces: list[text.Piece], style: str = "") -> Text:
    parts = [(piece.text, "reverse" if piece.kind == "mark" else "") for piece in pieces]
    return Text.assemble(*parts, style=style, overflow="fold")


def _value(value: Any, style: str = "") -> Text:
    return _drawn(text.cell(value, quoted=True), style)


def _fields(values: Record, style: str = "") -> Text:
    pairs = (Text.assemble(words(name, "dim"), " ", _value(value, style)) for name, value in values.items())
    return Text(", ", overflow="fold").join(pairs)


def proposal(shown: Record, place: str = "") -> Group:
    return Group(*_proposal(shown, place))


def _proposal(shown: Record, place: str) -> Iterator[RenderableType]:
    yield Rule(words(f"{place}{shown['agent']}, for {shown['person']}", "bold"), align="left", style="blue")
    fate = f"expires {outline.until(shown['expires_at'])}" if shown["state"] == "waiting" else f"is {shown['state']}"
    yield words(f"This {shown['kind']} was proposed {outline.ago(shown['created_at'])}, and {fate}.")
    yield words(shown["pending_id"], "dim")
    yield block("The agent's summary", shown["summary"], numbered=False)
    if shown["sql"]:
        yield block("SQL", shown["sql"])
    if shown["preview"]:
        yield from preview(shown["preview"])
    elif shown["state"] == "waiting":
        yield words("No preview: its dry run is held back until you ask, or the policy has changed since.", "yellow")
    elif shown["note"]:
        yield block("Note", shown["note"], numbered=False)


def block(title: str, content: str, numbered: bool = True) -> Panel:
    """The frame is on every line, so nothing inside can pass for our own words."""
    grid = Table.grid(padding=(0, 1))
    for line in text.lines(content):
        number = [Text(str(line.number or "⋮"), "dim", justify="right")] if numbered else []
        grid.add_row(*number, _drawn(line.pieces))
    for column in grid.columns:
        column.overflow = "fold"
    return Panel(grid, title=words(title), title_align="left", border_style="dim")


def preview(shown: Record) -> Iterator[RenderableType]:
    for detail in shown.get("details", []):
        if detail["value"] is not None:
            yield block(detail["label"], str(detail["value"]), numbered=False)
    for section in outline.sections(shown):
        yield Text()
        verb = words(section.verb, f"bold {_COLOURS.get(section.verb.lower(), 'yellow')}")
        rest = f", {section.size}{' by cascade' * section.is_cascade}"
        yield Text.assemble(verb, " ", words(section.table, "bold"), rest)
        yield from _rows(section.alike + section.rows)
        yield from (words(note, "yellow") for note in section.notes)
    yield Text()
    for label, items in outline.facts(shown).items():
        yield words(f"{label}: {', '.join(items)}")
    # These come last, so that they are on the screen with the question however long the rest is.
    yield from (words(f"Warning: {warning}", "bold yellow") for warning in outline.warnings(shown))
    yield words(outline.undo(shown), "" if shown["undo"]["possible"] else "bold red")
    if totals := outline.totals(shown):
        yield words(f"In all: {totals}", "bold")


def _rows(rows: list[outline.Row]) -> Iterator[Table]:
    edited, whole = _table("row", "column", "before", "after"), _table("row", "", "values")
    for row in rows:
        name = _fields(row.key) if row.key else Text(row.name)
        for index, (column, before, after) in enumerate(row.edits):
            edited.add_row(Text() if index else name, words(column), _value(before, _OLD), _value(after, _NEW))
        if not row.edits:
            style = _OLD if row.event == "delete" else _NEW
            whole.add_row(name, Text(row.event, _COLOURS[row.event]), _fields(row.fields, style))
    yield from (table for table in (edited, whole) if table.row_count)


def _table(*headings: str) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(*columns, box=box.ROUNDED, header_style="dim", border_style="dim")
