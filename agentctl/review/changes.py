"""What an approver is shown of a decided proposal, and its undo. Shared by the terminal and the review page."""

from typing import NamedTuple

from agentctl import database
from agentctl.database import Connection, Problem, Record
from agentctl.review import queue, wording

_CHANGE = "SELECT *, undo_until > now() AS is_in_time FROM countersign.changes WHERE pending_id = %s"
_MESSAGE = "SELECT * FROM countersign.messages WHERE message_id = %s"


class Decided(NamedTuple):
    entry: Record  # as finding.py lists it
    story: list[str]  # who did what, and when
    details: dict[str, str]  # what it made or sent, under labels
    rows: Record | None  # a page of show_change
    why_no_rows: str | None
    undo_until: str | None  # None if this approver can't undo it
    why_no_undo: str | None


def look(connection: Connection, entry: Record, row_offset: int = 0, all_rows: bool = False) -> Decided:
    def page_at(offset: int) -> Record:
        return queue.require(database.call(connection, "show_change", undo_id=entry["undo_id"], row_offset=offset))

    story = [wording.decision(entry), *filter(None, [entry["note"], entry["delivery_note"]])]
    change = next(iter(database.records(connection, _CHANGE, entry["pending_id"])), None) if entry["undo_id"] else None
    if change is None:
        return Decided(entry, story, _details(connection, entry), None, None, None, None)
    if change["undone_at"]:
        story.append(wording.undoing(change["undone_by"], change["undone_at"]))
    rows, why_no_rows = None, None
    try:
        with queue.showing(entry["pending_id"]):
            rows = queue.filled(page_at(0), page_at) if all_rows else page_at(row_offset)
    except Problem as problem:
        why_no_rows = str(problem)
    why_no_undo = None if change["undone_at"] else _why_no_undo(entry, change)
    undo_until = None if change["undone_at"] or why_no_undo else change["undo_until"]
    return Decided(entry, story, {}, rows, why_no_rows, undo_until, why_no_undo)


def _why_no_undo(entry: Record, change: Record) -> str | None:
    if change["erased_at"] or change["is_in_time"] is False:
        return "It can no longer be undone, since its rows are no longer kept."
    if change.get("why_not_undoable"):
        return f"It can't be undone. {change['why_not_undoable']}"
    return None if entry["decides_for_agent"] else f"Only the approvers of {entry['agent']} can undo it."


def _details(connection: Connection, entry: Record) -> dict[str, str]:
    found: Record = {}
    if entry["kind"] == "message":
        for message in database.records(connection, _MESSAGE, entry["pending_id"]):
            found = {"From": message["sender"], "To": message["recipient"], "Subject": message["subject"]}
            found["Text"] = message["body"]
    elif entry["kind"] == "build":
        outcome = queue.call(connection, "check_proposal", entry["pending_id"])
        found = {name.capitalize(): "\n".join(outcome.get(name, [])) for name in ("built", "dropped")}
    return {label: value for label, value in found.items() if value}


def undo(connection: Connection, undo_id: str, skip_conflicts: bool = False) -> wording.Notice:
    """Raises Refused."""
    query = (
        "SELECT undone_by AS by, undone_at AS at FROM countersign.changes WHERE undo_id = %s AND undone_at IS NOT NULL"
    )
    # The engine tells only a second person that they came too late. One who presses twice is told so too.
    repeated = {"already": next(iter(database.records(connection, query, undo_id)), None)}
    options = {"skip_conflicts": True} if skip_conflicts else {}
    return wording.undone(repeated | queue.require(database.call(connection, "undo_write", undo_id=undo_id, **options)))
