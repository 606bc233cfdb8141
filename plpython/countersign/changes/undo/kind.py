"""An undo as a kind of proposal: who may take a change back, and what is recorded when they have.

Its fingerprint is empty, because an undo needs none: it restores exactly the snapshots, or refuses.
"""

from typing import cast

from countersign.calls import failures
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.changes import compare, counters, measuring, showing, snapshots
from countersign.changes.kind import RowChange
from countersign.changes.ledger import uncaptured
from countersign.changes.rows import Delta, impact_of
from countersign.changes.run import Run
from countersign.changes.snapshots import Change, ChangeRecord, Snapshot
from countersign.changes.undo import batched, conflicts
from countersign.changes.undo.reversal import Reversal
from countersign.changes.undo.tracking import Residue, Stamped
from countersign.db.commands import entry_point
from countersign.db.errors import ServerError
from countersign.policy import limits
from countersign.proposals import previews
from countersign.proposals.authority import DELETING, WRITING, Needs
from countersign.proposals.kind import Kind, Result
from countersign.proposals.previews import Preview, Terms
from countersign.proposals.queue import Proposal

TERMS = Terms("", previews.no_undo("An undo is not itself undone: propose the change again."))


@entry_point
def later_residue(change: str, tables: list[str]) -> list[Stamped]: ...


@entry_point
def mark_undone(change: str, caller: str, answer: Reply, left_behind: list[Stamped]) -> None: ...


class Undo(Kind):
    """The agent's, whoever commits it. It is held to the switches, the budget and the scope as they are now."""

    name = "undo"
    needs = WRITING

    def vet(self, clock: str) -> Needs:
        call, record = self.call, self._find(locked=False)
        self._original = cast(type[RowChange], call.registry.kinds[record.kind])
        self._snapshots = snapshots.fetch(call, record)
        if not self.needs.as_agent:
            return Needs()
        run = Run(call)
        change = snapshots.fit(run, record, self._snapshots)
        own = [snapshot for snapshot in change.snapshots if snapshot.origin != "trigger"]
        if not (self._original.unscoped or all(_could_write(run, change, snapshot) for snapshot in own)):
            raise conflicts.left_scope("wrote to a table or column")
        needs = Needs.of(run.entry(oid) for oid in {snapshot.subject for snapshot in own})
        needs |= Needs(gated=record.needed_approver) | self._original.vet_undo(call, record.payload)
        if any(snapshot.old_values is None for snapshot in own):
            needs |= DELETING
        return needs

    def preview(self) -> Preview:
        with self.call.transaction():
            reversal = self._reverse(Run(self.call), self._find(locked=False))
            triggers = reversal.run.fired_triggers(reversal.effects)
        return Preview(
            showing.of_undo(self._deltas(reversal), triggers, uncaptured(reversal.effects), TERMS.undo, self.call),
            TERMS,
            self._measured(reversal),
        )

    def apply(self, terms: Terms, run: Run | None = None) -> Result:
        record = self._find(locked=True)
        reversal = self._reverse(run or Run(self.call), record)
        reply = {"undo_id": record.undo_id, "row_count": record.row_count, "state": "undone"}
        reply["not_restored"] = reversal.not_restored
        marking = mark_undone(record.undo_id, self.call.caller, reply, reversal.residue.left)
        return Result(
            "", reply, [marking], self._measured(reversal), impact_of([delta for _, delta in self._deltas(reversal)])
        )

    def _measured(self, reversal: Reversal) -> Needs:
        """An agent's undo is held to the rules like any change of its own. An approver's is not."""
        if not self.needs.as_agent:
            return Needs()
        return measuring.of(self.call, reversal.effects, within_filters=not self._original.unscoped)

    def _find(self, locked: bool) -> ChangeRecord:
        record = self.call.ask(snapshots.find_change(self.proposal.undoes, locked))
        assert record is not None
        require_undoable(record)
        return record

    def _reverse(self, run: Run, record: ChangeRecord) -> Reversal:
        call, unscoped = self.call, self._original.unscoped
        change = snapshots.fit(run, record, self._snapshots)
        tables = [table.name for oid in change.stamps if (table := run.table(oid))]
        residue = Residue(call.ask(later_residue(record.undo_id, tables)))
        if found := [conflict for hooks in call.registry.hooks for conflict in hooks.on_undo(call, record.undo_id)]:
            raise conflicts.refusal(found)
        reversal = Reversal(run, change, residue, within_filters=self.needs.as_agent and not unscoped)
        try:
            reversal.perform()
        except ServerError as error:
            call.worker.send(run.recovery)
            entries = [entry for oid in {s.subject for s in change.snapshots} if (entry := run.entry(oid))]
            raise failures.of_run(call, error, "", entries, wrote=True, unscoped=unscoped) from None
        return reversal

    def _deltas(self, reversal: Reversal) -> list[tuple[int, Delta]]:
        """What the undo did to each of the change's own rows, with the number of its statement."""
        run, deltas = reversal.run, []
        for row in reversal.tracked:
            snapshot = row.snapshot
            if snapshot.origin != "trigger" and (row.first or row.last):
                subject, entry = run.table(snapshot.subject) or row.table, run.entry(snapshot.subject)
                delta = Delta(row.table, subject, entry, snapshot.origin, row.first, row.last)
                counters.mark(self.call, [delta])
                delta.new_masks = dict.fromkeys(reversal.change.stamps[row.table.oid], compare.FILLED)
                if self._original.unscoped and delta.is_filtered:
                    delta.withhold()
                deltas.append((snapshot.statement, delta))
        return deltas


class ApproversUndo(Undo):
    """For an incident, so it works with the kill switch off and after the agent has been removed."""

    needs = Needs(as_agent=False)


def require_undoable(record: ChangeRecord) -> None:
    if record.undo_reply:
        raise Refusal("not_undoable", "The change has been undone already.", "Nothing more is needed.")
    if record.expired or record.layout is None:
        why = "have expired" if record.expired else "have been erased"
        raise snapshots.not_undoable(f"The snapshots of this change {why}.")
    if not (verdict := record.layout.verdict)["possible"]:
        raise snapshots.not_undoable(f"As its preview said, this change can't be undone. {verdict['reason']}")


def undo_of(call: Call, record: ChangeRecord) -> Undo:
    if batched.kind_of(call, record):
        raise Refusal(
            "too_large",
            f"A {record.kind} is undone by itself, in batches: agentctl undo {record.undo_id}",
            "Once that has ended, undo the earlier changes to its rows.",
        )
    summary = f"Undo: {record.summary}"[: limits.SUMMARY_CHARACTERS]
    undo = (Undo if call.by_agent else ApproversUndo)(call, Proposal(Undo.name, summary, undoes=record.undo_id))
    undo.prepare()
    return undo


def _could_write(run: Run, change: Change, snapshot: Snapshot) -> bool:
    """An agent may take back only what it could still do."""
    entry = run.entry(snapshot.subject)
    if entry is None:
        return False
    if snapshot.old_values and snapshot.new_values:
        return change.assigned[snapshot.relation] <= set(entry.update)
    return entry.allows("delete" if snapshot.old_values else "insert")
