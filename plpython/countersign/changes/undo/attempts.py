"""Runs the undo of a change, or of some of its rows. For a partial undo, it first tries which can go back.

Each try is a transaction of its own that is rolled back. The commit then restores exactly the rows that were chosen, or
none, like any other undo.
"""

import random
from dataclasses import dataclass

from countersign.calls import failures
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.changes import by_key, counters, snapshots
from countersign.changes.rows import Values
from countersign.changes.run import Run
from countersign.changes.snapshots import Change, ChangeRecord, Snapshot
from countersign.changes.undo import conflicts, groups
from countersign.changes.undo.conflicts import Conflict
from countersign.changes.undo.groups import Group, Groups
from countersign.changes.undo.reversal import Reversal
from countersign.changes.undo.tracking import Obstacle, Residue, Stamped
from countersign.db.commands import Command, entry_point
from countersign.db.errors import ServerError

_ABOUT_ROWS = {"undo_conflict", "not_undoable", "database_error", "out_of_scope", "not_permitted"}
_TOGETHER = Obstacle("it belongs with a row that can't be restored", is_own=False)
_UNTRIED = Obstacle("there was no time left to try it, so undo again")

Staying = dict[int, Obstacle]  # by the snapshot's position


@entry_point
def later_residue(change: str, tables: list[str]) -> list[Stamped]: ...


@entry_point
def mark_restored(
    change: str, caller: str, positions: list[int], tallies: dict[int, Values], left_behind: list[Stamped]
) -> None: ...


def is_about_rows(refusal: Refusal) -> bool:
    """Whether the undo might succeed without some of its rows."""
    return refusal.code in _ABOUT_ROWS and not refusal.is_servers_fault


@dataclass
class Attempts:
    call: Call
    record: ChangeRecord
    snapshots: list[Snapshot]
    as_agent: bool
    unscoped: bool  # the change is an action's
    _passed: set[Group] | None = None  # in the last try that did

    def pending(self, run: Run) -> Change:
        """The rows that no earlier undo has restored."""
        change = snapshots.fit(run, self.record, self.snapshots)
        return change.only({snapshot.position for snapshot in change.snapshots if not snapshot.restored})

    def reverse(self, run: Run, staying: Staying) -> Reversal:
        change = self.pending(run)
        if not staying:
            self._unwind_features()
        reversal = self._prepare(run, change.only({s.position for s in change.snapshots} - staying.keys()))
        self._perform(reversal, change)
        return reversal

    def sift(self) -> Staying:
        """The rows that must stay if the others are to go back. Outside any transaction."""
        with self.call.transaction():
            run = Run(self.call)
            change = self.pending(run)
            self._unwind_features()
            # An action is one deed, such as a transfer, though no foreign key may show it.
            found = groups.of(run, change, indivisible=self.unscoped)
        obstacles: Staying = {}
        # In another order each time, so that an undo which runs out of time gets further when it is repeated.
        going = self._sift(found, random.sample(found.groups, len(found.groups)), obstacles, None)
        # Halves that can each go back may be too much together, as for a CHECK on a sum that a trigger keeps.
        if going and set(going) != self._passed and self._try(found, going, row_by_row=True)[0]:
            going = self._sift(found, going, obstacles, [])
        if len(going) == len(found.groups):
            return {}
        positions = found.positions(going) if going else set()
        return {
            s.position: obstacles.get(s.position, _TOGETHER) for s in change.snapshots if s.position not in positions
        }

    def skipped(self, run: Run, staying: Staying) -> list[Conflict]:
        """First the rows that are in the way, and then the change's own that stay because of them."""
        rows = [(s, staying[s.position]) for s in self.snapshots if s.position in staying and not s.restored]
        return [
            conflicts.of_row(run, snapshot, obstacle.reason, obstacle.columns)
            for snapshot, obstacle in sorted(rows, key=lambda row: not row[1].is_own)
            if snapshot.origin != "trigger" or obstacle.columns
        ]

    def marking(self, reversal: Reversal, first_position: int = 0) -> Command[None]:
        """Stores what a partial undo has done, so that the rest can follow later."""
        # A line of history may yet go with the rest.
        kept = {row.snapshot.position for row in reversal.tracked if row.released and row.now and not row.goal}
        restored = [s.position + first_position for s in reversal.change.snapshots if s.position not in kept]
        moved = _moved_tallies(reversal, self.pending(reversal.run))
        tallies = {position + first_position: cells for position, cells in moved.items()}
        return mark_restored(self.record.undo_id, self.call.caller, restored, tallies, reversal.residue.left)

    def _sift(
        self, found: Groups, candidates: list[Group], obstacles: Staying, beside: list[Group] | None
    ) -> list[Group]:
        """An edited row gives itself away. A constraint or a trigger names no row, which is then found by halving.

        Each half is tried by itself, which is fast; or, with `beside`, together with all that have passed before it.
        """
        while candidates:
            if self.call.held_seconds > self.call.seconds("write_seconds") / 2:
                obstacles |= {position: _UNTRIED for group in candidates for position in group}
                return []
            refusal, blamed = self._try(found, [*(beside or []), *candidates], row_by_row=len(candidates) == 1)
            if refusal is None:
                break
            obstacles |= blamed
            implied = {group for position in blamed for group in found.tallies.get(position, ())}
            rest = [group for group in candidates if group.isdisjoint(blamed) and group not in implied]
            if len(rest) < len(candidates):
                candidates = rest
            elif len(candidates) == 1:
                obstacles |= dict.fromkeys(candidates[0], Obstacle(conflicts.reason_of(refusal)))
                return []
            else:
                middle = len(candidates) // 2
                first = self._sift(found, candidates[:middle], obstacles, beside)
                return first + self._sift(
                    found, candidates[middle:], obstacles, None if beside is None else beside + first
                )
        return candidates

    def _try(self, found: Groups, going: list[Group], row_by_row: bool) -> tuple[Refusal | None, Staying]:
        with self.call.transaction():
            run = Run(self.call)
            change = self.pending(run)
            reversal = self._prepare(run, change.only(found.positions(going)))
            reversal.row_by_row = row_by_row
            try:
                self._perform(reversal, change)
            except Refusal as refusal:
                if not is_about_rows(refusal):
                    raise
                return refusal, reversal.blamed
        self._passed = set(going)
        return None, {}

    def _unwind_features(self) -> None:
        """What a feature ties to the change, such as a task, is taken back with the last of its rows."""
        call = self.call
        if found := [each for hooks in call.registry.hooks for each in hooks.on_undo(call, self.record.undo_id)]:
            raise conflicts.refusal(found)

    def _prepare(self, run: Run, change: Change) -> Reversal:
        # The first release noted a partition's stamps under the partition's own name.
        families = {table.name: run.family(table).name for oid in change.stamps if (table := run.table(oid))}
        cells = self.call.ask(later_residue(self.record.undo_id, [*families, *families.values()]))
        residue = Residue([(families.get(cell[0], cell[0]), *cell[1:]) for cell in cells])
        return Reversal(run, change, residue, within_filters=self.as_agent and not self.unscoped)

    def _perform(self, reversal: Reversal, pending: Change) -> None:
        run = reversal.run
        try:
            reversal.perform()
        except ServerError as error:
            self.call.worker.send(run.recovery)
            entries = [entry for oid in {s.subject for s in reversal.change.snapshots} if (entry := run.entry(oid))]
            raise failures.of_run(self.call, error, "", entries, wrote=True, unscoped=self.unscoped) from None
        if len(reversal.change.snapshots) < len(pending.snapshots):
            _moved_tallies(reversal, pending)


def _moved_tallies(reversal: Reversal, pending: Change) -> dict[int, Values]:
    """The undo's triggers have taken some rows' share out of a tally. Its snapshot is then left with the others'.

    Refuses if what looked like a tally is a copy, and a trigger has put the old value over someone's own.
    """
    going = {snapshot.position for snapshot in reversal.change.snapshots}
    tallies = {
        (table.oid, by_key.key_of(table, snapshot.new_values)): snapshot
        for snapshot in pending.snapshots
        if snapshot.position not in going
        and snapshot.origin == "trigger"
        and snapshot.old_values
        and snapshot.new_values
        if (table := reversal.run.table(snapshot.relation)) and table.key
    }
    moved: dict[int, Values] = {}
    for delta in (delta for effect in reversal.effects for delta in effect.deltas):
        if not (delta.before and delta.after):
            continue
        if snapshot := tallies.get((delta.table.oid, by_key.key_of(delta.table, delta.before))):
            cells = moved.setdefault(snapshot.position, {})
            old, new = snapshot.old_values or {}, (snapshot.new_values or {}) | cells
            for name in (name for name in delta.written if old.get(name) != new.get(name)):
                share = counters.difference(delta.before[name], delta.after[name])
                if new[name] == delta.before[name]:
                    cells[name] = delta.after[name]
                elif delta.after[name] == old[name]:
                    reversal.blamed[snapshot.position] = Obstacle(conflicts.EDITED, [name])
                    raise conflicts.refusal([conflicts.of_row(reversal.run, snapshot, conflicts.EDITED, [name])])
                elif share is not None:
                    cells[name] = counters.moved(new[name], share)
    return moved
