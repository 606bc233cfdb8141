"""Takes a change back, statement by statement in reverse, with triggers and foreign keys on.

The inverse is run without looking first, and the rows that it captures show what it overwrote: if that is not
what the change left, the caller rolls back. So no write can slip in between a check and the undo.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable

from countersign.changes.ledger import Effect, Targets, uncaptured, why_irreversible
from countersign.changes.rows import Delta, Values
from countersign.changes.run import Run
from countersign.changes.snapshots import Change, Snapshot, not_undoable
from countersign.changes.undo import conflicts, drift, inverse
from countersign.changes.undo.matching import Matcher
from countersign.changes.undo.tracking import Obstacle, Residue, Tracked
from countersign.db.errors import ServerError

_CORRECTIONS = 3


class _Collision(Exception):
    def __init__(self, error: ServerError) -> None:
        self.error = error


class Reversal:
    def __init__(self, run: Run, change: Change, residue: Residue | None, within_filters: bool = False) -> None:
        """With no residue it is a rehearsal. That learns which columns are stamped, and a real undo accepts no more."""
        self.run, self.change, self.residue = run, change, residue or Residue([])
        self.effects: list[Effect] = []
        self.tracked: list[Tracked] = []
        self.not_restored: list[str] = []
        self.row_by_row = True  # whether to try that when rows collide, which is slow
        self._rehearsal = residue is None
        self._matcher = Matcher(run, change, self.residue, self._rehearsal)
        self._filtered = {s.relation for s in change.snapshots if s.origin != "trigger"} if within_filters else set()

    @property
    def blamed(self) -> dict[int, Obstacle]:
        return self._matcher.blamed

    def perform(self) -> None:
        self.run.make_room(len(self.change.snapshots))
        self.run.set_constraints("DEFERRED")
        kept = {self._label(oid, column) for oid, column in drift.catch_up(self.run, self.change)}
        statements = [list(group) for _, group in itertools.groupby(self.change.snapshots, lambda s: s.statement)]
        for snapshots in reversed(statements):
            self._reverse(snapshots, last=snapshots is statements[0])
        if reason := why_irreversible(self.effects):
            raise not_undoable(f"The undo would do harm of its own. {reason}")
        self.not_restored = sorted(kept | self._lost_cells() | self._lost_tables())

    def _reverse(self, snapshots: list[Snapshot], last: bool) -> None:
        own = self._matcher.begin(snapshots)
        self.tracked += own
        # Keys that cascaded and counters that triggers keep should follow by themselves. What does not is corrected.
        self._move([r for r in own if r.snapshot.origin == "direct" or (r.snapshot.origin == "cascade" and not r.now)])
        if last and self.run.may_defer:
            self._matcher.absorb({}, self._guarded(own, self.run.fire_deferred))
        elif last:
            self.run.set_constraints("IMMEDIATE")
        rows, distance = self._matcher.rows, None
        for _ in range(_CORRECTIONS):
            before, distance = distance, [(row, wrong) for row in rows if (wrong := row.wrong) or row.misplaced]
            if distance == before or not self._move([row for row, _ in distance]):
                break
        for row in (row for row in rows if row.now != row.goal or row.lost):
            if row.misplaced:
                raise not_undoable(f"A trigger on {row.table.name} keeps a row from being restored.")
            row.note_losses()
            self.residue.record(row)
            if self._rehearsal:
                self.change.stamps[row.table.oid].update(row.wrong)

    def _move(self, rows: list[Tracked]) -> bool:
        """Moves the rows towards their old values. False if there is nothing that it could set right."""
        moves = {}
        for row in rows:
            stamps = self.change.stamps[row.table.oid]
            columns = tuple(name for name in row.wrong if name not in stamps and row.table.by_name[name].settable)
            if columns or row.misplaced:
                match = self._matcher.columns(row.table), self._matcher.stamps(row)
                moves[row] = inverse.Move(row.table, row.now, self._goal(row), columns, *match)
        try:
            if moves:
                self._apply(moves)
        except _Collision as collision:
            if len(moves) == 1 or not self.row_by_row:
                raise conflicts.violation(self.run, list(moves), collision.error) from None
            # Values that shifted along a unique index can go back only in the reverse of their order.
            self.run.take_back()
            for row, move in reversed(moves.items()):
                if row.now == move.now and self._move([row]):
                    self.run.keep()
        return bool(moves)

    def _goal(self, row: Tracked) -> Values | None:
        """A deleted row comes back with what a migration has since given every other row. Else it gets the default."""
        if row.now or not row.goal:
            return row.goal
        added = self.change.added[row.table.oid]
        return row.goal | {name: new.given for name, new in added.items() if new.given not in (None, new.constant)}

    def _apply(self, moves: dict[Tracked, inverse.Move]) -> None:
        targets: Targets = defaultdict(set)
        for move in moves.values():
            targets[move.table.oid].add(move.event)
        moved, effect = list(moves), Effect()
        is_repair = self._matcher.repairs(moved)

        def watched(delta: Delta) -> bool:
            """What a trigger wrote need not be within the agent's filter, and neither need its repair."""
            own = delta.table.oid in self._filtered and delta.origin != "trigger"
            return bool(own and delta.entry and delta.entry.row_filter) and not is_repair(delta)

        if sql := inverse.statement(self.run, list(moves.values())):
            effect = self._guarded(moved, lambda: self.run.execute(sql, targets, watched), retry=True)
        self._matcher.absorb({row: move.place for row, move in moves.items()}, effect)
        for delta in filter(is_repair, effect.deltas):
            delta.origin = "trigger"  # so that no rule's verdict on such a row reaches the agent

    def _guarded(self, rows: list[Tracked], action: Callable[[], Effect], retry: bool = False) -> Effect:
        try:
            effect = action()
        except ServerError as error:
            if retry and error.state in ("23505", "23P01"):
                raise _Collision(error) from None
            if error.state.startswith("23"):
                raise conflicts.violation(self.run, rows, error) from None
            if error.state == "CS001":
                reason = "other rows now depend on it"
                raise conflicts.refusal([conflicts.of_row(self.run, row.snapshot, reason) for row in rows]) from None
            raise
        self.effects.append(effect)
        return effect

    def _lost_cells(self) -> set[str]:
        lost = set()
        for row in (row for row in self._matcher.rows if row.now and row.lost):
            table = row.table
            if set(row.wrong) - self.change.stamps[table.oid]:
                raise not_undoable(
                    f"Rows of {table.name} would not come back as they were, though the rehearsal said so."
                )
            if set(row.wrong) & {*self.change.assigned[table.oid], *table.key}:
                raise not_undoable(
                    f"A value that the change set in {table.name} can't be set back: a trigger overrides it, or "
                    f"{self.run.call.agent.person} may not update its column."
                )
            # A generated column follows a counter that others have moved, and that is no loss.
            follows = {c.name for c in table.columns if c.generated} if self.change.counters[table.oid] else set()
            lost |= {self._label(row.snapshot.subject, column) for column in row.lost - follows}
        return lost

    def _label(self, oid: int, column: str) -> str:
        table, entry = self.run.table(oid), self.run.entry(oid)
        return f"{table.name if table else oid}.{column if entry and column in entry.read else '*'}"

    def _lost_tables(self) -> set[str]:
        """Tables that only triggers write have counts and no snapshots. The counts still show what is not restored."""
        undone, lost = uncaptured(self.effects), set()
        for table in sorted({*undone, *self.change.uncaptured}):
            did, back = Counter(self.change.uncaptured.get(table, {})), undone[table]
            if did["delete"] > back["insert"] and self.change.is_whole:
                raise not_undoable(f"A trigger deletes rows of {table}, and none brings them back.")
            if back["delete"] - back["insert"] > max(0, did["insert"] - did["delete"]):
                raise conflicts.refusal([conflicts.of_stranger(table)])
            if (did["update"] and not back) or (back["update"] and not did):
                lost.add(f"{table}.*")
        return lost
