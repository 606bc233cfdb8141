"""The tools that ask for an undo: undo_write for one change, and undo_since for all of an agent's after an incident."""

import contextlib
import time

from countersign.calls import admission, failures, retries
from countersign.calls.arguments import as_id
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.calls.usage import Impact
from countersign.changes.run import Run
from countersign.changes.snapshots import ChangeRecord, find_change
from countersign.changes.undo.kind import TERMS, undo_of
from countersign.db.commands import Command, entry_point
from countersign.db.errors import Overdue, ServerError
from countersign.proposals import authority, commit
from countersign.proposals.propose import propose_prepared


@entry_point
def changes_since(agent: str, since: str, caller: str) -> list[str] | None: ...


def undo_write(call: Call, undo_id: str) -> Reply:
    record = _find(call, undo_id)
    try:
        undo = undo_of(call, record)
        if call.by_agent and authority.needs_approver(call.agent, undo.needs):
            return propose_prepared(undo)
        return commit.commit(undo, TERMS, commit.Filing.NEVER, allow_bulk=True)
    except Refusal:
        # An undo that is repeated, or that loses a race with another, gets the reply of the one that happened.
        if call.worker.is_connected and (reply := _find(call, undo_id).undo_reply):
            return reply
        raise


def undo_since(call: Call, agent: str, since: str, dry_run: bool) -> Reply:
    ids = call.ask(changes_since(agent, since, call.caller))
    if ids is None:
        raise Refusal(
            "not_found", f"You are not an approver for any agent named {agent}.", "agentctl status lists the agents."
        )
    reply: Reply = {"dry_run": dry_run, "undone": [], "conflicts": [], "not_tried": []}
    started, trial = time.monotonic(), None
    with contextlib.ExitStack() as stack:
        for undo_id in ids:
            record = _find(call, undo_id)
            line = {name: getattr(record, name) for name in ("undo_id", "summary", "committed_at", "row_count")}
            # Each undo builds on the one before, so a dry run is a single transaction. It holds all its locks until
            # it ends, and must therefore be short.
            if dry_run and time.monotonic() - started > call.seconds("write_seconds"):
                reply["not_tried"].append(line)
                continue
            if dry_run and trial is None:
                stack.enter_context(call.transaction())
                trial = Run(call, recovery=Command("ROLLBACK TO change"))
            error = _undo_one(call, record, trial)
            reply["conflicts" if error else "undone"].append(line | ({"error": error} if error else {}))
    call.usage.impact, call.usage.produced_id = Impact(sum(line["row_count"] for line in reply["undone"])), None
    return reply


def _undo_one(call: Call, record: ChangeRecord, trial: Run | None) -> Reply | None:
    """Gives the error, if any. A dry run's transaction stays usable."""
    try:
        if trial:
            # Not by the commit protocol, which locks the standing: the kill switch would wait for the whole dry run.
            call.worker.send(Command("SAVEPOINT change"))
            call.worker.send(*undo_of(call, record).apply(TERMS, trial).records)
        else:
            call.held_seconds = 0  # each change has write_seconds to itself
            retries.until_unlocked(call, lambda: _commit_one(call, record))
    except (Refusal, ServerError, Overdue) as error:
        refusal = failures.general(error)
        if refusal is None:
            raise
        if trial:
            call.worker.send(trial.recovery)
        return None if _find(call, record.undo_id).undo_reply else refusal.reply()["error"]
    return None


def _commit_one(call: Call, record: ChangeRecord) -> None:
    with call.transaction():
        commit.carry_out(undo_of(call, record), TERMS, commit.Filing.NEVER, allow_bulk=True)
        call.worker.commit()


def _find(call: Call, undo_id: str) -> ChangeRecord:
    record = call.ask(find_change(as_id(undo_id), locked=False))
    admission.act_for(call, record.agent_id if record else None, "change")
    assert record is not None
    return record
