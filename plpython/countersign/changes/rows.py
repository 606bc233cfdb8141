"""Captured rows, and the netting of a statement's many writes into one before and after for each row."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from countersign.calls.usage import Impact, Usage
from countersign.changes import cells
from countersign.db.model import Entry, Table

Values = dict[str, str | None]
Place = tuple[int, str]  # tableoid and ctid: exact within one transaction, and never stored

_FIELD = re.compile(r'[(,]("(?:[^"\\]++|""|\\.)*+"|[^,)]*)', re.DOTALL)
_ORIGINS = ("direct", "cascade", "trigger")


def read_image(image: str) -> list[str | None]:
    """The fields of a record's text form."""
    if '"' not in image:
        return [text or None for text in image[1:-1].split(",")]
    # Inside quotes, PostgreSQL doubles each quote and each backslash.
    return [
        text[1:-1].replace('""', '"').replace("\\\\", "\\") if text[:1] == '"' else text or None
        for text in _FIELD.findall(image)
    ]


class Row(msgspec.Struct, gc=False):
    place: Place
    values: Values  # each column's text form
    json: str
    table: Table
    masked: dict[str, str | None] = {}  # what stands for each masked column's value; masking.py fills it in
    _shown: dict[str, Any] | None = None

    def shown_text(self, name: str) -> str | None:
        return self.masked[name] if name in self.masked else self.values[name]

    @property
    def shown(self) -> dict[str, Any]:
        if self._shown is None:
            self._shown = cells.show(self.table, self.values, self.json) | self.masked
        return self._shown


class Delta(msgspec.Struct, eq=False, gc=False):
    """What one statement did to one row."""

    table: Table  # where it lives: a partition's root, or an inheritance child itself
    subject: Table  # the table through which it was reached
    entry: Entry | None
    origin: str
    old: Row | None
    new: Row | None
    cascaded: bool = False
    # Cells whose value differs from run to run, and what stands for each.
    old_stand_ins: dict[str, str] = {}
    new_stand_ins: dict[str, str] = {}
    new_row: int | None = None
    differences: dict[str, Decimal] = {}  # by how much each of its counters has moved
    _written: list[str] | None = None

    @property
    def event(self) -> str:
        return "insert" if self.old is None else "delete" if self.new is None else "update"

    @property
    def before(self) -> Values | None:
        return self.old.values if self.old else None

    @property
    def after(self) -> Values | None:
        return self.new.values if self.new else None

    @property
    def written(self) -> list[str]:
        """The columns that got a value, or another one."""
        if self._written is None:
            before, after = self.old.values if self.old else {}, self.new.values if self.new else {}
            self._written = [name for name, value in after.items() if value != before.get(name)]
        return self._written

    def shown(self) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
        """The cells of its old and its new row. One that has changed, and would not look it, is shown as its text."""
        old, new = self.old, self.new
        if not (old and new):
            return old.shown if old else None, new.shown if new else None
        before, after = old.shown, new.shown
        for name in self.written:
            if name not in new.masked and cells.look_alike(before[name], after[name]):
                before, after = before | {name: old.values[name]}, after | {name: new.values[name]}
        return before, after

    @property
    def visible(self) -> list[str]:
        """The columns that may be shown. A masked one is among them only once its value has been masked."""
        row = self.new or self.old
        return [] if not self.entry else self.entry.columns if row and row.masked else self.entry.read

    @property
    def is_filtered(self) -> bool:
        """Whether its table has rows that the agent may not see."""
        return bool(self.entry and (self.entry.row_filter or self.subject.row_security))

    def withhold(self) -> None:
        """Keeps every cell from being shown."""
        self.entry = self.entry and msgspec.structs.replace(self.entry, read=[], masks={}, with_masked=[])

    @property
    def key_is_visible(self) -> bool:
        return bool(self.entry and self.subject.key and all(map(self.entry.read.__contains__, self.subject.key)))

    def key(self, row: Row | None) -> dict[str, Any] | None:
        return {name: row.shown[name] for name in self.subject.key} if row and self.key_is_visible else None


def keys_of(deltas: list[Delta]) -> list[dict[str, Any]]:
    return [{"table": d.subject.name, "key": key} for d in deltas if (key := d.key(d.new or d.old))]


def impact_of(deltas: list[Delta]) -> Impact:
    columns = {f"{d.subject.name}.{name}" for d in deltas for name in (d.written if d.new else d.subject.by_name)}
    return Impact(len(deltas), keys_of(deltas) or None, sum(d.event == "delete" for d in deltas), list(columns))


def note_access(usage: Usage, deltas: list[Delta]) -> None:
    """A preview shows an updated row's key and changed cells, and the whole of any other row."""
    # Most rows of a change are alike in this, so one is looked at for all that are like it.
    samples = {
        (id(delta.entry), delta.subject.oid, delta.event, *delta.written): delta
        for delta in deltas
        if delta.entry and delta.origin != "trigger"
    }
    for delta in samples.values():
        in_part = delta.event == "update" and delta.key_is_visible
        names = {*delta.written, *delta.subject.key}.intersection(delta.visible) if in_part else delta.visible
        usage.note_access(delta.subject.name, names)


def net(events: list[Delta], may_move: set[int]) -> list[Delta]:
    """Chains the versions of each row by their places, since rows are not captured in the order of their writing."""
    events = _pair_moves(events, may_move)
    successors = {event.old.place: event for event in events if event.old}
    written = {event.new.place for event in events if event.new}
    if written.isdisjoint(successors):
        return _pair_rewrites(events)
    netted = []
    for event in events:
        if event.old and event.old.place in written:
            continue
        while event.new and (then := successors.get(event.new.place)):
            event = Delta(
                event.table,
                event.subject,
                event.entry,
                min(event.origin, then.origin, key=_ORIGINS.index),
                event.old,
                then.new,
                event.cascaded or then.cascaded,
            )
        if event.old or event.new:
            netted.append(event)
    return _pair_rewrites(netted)


def is_move(first: Delta, second: Delta) -> bool:
    """Whether they could be the two halves of a move between partitions."""
    return bool(
        first.old and not first.new and second.new and not second.old
        and first.table is second.table and first.origin == second.origin
        and first.old.place[0] != second.new.place[0]
    )  # fmt: skip


def _pair_rewrites(deltas: list[Delta]) -> list[Delta]:
    """A trigger that deletes a row and inserts it afresh, as one that keeps a summary may, has updated it."""
    by_triggers = [delta for delta in deltas if delta.origin == "trigger" and delta.table.key]

    def key(delta: Delta) -> Any:
        return delta.table.oid, *map((delta.before or delta.after or {}).get, delta.table.key)

    deleted, paired = {key(delta): delta for delta in by_triggers if not delta.new}, set()
    for delta in by_triggers:
        if not delta.old and (first := deleted.pop(key(delta), None)):
            first.new = delta.new
            paired.add(delta)
    return [delta for delta in deltas if delta not in paired]


def _pair_moves(events: list[Delta], may_move: set[int]) -> list[Delta]:
    """A row that moves to another partition arrives as a DELETE and then an INSERT.

    Triggers' writes may come between.
    """
    paired: list[Delta] = []
    last: Delta | None = None
    for event in events:
        if last and is_move(last, event) and (event.origin == "cascade" or event.table.oid in may_move):
            last.new = event.new
            continue
        paired.append(event)
        if event.origin != "trigger":
            last = event
    return paired
