"""The dry run of a row change: runs the statements twice, rehearses their undo, and rolls all of it back.

What differs between the two runs is either filled at confirm (compare.py), or makes the proposal not repeatable.
"""

from typing import Any

from countersign.calls import failures
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.changes import compare, showing, snapshots
from countersign.changes.action import action_of
from countersign.changes.ledger import why_irreversible
from countersign.changes.perform import Outcome, perform
from countersign.changes.run import Run
from countersign.changes.undo.reversal import Reversal
from countersign.db.errors import Overdue, ServerError
from countersign.policy import limits
from countersign.proposals import previews
from countersign.proposals.previews import Preview, Terms
from countersign.statements.prepare import Statement

# Someone else's commit between two runs looks like randomness, so a difference gets one more try.
_RUNS = 3


def preview(call: Call, statements: list[Statement], clock: str, expected_rows: int | None) -> Preview:
    earlier: Outcome | None = None
    differing: list[str] = []
    for _ in range(_RUNS):
        # A transaction each, so that now() differs between them as it will at the commit.
        with call.transaction(limits.DRY_RUN_LOCK_SECONDS):
            run = Run(call)
            outcome = perform(run, statements)
            if earlier:
                filled = compare.find_filled(earlier, outcome)
                compare.mask(earlier, filled)
                compare.mask(outcome, filled)
                fingerprint = compare.fingerprint(outcome)
                if fingerprint == compare.fingerprint(earlier):
                    verdict, stamps = _rehearse_undo(run, outcome)
                    break
                differing = compare.differing_columns(earlier, outcome)
            earlier = outcome
    else:
        raise Refusal(
            "not_repeatable",
            f"The statements change other {'values in ' + ', '.join(differing) if differing else 'rows'} each "
            "time they run.",
            "Write fixed values, not random() or 'now'. Leave out columns that a trigger sets. If others are "
            "changing these rows, try again.",
        )
    terms = Terms(fingerprint, verdict, clock, list(filled.items()), stamps)
    return Preview(showing.of_outcome(outcome, expected_rows, verdict), terms, outcome.needs)


def _rehearse_undo(run: Run, outcome: Outcome) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The last thing done in its transaction, which it may leave failed."""
    call = run.call
    if not call.limit("undo_days"):
        return previews.no_undo("No snapshots are kept, since undo_days is 0."), {}
    if tables := ", ".join(sorted(outcome.unaccounted)):
        return previews.no_undo(f"The action writes to {tables}, which the policy must list among its writes."), {}
    if reason := why_irreversible(outcome.effects):
        return previews.no_undo(reason), {}
    undo = Reversal(run, snapshots.take(outcome, to_store=False), residue=None)
    try:
        undo.perform()
    except (Refusal, ServerError, Overdue) as error:
        call.worker.rollback()
        refusal = failures.general(error)
        if refusal is None:
            assert isinstance(error, ServerError)
            entries = [entry for statement in outcome.statements for entry in statement.entries]
            refusal = failures.of_run(call, error, "", entries, True, unscoped=bool(action_of(outcome.statements)))
        if refusal.code == "locked":
            raise refusal from None
        return previews.no_undo(refusal.message), {}
    stamps = {table.name: sorted(names) for oid, names in undo.change.stamps.items() if (table := run.table(oid))}
    return {"possible": True, "not_restored": undo.not_restored}, stamps
