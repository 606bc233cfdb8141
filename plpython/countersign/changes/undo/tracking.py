"""The state of each row while reversal.py takes it back, and the stamps that earlier undos have left in it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from countersign.changes.rows import Delta, Row, Values
from countersign.changes.snapshots import Snapshot
from countersign.db.model import Table

Stamped = tuple[str, tuple[str | None, ...], str, str | None, str | None]  # table, key, column, was, is


class Obstacle(msgspec.Struct, frozen=True):
    """Why a row does not go back."""

    reason: str
    columns: list[str] = []
    is_own: bool = True  # false if the trouble is another row's


@dataclass(eq=False)
class Tracked:
    snapshot: Snapshot
    table: Table
    family: Table  # see Ledger.family
    now: Values | None
    restored: list[str]  # the columns that the change altered
    released: bool  # left to the application's triggers
    touched: bool = False
    first: Row | None = None
    last: Row | None = None
    lost: set[str] = field(default_factory=set)  # the columns that have not come back

    @classmethod
    def of(cls, snapshot: Snapshot, table: Table, family: Table) -> Self:
        old, new = snapshot.old_values, snapshot.new_values
        altered = [name for name in old if old[name] != new[name]] if old and new else list(old or new or ())
        # What a trigger added, such as a line of history, stays unless a trigger or a foreign key removes it.
        return cls(snapshot, table, family, new, altered, released=snapshot.origin == "trigger" and old is None)

    @classmethod
    def adopted(cls, delta: Delta, family: Table, stays: bool) -> Self:
        """A row that the change left alone, and that a trigger has written during the undo."""
        snapshot = Snapshot(-1, -1, delta.table.oid, delta.subject.oid, "trigger", delta.before, delta.before)
        return cls(snapshot, delta.table, family, delta.after, [], stays and not delta.old, True, delta.old, delta.new)

    @property
    def goal(self) -> Values | None:
        return self.snapshot.old_values

    @property
    def misplaced(self) -> bool:
        """Whether it is there and should not be, or the reverse."""
        return (self.now is None) != (self.goal is None) and not self.released

    @property
    def wrong(self) -> list[str]:
        """A generated column follows the others, one of which someone else may have edited."""
        goal, now, columns = self.goal, self.now, self.table.by_name
        if not (goal and now) or self.released or goal == now:
            return []
        return [name for name in self.restored if goal[name] != now[name] and not columns[name].generated]

    def succeed(self, later: "Tracked") -> None:
        """Takes over from the same row's snapshot in a later statement, which has been reversed."""
        self.lost |= later.lost
        if self.goal and later.goal and not later.released:
            self.restored += [name for name in later.restored if name not in self.restored]

    def note_losses(self) -> None:
        """Those of the columns to restore that are wrong, and those that the undo alone has altered."""
        if self.goal and self.now and not self.released:
            found = self.first.values if self.first else self.now
            differing = {name for name, value in self.now.items() if value != self.goal.get(name, found[name])}
            altered = {name for name in differing if self.now[name] != found[name]}
            self.lost = (self.lost | altered | set(self.wrong)) & differing
            if all(self.table.by_name[name].generated for name in self.lost):
                self.lost = set()


class Residue:
    """The cells that an undo's triggers stamped, which the undo of an earlier change must not take for an edit."""

    def __init__(self, earlier: list[Stamped]) -> None:
        self.left: list[Stamped] = []
        self.columns: dict[str, set[str]] = defaultdict(set)
        self._links: dict[Any, set[str | None]] = defaultdict(set)
        for cell in earlier:
            self._link(cell)

    def explains(self, row: Tracked, name: str, value: str | None) -> bool:
        return value == (row.snapshot.new_values or {})[name] or value in self.forms(row, name)

    def forms(self, row: Tracked, name: str) -> set[str | None]:
        """The value that the change left, and what undos alone have made of it."""
        left = row.snapshot.new_values or {}
        key = tuple(left[column] for column in row.table.key)
        reached: set[str | None] = set()
        fresh = {left[name]}
        while fresh:
            reached |= fresh
            fresh = {new for old in fresh for new in self._links.get((row.family.name, key, name, old), ())} - reached
        return reached

    def record(self, row: Tracked) -> None:
        """Keeps the cells that differ from what they were, through no one's doing but this change's and its undo's."""
        goal, now = row.goal, row.now
        if not (goal and now) or row.released or goal == now:
            return
        key = tuple(now[column] for column in row.table.key)
        for name in (name for name in goal if now.get(name, goal[name]) != goal[name]):
            cell = (row.family.name, key, name, goal[name], now[name])
            if (row.first is None or self.explains(row, name, row.first.values[name])) and self._link(cell):
                self.left.append(cell)

    def _link(self, cell: Stamped) -> bool:
        table, key, name, was, now = cell
        self.columns[table].add(name)
        known = now in self._links[table, key, name, was]
        self._links[table, key, name, was].add(now)
        return not known
