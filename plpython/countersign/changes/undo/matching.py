"""Finds the change's row behind each one that an undo writes, and refuses if any is not as the change left it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from countersign.changes import counters
from countersign.changes.ledger import Effect
from countersign.changes.rows import Delta, Place, Values
from countersign.changes.run import Run
from countersign.changes.snapshots import Change, Snapshot
from countersign.changes.undo import conflicts
from countersign.changes.undo.conflicts import Conflict
from countersign.changes.undo.tracking import Obstacle, Residue, Tracked
from countersign.db.model import Table


class Matcher:
    def __init__(self, run: Run, change: Change, residue: Residue, rehearsal: bool) -> None:
        self._run, self._change, self._residue, self._rehearsal = run, change, residue, rehearsal
        # The rows of the statement being reversed; then those already restored, which its triggers may disturb.
        self.rows: list[Tracked] = []
        self._refilled: set[int] = set()
        self.blamed: dict[int, Obstacle] = {}  # by the snapshot's position: the rows that are certainly in the way

    def begin(self, snapshots: list[Snapshot]) -> list[Tracked]:
        """Takes up the rows of the next statement to reverse."""
        run = self._run
        own = [Tracked.of(s, table, run.family(table)) for s in snapshots if (table := run.table(s.relation))]
        settled = defaultdict(list)
        for row in (row for row in self.rows if row.now):
            settled[self._identity(row.table, row.now)].append(row)
        for row in own if settled else ():
            if row.now and (same := settled[self._identity(row.table, row.now)]):
                row.succeed(same.pop())
        self.rows = own + [row for same in settled.values() for row in same]
        self._refilled = {snapshot.relation for snapshot in snapshots if snapshot.new_values is None}
        return own

    def columns(self, table: Table) -> list[str]:
        """The columns by which a row is recognised: its key or, with none, all that no trigger stamps."""
        if table.key:
            return table.key
        unsteady = self._stamped(table) | self._change.added[table.oid].keys()
        return [column.name for column in table.columns if column.name not in unsteady and not column.generated]

    def stamps(self, row: Tracked) -> dict[str, set[str | None]]:
        """What tells a row with no key from those that are like it in all else."""
        if row.table.key or row.now is None:
            return {}
        unsteady = self._stamped(row.table)
        return {
            column.name: {row.now[column.name]} if row.touched else self._residue.forms(row, column.name)
            for column in row.table.columns
            if column.name in unsteady and column.name in row.now and not column.generated
        }

    def repairs(self, moved: list[Tracked]) -> Callable[[Delta], bool]:
        """Tells the writes that move one of these rows which only a trigger had changed. Ask before they are moved."""

        def identities(of_triggers: bool) -> set[Any]:
            rows = (row for row in moved if (row.snapshot.origin == "trigger") == of_triggers)
            return {self._identity(row.table, row.now or row.goal) for row in rows}

        if repaired := identities(of_triggers=True):
            repaired -= identities(of_triggers=False)
        return lambda delta: bool(repaired) and self._identity(delta.table, delta.before or delta.after) in repaired

    def absorb(self, moved: dict[Tracked, Place | None], effect: Effect) -> None:
        """`moved` are the rows that the statement was to write, with the places of those that have no key."""
        expected, found = set(moved), []
        located = {place: row for row, place in moved.items() if place}
        # Existing rows are matched first: one that is deleted here may be inserted again in another partition.
        for present in (True, False):
            deltas = [delta for delta in effect.deltas if (delta.old is not None) == present]
            waiting: dict[Any, list[Tracked]] = defaultdict(list)
            self._line_up(waiting, (row for row in moved if row in expected), present)
            identities = [self._identity(delta.table, delta.before or delta.after) for delta in deltas]
            # The change's other rows are searched only if need be. A change that goes back one row at a time would
            # otherwise search all of them for each.
            if any(len(waiting[identity]) < count for identity, count in Counter(identities).items()):
                self._line_up(waiting, (row for row in self.rows if row not in expected), present)
            for delta, identity in zip(deltas, identities, strict=True):
                candidates = waiting[identity]
                # A trigger has altered the row on its way in. Rows are inserted in order, so it is the next of those.
                if not (candidates or present) and delta.origin == "direct":
                    absent = (row for row in moved if row in expected and not row.now and row.table is delta.table)
                    candidates = list(itertools.islice(absent, 1))
                    for row in candidates:
                        waiting[self._identity(row.table, row.goal)].remove(row)
                if candidates:
                    row = self._choose(candidates, delta, located.get(delta.old.place) if delta.old else None)
                    candidates.remove(row)
                    expected.discard(row)
                    found += self._advance(row, delta)
                elif delta.origin == "trigger" and delta.new:
                    # A row that a trigger makes for a restored one would double the row that is restored with it.
                    stays = delta.table.oid not in self._refilled
                    self.rows.append(Tracked.adopted(delta, self._run.family(delta.table), stays))
                    if self._overwrites_stranger(delta):
                        found.append(conflicts.of_stranger(delta.subject.name, delta))
                else:
                    found.append(conflicts.of_stranger(delta.subject.name, delta))
        reason = "it is gone, out of reach, or a trigger skips it"
        if found := found + [self._blame(row, reason, []) for row in moved if row in expected]:
            raise conflicts.refusal(found)

    def _stamped(self, table: Table) -> set[str]:
        return self._change.stamps[table.oid] | self._residue.columns[self._run.family(table).name]

    def _blame(self, row: Tracked, reason: str, columns: list[str]) -> Conflict:
        self.blamed[row.snapshot.position] = Obstacle(reason, columns)
        return conflicts.of_row(self._run, row.snapshot, reason, columns)

    def _overwrites_stranger(self, delta: Delta) -> bool:
        """Whether a trigger has replaced, in a row that the change left alone, a value that did not come from it.

        The copy in a row that was added since is right to follow its original back. Someone's own value is not.
        """
        if self._rehearsal or delta.old is None:
            return False
        for name in (name for name in delta.written if not delta.table.by_name[name].generated):
            before, expected = delta.old.values[name], self._change.stamps[delta.table.oid]
            is_tally = counters.difference(before, (delta.after or {})[name]) is not None
            copied = any(before in (s.new_values or {}).values() for s in self._change.snapshots)
            if not (is_tally or copied or name in expected or delta.table.by_name[name].temporal or before is None):
                return True
        return False

    def _line_up(self, waiting: dict[Any, list[Tracked]], rows: Iterable[Tracked], present: bool) -> None:
        for row in rows:
            if (row.now is not None) == present and (row.now or row.goal):
                waiting[self._identity(row.table, row.now or row.goal)].append(row)

    def _identity(self, table: Table, values: Values | None) -> Any:
        return self._run.family(table).oid, values and tuple(map(values.get, self.columns(table)))

    def _choose(self, candidates: list[Tracked], delta: Delta, located: Tracked | None) -> Tracked:
        """Of rows that look alike: the one that was aimed at, else the one whose goal and stamps fit best."""
        if located is not None and located in candidates:
            return located
        before, after = delta.before or {}, delta.after or {}

        def misfit(row: Tracked) -> tuple[int, int]:
            goal, stamps = row.goal or {}, self.stamps(row)
            wrong = sum(goal.get(name) != after.get(name) for name in self.columns(row.table))
            return wrong + ((row.goal is None) != (delta.new is None)), sum(before[c] not in stamps[c] for c in stamps)

        exact = (row for row in candidates if len(candidates) == 1 or misfit(row) == (0, 0))
        return next(exact, None) or min(candidates, key=misfit)

    def _advance(self, row: Tracked, delta: Delta) -> list[Conflict]:
        edited = []
        if not row.touched:
            row.touched, row.first = True, delta.old
            if delta.old and row.now:
                stamps, columns, found = self._change.stamps[row.table.oid], row.table.by_name, delta.old.values
                edited = [
                    name
                    for name in (row.restored if delta.new else row.now)
                    if not self._residue.explains(row, name, found.get(name))
                    and name not in stamps
                    and not (name in columns and columns[name].generated)
                ]
                if not delta.new:
                    added = self._change.added[row.table.oid]
                    edited += [name for name, column in added.items() if not column.is_unedited(found[name])]
        row.now, row.last = delta.after, delta.new
        by_triggers = row.snapshot.origin == delta.origin == "trigger"
        if edited and by_triggers and all(_keeps_others_share(row, delta, name) for name in edited):
            row.released = True
        elif edited:
            return [self._blame(row, conflicts.EDITED, edited)]
        return []


def _keeps_others_share(row: Tracked, delta: Delta, name: str) -> bool:
    """Of a cell that a trigger keeps and others have moved since: whether the undo's trigger has left their work in.

    It has if it did not touch the cell, or took out just the difference that the change had made.
    """
    if not (delta.before and delta.after and row.goal and row.snapshot.new_values):
        return False
    found, now = delta.before[name], delta.after[name]
    share = counters.difference(row.goal[name], row.snapshot.new_values[name])
    return found == now or (share is not None and counters.difference(now, found) == share)
