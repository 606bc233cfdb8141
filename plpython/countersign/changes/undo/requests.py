"""The tools that ask for an undo: undo_write for one change, and undo_since for all of an agent's after an incident."""

import contextlib
import time
import traceback

from countersign.calls import admission, failures, retries
from countersign.calls.arguments import as_id
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.calls.usage import Impact
from countersign.changes.run import Run
from countersign.changes.snapshots import ChangeRecord, find_change
from countersign.changes.undo import batched
from countersign.changes.undo.kind import TERMS, undo_of
from countersign.db.commands import Command, entry_point
from countersign.proposals import authority, commit
from countersign.proposals.propose import propose_prepared


@entry_point
def changes_since(agent: str, since: str, caller: str) -> list[str] | None: ...


def undo_write(call: Call, undo_id: str) -> Reply:
    record = _find(call, undo_id)
    try:
        if kind := batched.kind_of(call, record):
            return kind.undo_in_batches(call, record, False)
        undo = undo_of(call, record)
        if call.by_agent and authority.needs_approver(call.agent, undo.needs):
            return propose_prepared(undo)
        try:
            return commit.commit(undo, TERMS, commit.Filing.NEVER, allow_bulk=True)
        except authority.RulesTripped:  # Only the undo's own rows can show that it trips a rule.
            return propose_prepared(undo)
    except Refusal:
        # An undo that is repeated, or that loses a race with another, gets the reply of the one that happened.
        if call.worker.is_connected and (record := _find(call, undo_id)).undo_reply:
            already = {"already": {"by": record.undone_by, "at": record.undone_at}}
            return record.undo_reply | (already if record.undone_by != call.caller else {})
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
            line: Reply = {"undo_id": undo_id, "summary": "", "committed_at": "", "row_count": 0}
            try:
                record = _find(call, undo_id)
            except Exception as failure:
                reply["conflicts"].append(line | {"error": _recover(call, undo_id, failure, None)})
                continue
            line = {name: getattr(record, name) for name in line}
            # Each undo builds on the one before, so a dry run is a single transaction. It holds all its locks until
            # it ends, and must therefore be short.
            broken = trial is not None and not call.worker.in_transaction
            if broken or (dry_run and time.monotonic() - started > call.seconds("write_seconds")):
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
    except Exception as failure:
        error = _recover(call, record.undo_id, failure, trial)
        # Someone else may have undone it meanwhile.
        with contextlib.suppress(Exception):
            if _find(call, record.undo_id).undo_reply:
                return None
        return error
    return None


def _commit_one(call: Call, record: ChangeRecord) -> None:
    with call.transaction():
        commit.carry_out(undo_of(call, record), TERMS, commit.Filing.NEVER, allow_bulk=True)
        call.worker.commit()


def _recover(call: Call, undo_id: str, failure: Exception, trial: Run | None) -> Reply:
    """Whatever has gone wrong with one change, the others must still be undone. Gives the error to list it with."""
    refusal = failures.general(failure)
    if refusal is None:
        call.worker.host.log(f"the undo of {undo_id} failed: {traceback.format_exc()}")
        refusal = failures.unavailable()
    if trial and call.worker.in_transaction:
        call.worker.send(trial.recovery)
    else:
        call.worker.connect()  # in case the failure has cost the connection
    error: Reply = refusal.reply()["error"]
    return error


def _find(call: Call, undo_id: str) -> ChangeRecord:
    record = call.ask(find_change(as_id(undo_id), locked=False))
    admission.act_for(call, record.agent_id if record else None, "change")
    assert record is not None
    return record
