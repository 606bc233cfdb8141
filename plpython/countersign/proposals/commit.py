"""The commit protocol, which is the same for every kind of proposal.

The work, what is stored of it, the proposal's state, the budget and the usage row commit in one transaction.
"""

import enum

from countersign.calls import budgets
from countersign.calls.tools import Reply
from countersign.proposals import approvals, authority, queue, rules
from countersign.proposals.kind import Kind
from countersign.proposals.previews import Terms


class PreviewOutdated(Exception):
    """The work no longer does what its preview showed. Its text is the kind's advice, if it has any."""


class Filing(enum.Enum):
    """When the proposal is stored."""

    QUEUED = enum.auto()  # it has been waiting
    WITH_COMMIT = enum.auto()  # the agent commits it directly
    NEVER = enum.auto()  # an undo that waits for nobody is recorded on the change that it takes back


def commit(kind: Kind, terms: Terms, filing: Filing, allow_bulk: bool, preview_id: str | None = None) -> Reply:
    budgets.spend_try(kind.call, to_commit=True)
    with kind.call.transaction():
        reply = carry_out(kind, terms, filing, allow_bulk, preview_id)
        kind.call.commit()
    return reply


def carry_out(kind: Kind, terms: Terms, filing: Filing, allow_bulk: bool, preview_id: str | None = None) -> Reply:
    """Everything but the COMMIT itself, for a kind that has been prepared."""
    call, proposal = kind.call, kind.proposal
    authority.require_committer(call, kind.needs)
    authority.require_budgets(call.agent, kind.needs)
    if filing is Filing.QUEUED:
        # Of two who commit at once, the second waits here and then finds the proposal decided.
        queue.require_waiting(queue.lock(call, proposal))

    result = kind.apply(terms)
    if result.fingerprint != terms.fingerprint:
        raise PreviewOutdated(result.advice)

    needs = authority.judge(call, kind.needs | result.needs, to_commit=True)
    reply, records = result.reply, list(result.records)
    if tally := authority.require_approvals(call, needs, preview_id):
        reply = reply | {"rules": rules.names(needs.rules)} | tally.shown()
        records.append(approvals.credit_approvers(proposal.id, [approval.by for approval in tally.given]))
    if not allow_bulk:
        authority.require_few_rows(call.agent, reply["row_count"])
    if filing is not Filing.NEVER:
        # A proposal that has been waiting may have expired during the work.
        queue.require_waiting(queue.lock(call, proposal) if filing is Filing.QUEUED else queue.add(call, proposal))
        reply = reply | {"pending_id": proposal.id, "state": result.state}
        records.insert(0, queue.close(call, proposal, "committed", reply=reply, preview_id=preview_id))
    call.worker.send(*records)
    authority.settle(call, needs)
    call.usage.impact, call.usage.produced_id = result.impact, reply.get("undo_id") or proposal.id
    return reply
