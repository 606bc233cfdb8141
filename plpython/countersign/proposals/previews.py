"""A preview of any kind: what a reader is shown, and the terms that the commit is held to."""

import hashlib
import uuid
from dataclasses import dataclass, field
from typing import Any

import msgspec

from countersign.calls import fitting
from countersign.calls.call import Call
from countersign.calls.tools import Reply
from countersign.db.commands import Command, entry_point
from countersign.policy import limits
from countersign.proposals.authority import Needs
from countersign.proposals.rules import Tripped

_THE_OTHER_ROWS = (
    "Where truncated is true, only some rows are shown; row_count and groups cover them all. To see the others, "
    "SELECT them with the same WHERE. After the commit, show_change pages through them."
)


class Terms(msgspec.Struct):
    """Stored with the preview. Only row changes use more than the fingerprint and the verdict on an undo."""

    fingerprint: str
    undo: dict[str, Any]
    clock: str = ""  # the time that now() stands for in the agent's SQL
    filled: list[tuple[tuple[int, str, str, str], list[str | None]]] = []  # see changes/compare.py
    stamps: dict[str, list[str]] = {}  # by table: the columns that a trigger will not let an undo restore
    # False in a preview that the first release stored, whose fingerprint holds each clock cell to its old value.
    frees_clocks: bool = False


class StoredPreview(msgspec.Struct):
    terms: Terms
    revision: int  # of the agent's policy when it was made
    rules: Tripped  # a commit that was tried may have found more than the body lists
    body: msgspec.Raw


@entry_point
def save_preview(
    preview: str,
    proposal: str,
    revision: int,
    held_to: Terms,
    shown: Reply,
    for_agent: bool,
    tripped: Tripped,
    review_minutes: int,
) -> None: ...


@entry_point
def make_current(preview: str, tripped: Tripped, review_minutes: int) -> None: ...


@entry_point
def find_preview(preview: str | None, proposal: str, with_body: bool) -> StoredPreview | None: ...


@dataclass
class Preview:
    shown: Reply  # with every row
    terms: Terms
    needs: Needs = field(default_factory=Needs)  # those that only the dry run has shown

    def __post_init__(self) -> None:
        self.id = self.shown["preview_id"] = str(uuid.uuid4())

    def save(self, call: Call, proposal_id: str) -> Command[None]:
        return save_preview(
            self.id,
            proposal_id,
            call.agent.revision,
            self.terms,
            self.shown,
            call.by_agent,
            self.needs.rules,
            limits.REVIEW_MINUTES,
        )


def blank(undo: Reply) -> Reply:
    """The fields that every preview has."""
    lists = ("statements", "cascades", "triggers", "side_effects", "filled_at_confirm", "warnings")
    return {"row_count": 0, "expected_rows": None, "undo": undo} | {name: [] for name in lists}


def described(details: dict[str, str | None], fingerprint: str, why_no_undo: str) -> Preview:
    """For a proposal that changes no rows."""
    verdict = no_undo(why_no_undo)
    return Preview(blank(verdict) | labelled(details), Terms(fingerprint, verdict))


def labelled(details: dict[str, str | None]) -> Reply:
    """A reviewer is shown each detail as text under its label."""
    return {"details": [{"label": label, "value": value} for label, value in details.items()]}


def fingerprint_of(facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()


def no_undo(reason: str) -> Reply:
    return {"possible": False, "not_restored": [], "reason": reason}


def warning(code: str, message: str) -> dict[str, str]:
    return {"code": code, "message": message}


def for_caller(call: Call, shown: Reply) -> Reply:
    """Cuts the rows to the caller's limit. An agent's are also kept within the room of a reply."""
    most = min(call.limit("preview_rows"), limits.AGENT_PREVIEW_ROWS) if call.by_agent else call.limit("preview_rows")
    room = fitting.room(call)

    def within_room(items: list[Any]) -> list[Any]:
        nonlocal room
        if not call.by_agent:
            return items
        return [item for item in items if (room := room - len(msgspec.json.encode(item))) >= 0]

    def cut(part: Reply) -> Reply:
        rows = part["rows"][:most]
        if call.by_agent:  # The rest of each row is for an approver. An agent can read it when it needs it.
            rows = within_room([{name: field for name, field in row.items() if name != "rest"} for row in rows])
        truncated = part.get("truncated") or len(rows) < len(part["rows"])
        return part | {"rows": rows, "groups": within_room(part["groups"]), "truncated": truncated}

    parts = {name: [cut(part) for part in shown[name]] for name in ("statements", "cascades")}
    is_cut = call.by_agent and any(part["truncated"] is True for listed in parts.values() for part in listed)
    return shown | parts | ({"hint": _THE_OTHER_ROWS} if is_cut else {})
