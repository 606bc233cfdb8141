"""What becomes of a message after its draft: check_message, list_messages and cancel_message."""

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.db.commands import entry_point
from countersign.features.messages.kind import Sending
from countersign.policy import limits
from countersign.proposals import queue
from countersign.proposals.queue import Proposal


@entry_point
def find_messages(owner: int, wanted: str | None, most: int) -> list[Reply]: ...


@entry_point
def cancel_delivery(message: str, caller: str) -> bool: ...


def check_message(call: Call, message_id: str) -> Reply:
    return _status(call, queue.find(call, message_id, Sending.name))


def list_messages(call: Call) -> Reply:
    return {"messages": call.ask(find_messages(call.agent.id, None, limits.LISTED_PROPOSALS))}


def cancel_message(call: Call, message_id: str) -> Reply:
    proposal = queue.find(call, message_id, Sending.name)
    with call.worker.transaction(*call.begin()):
        if queue.lock(call, proposal).state == "waiting":
            call.worker.send(queue.close(call, proposal, "cancelled"))
        elif not call.ask(cancel_delivery(proposal.id, call.caller)):
            status = _status(call, proposal)
            raise Refusal(
                "not_waiting",
                f"The message can't be cancelled: it is marked {status['delivery'] or status['state']}.",
                "check_message says more.",
                state=status["state"],
                delivery=status["delivery"],
            )
        status = _status(call, proposal)
        call.usage.produced_id = proposal.id
        call.commit()
    return status


def _status(call: Call, proposal: Proposal) -> Reply:
    return call.ask(find_messages(proposal.agent_id, proposal.id, 1))[0]
