"""draft_message and confirm_send: check what an agent has written, and propose it (kind.py)."""

import unicodedata

import msgspec

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.features.messages import contacts, kind
from countersign.features.messages.kind import Message
from countersign.proposals import decide, queue
from countersign.proposals.propose import propose
from countersign.proposals.queue import Proposal

_SMS_CHARACTERS = 1600


def draft_message(call: Call, channel: str, recipient: str, body: str, subject: str | None) -> Reply:
    channel, subject = channel.strip().lower(), (subject or "").strip() or None
    if channel not in _READERS:
        raise Refusal("invalid_argument", "channel must be email or sms.", "Give one of those two words.")
    kind.require_channel(call.agent, channel)
    message = _READERS[channel](call, recipient, body, subject)
    summary = f"{'Email' if channel == 'email' else 'SMS'} to {message.recipient}" + (f": {subject}" if subject else "")
    reply = propose(kind.Sending(call, Proposal(kind.Sending.name, summary, payload=msgspec.to_builtins(message))))
    return reply | {
        "message_id": reply["pending_id"],
        "next": "Nothing is sent yet. "
        + (
            "An approver decides; check_message tells you the outcome."
            if reply["needs_approver"]
            else "Show your person the message. If they agree, call confirm_send."
        ),
    }


def confirm_send(call: Call, message_id: str) -> Reply:
    return decide.confirm_write(call, queue.find(call, message_id, kind.Sending.name).id, False)


def with_channels(call: Call, listing: Reply) -> list[Reply]:
    listing["input_schema"]["properties"]["channel"]["enum"] = call.agent.options["messages"]
    return [listing]


def _email(call: Call, recipient: str, body: str, subject: str | None) -> Message:
    sender = call.agent.options["messaging"]["sender"]
    if sender is None:
        raise Refusal(
            "not_permitted",
            f"Email goes only from {call.agent.person}'s own address, and the policy gives none.",
            "The administrator must add it under [people].",
        )
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in subject or ""):
        raise Refusal("invalid_argument", "subject holds a line break or a control character.", "Keep it to one line.")
    return Message("email", sender, *contacts.email_recipient(recipient), subject, body)


def _sms(call: Call, recipient: str, body: str, subject: str | None) -> Message:
    if subject:
        raise Refusal("invalid_argument", "An SMS has no subject.", "Leave it out, or put it in the body.")
    if len(body) > _SMS_CHARACTERS:
        raise Refusal(
            "invalid_argument",
            f"body has {len(body):,} characters, and the limit for an SMS is {_SMS_CHARACTERS:,}.",
            "Shorten it.",
        )
    region = call.standing.options.get("messaging", {}).get("phone_region")
    return Message("sms", None, *contacts.phone_recipient(recipient, region), None, body)


_READERS = {"email": _email, "sms": _sms}
