"""The second half of a proposal's way: it is confirmed, approved, previewed afresh, rejected or cancelled."""

from countersign.calls.arguments import as_id
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.calls.usage import Impact
from countersign.db.commands import BEGIN
from countersign.proposals import authority, commit, previews, queue
from countersign.proposals.authority import Needs
from countersign.proposals.kind import kind_of
from countersign.proposals.propose import make_preview
from countersign.proposals.queue import Proposal

# Trying again would not help after these. After any other refusal the proposal keeps waiting.
_FINAL = {
    "database_error",
    "invalid_sql",
    "out_of_scope",
    "statement_not_allowed",
    "function_not_allowed",
    "too_many_rows",
    "not_undoable",
}


def confirm_write(call: Call, pending_id: str, allow_bulk: bool) -> Reply:
    proposal = queue.find(call, pending_id)
    return _commit_once(call, proposal, proposal.agent_preview_id, allow_bulk)


def if_agent_confirms(call: Call, listing: Reply) -> list[Reply]:
    """Leaves a tool that confirms out of list_tools, for an agent whose every proposal needs an approver."""
    return [] if authority.needs_approver(call.agent, Needs()) else [listing]


def approve_write(call: Call, pending_id: str, preview_id: str) -> Reply:
    proposal = queue.find(call, pending_id)
    authority.require_another_person(call)
    return _commit_once(call, proposal, as_id(preview_id), allow_bulk=True)


def _commit_once(call: Call, proposal: Proposal, preview_id: str | None, allow_bulk: bool) -> Reply:
    """A commit that is repeated, or that loses a race with another, gets the reply of the one that happened."""
    try:
        return _commit(call, proposal, preview_id, allow_bulk)
    except Refusal as refusal:
        if not call.worker.is_connected:
            raise
        proposal = queue.reread(call, proposal)
        if proposal.state == "committed" and proposal.reply:
            return dict(proposal.reply)
        queue.require_waiting(proposal)
        if refusal.code in _FINAL and not refusal.is_servers_fault:
            call.ask(queue.close(call, proposal, "failed", refusal.message))
        raise


def _commit(call: Call, proposal: Proposal, preview_id: str | None, allow_bulk: bool) -> Reply:
    queue.require_waiting(proposal)
    authority.require_committer(call, Needs(gated=proposal.needs_approver))
    stored = call.ask(previews.find_preview(preview_id, proposal.id, with_body=False))
    if stored is None:
        raise Refusal(
            "not_found",
            "The proposal has no preview with this id.",
            "Call dry_run, and approve the preview that it returns.",
        )
    kind = kind_of(call, proposal)
    kind.prepare(stored.terms.clock)
    try:
        return commit.commit(kind, stored.terms, commit.Filing.QUEUED, allow_bulk)
    except commit.PreviewOutdated as outdated:
        again = "confirm again" if call.by_agent else "approve its preview_id"
        raise Refusal(
            "rows_changed",
            "The rows have changed since the preview, and nothing was saved.",
            f"Review the fresh preview. If it is still wanted, {again}. {outdated}".strip(),
            preview=_fresh_preview(call, proposal),
        ) from None


def dry_run(call: Call, pending_id: str) -> Reply:
    proposal = queue.find(call, pending_id)
    queue.require_waiting(proposal)
    return _fresh_preview(call, proposal) | {"pending_id": proposal.id, "state": "waiting"}


def _fresh_preview(call: Call, proposal: Proposal) -> Reply:
    kind = kind_of(call, proposal)
    kind.prepare()
    preview = make_preview(kind)
    with call.worker.transaction(BEGIN):
        queue.require_waiting(queue.lock(call, proposal))
        call.worker.commit(preview.save(call, proposal.id))
    call.usage.impact = Impact(preview.shown["row_count"])
    return previews.for_caller(call, preview.shown)


def reject_write(call: Call, pending_id: str, note: str | None) -> Reply:
    return _withdraw(call, pending_id, "rejected", note)


def cancel_proposal(call: Call, pending_id: str) -> Reply:
    return _withdraw(call, pending_id, "cancelled", None)


def _withdraw(call: Call, pending_id: str, state: str, note: str | None) -> Reply:
    proposal = queue.find(call, pending_id)
    with call.worker.transaction(BEGIN):
        queue.require_waiting(queue.lock(call, proposal))
        call.usage.produced_id = proposal.id
        call.commit(queue.close(call, proposal, state, note))
    return {"pending_id": proposal.id, "state": state}
