"""The database calls behind an approver's actions, shared by the terminal and the review page."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from agentctl import database
from agentctl.database import Connection, Problem, Record

CHANNEL = "countersign_proposals"


def waiting(connection: Connection, agent: str | None = None) -> list[Record]:
    query = "SELECT * FROM countersign.pending_proposals WHERE %s::text IS NULL OR agent = %s ORDER BY created_at"
    return database.records(connection, query, agent, agent)


@contextlib.contextmanager
def showing(pending_id: str) -> Iterator[None]:
    """PostgreSQL holds values that Python won't parse, and one such proposal must not block the queue."""
    try:
        yield
    except (ValueError, RecursionError):
        raise Problem(
            "The preview holds a value that is too long, or nested too deeply, to be shown.",
            f"Reject it with: agentctl proposals reject {pending_id}",
        ) from None


def call(connection: Connection, function: str, pending_id: str, **arguments: object) -> Record:
    with showing(pending_id):
        return database.call(connection, function, pending_id=pending_id, **arguments)


def look(connection: Connection, pending_id: str, preview_id: str | None = None) -> Record:
    """The proposal with a stored preview, which may be None. Looking runs nothing."""
    return database.require(call(connection, "show_proposal", pending_id, preview_id=preview_id))


def with_all_rows(connection: Connection, proposal: Record) -> Record:
    preview, offset = proposal["preview"], 0
    rows = defaultdict(list)
    while offset is not None:
        ids = {"pending_id": proposal["pending_id"], "preview_id": preview["preview_id"]}
        page = database.require(call(connection, "preview_rows", **ids, row_offset=offset))
        for row in page["rows"]:
            rows[row["cascade"], row["statement"], row["verb"], row["table"]].append(row)
        offset = page["next_offset"]
    whole = {
        name: [
            part | {"rows": rows[is_cascade, part["statement"], part["verb"], part["table"]], "truncated": False}
            for part in preview[name]
        ]
        for name, is_cascade in (("statements", False), ("cascades", True))
    }
    return proposal | {"preview": preview | whole}


def take_over(connection: Connection, pending_id: str) -> Record:
    note = "The approver took the SQL over, to edit and run it by hand. Don't propose it again."
    return database.call(connection, "reject_write", pending_id=pending_id, note=note)


def handover_caution(proposal: Record) -> str:
    return (
        f"Run by you, this has your rights and not the scope of {proposal['agent']}: no row filter narrows it, and"
        " Countersign can't undo it."
    )
