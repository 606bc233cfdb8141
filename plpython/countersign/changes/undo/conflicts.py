"""Says what stands in the way of an undo, and shows no more of a row than the scope does."""

from typing import Any

from countersign.calls.refusals import Refusal
from countersign.changes.rows import Delta
from countersign.changes.run import Run
from countersign.changes.snapshots import Snapshot
from countersign.changes.undo.tracking import Tracked
from countersign.db.errors import ServerError

Conflict = dict[str, Any]
EDITED = "it has been edited since"
_NAMED = 20
_STRANGER = "the undo would alter it, and the change did not"


def of_row(run: Run, snapshot: Snapshot, reason: str, columns: list[str] | None = None) -> Conflict:
    entry, subject = run.entry(snapshot.subject), run.table(snapshot.subject) or run.table(snapshot.relation)
    assert subject is not None
    key = snapshot.new_key or snapshot.old_key
    readable = set(entry.read) if entry else set()
    # An approver can undo the work of an agent that has no scope any more.
    visible = key is not None and (set(key) <= readable or run.call.agent.retired)
    named = {"table": subject.name, "key": key if visible else None, "reason": reason}
    return named | ({"columns": [name for name in columns if name in readable]} if columns else {})


def of_stranger(table: str, delta: Delta | None = None) -> Conflict:
    key = delta.key(delta.old or delta.new) if delta and not delta.is_filtered else None
    return {"table": table, "key": key, "reason": _STRANGER}


def violation(run: Run, rows: list[Tracked], error: ServerError) -> Refusal:
    reason = f"restoring it would violate a constraint of {error.table or 'its table'}"
    return refusal([of_row(run, row.snapshot, reason) for row in rows])


def refusal(conflicts: list[Conflict]) -> Refusal:
    first = conflicts[0] if conflicts else {"table": "the change", "reason": "it is in the way"}
    return Refusal(
        "undo_conflict",
        f"A row of {first['table']} stands in the way: {first['reason']}.",
        "Nothing was changed. Undo later changes first, or propose a new change.",
        conflicts=conflicts[:_NAMED],
    )


def reason_of(refusal: Refusal) -> str:
    named = refusal.details.get("conflicts")
    if not named:
        return refusal.message.rstrip(".")
    first = named[0]
    return (
        f"it would alter a row of {first['table']} that the change did not"
        if first["reason"] == _STRANGER
        else str(first["reason"])
    )


def left_scope(what: str) -> Refusal:
    return Refusal("out_of_scope", f"The change {what} that is no longer in your scope.", "Ask an approver to undo it.")
