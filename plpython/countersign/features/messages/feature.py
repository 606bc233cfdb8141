"""Declares messages to the registry."""

from countersign.calls.tools import Access, Argument, Tool
from countersign.features.feature import Feature
from countersign.features.messages import drafts, jobs, kind, policy, tracking
from countersign.proposals.decide import if_agent_confirms

_MESSAGE_ID = Argument("message_id", "The id that draft_message returned.")

_TOOLS = [
    Tool(
        drafts.draft_message,
        Access(effect="records", switch="messages", budget=kind.SENDS, option="messages"),
        "Draft one plain-text email or SMS to one recipient. Nothing is sent; the reply's `next` says what to do.",
        "`message_id`, `state`, `expires_at`, `needs_approver`, `next` and the `details` of the preview",
        (
            Argument("channel", "email or sms.", characters=20),
            Argument("recipient", "One email address, or one phone number such as +44 7700 900123.", characters=254),
            Argument("body", "The exact text. An SMS has at most 1,600 characters.", characters=50_000),
            Argument("subject", "One line, for an email only.", default="NULL", characters=250),
        ),
        tailor=drafts.with_channels,
    ),
    Tool(
        drafts.confirm_send,
        Access(effect="destroys", switch="messages", option="messages"),
        "Release a draft exactly as it is. It can't be undone, so show your person the text and get their yes first.",
        "`message_id`, `state`, `sandbox`, `held_until`, `next`",
        (_MESSAGE_ID,),
        tailor=if_agent_confirms,
    ),
    Tool(
        tracking.check_message,
        Access(option="messages"),
        "See whether a message was released, and whether it has been sent.",
        "`state`, `delivery`, `note`, `attempts`, `next_attempt_at`, `finished_at`, `provider_id` and the message",
        (_MESSAGE_ID,),
    ),
    Tool(
        tracking.list_messages,
        Access(option="messages"),
        "List your recent messages and what became of each, newest first.",
        "`messages`, each as `check_message` gives it but without its `body`",
    ),
    Tool(
        tracking.cancel_message,
        Access(approvers=True, effect="records", option="messages"),
        "Withdraw a draft, or a released message that has not left yet.",
        "as `check_message`",
        (_MESSAGE_ID,),
    ),
]

MESSAGES = Feature(
    "messages",
    _TOOLS,
    kinds=[kind.Sending],
    limits=[kind.SENDS],
    policy=policy.PART,
    jobs=jobs.JOBS,
    upkeep="maintain_messages",
    erasure="forget_delivery",
)
