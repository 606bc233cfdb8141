"""Has the MCP client ask the agent's person before `server` passes on a confirm. A client can answer by itself, so
this never stands in for an approver.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agentctl.database import Record, exact_loads
from agentctl.mcp import replies
from agentctl.mcp.agent import Agent
from agentctl.review import outline, text
from countersign.calls.refusals import Refusal

CONFIRMS = {"confirm_write": "pending_id", "confirm_send": "message_id"}
_NO_FIELDS = {"type": "object", "properties": {}}


def is_needed(context: ServerRequestContext[Any], tool: str) -> bool:
    if tool not in CONFIRMS:
        return False
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


async def withheld(
    context: ServerRequestContext[Any], agent: Agent, request: types.CallToolRequestParams
) -> Record | types.InputRequiredResult | None:
    """What to answer instead of confirming, or None once the person has agreed to the preview that would commit."""
    proposal_id = (request.arguments or {}).get(CONFIRMS[request.name])
    if not isinstance(proposal_id, str):
        return None  # The confirm itself says what is wrong with its arguments.
    answer, asked_about = (request.input_responses or {}).get("consent"), request.request_state
    while True:
        reply = await agent.call("show_proposal", {"pending_id": proposal_id})
        try:
            proposal = exact_loads(reply)
        except (ValueError, RecursionError):
            return _refuse("too_large", "A value is too long or too deep to show your person.", "Propose less.")
        if not proposal["ok"]:
            return replies.result(request.name, reply)
        if proposal["state"] != "waiting" or proposal["needs_approver"]:
            return None  # The database refuses it, or repeats its answer.
        if proposal["preview"] is None:
            return _refuse(
                "rows_changed", "The policy has changed since the preview, so it can't be shown.", "Propose it again."
            )
        preview_id = proposal["preview"]["preview_id"]
        if isinstance(answer, types.ElicitResult) and asked_about == preview_id:
            return None if answer.action == "accept" else _declined(answer.action)
        question = "\n".join(_question(proposal))
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            form = types.ElicitRequestFormParams(message=question, requested_schema=_NO_FIELDS)
            return types.InputRequiredResult(
                input_requests={"consent": types.ElicitRequest(params=form)}, request_state=preview_id
            )
        try:
            answer = await context.session.elicit_form(question, _NO_FIELDS, context.request_id)
        except MCPError as error:
            return _refuse("declined", f"The client could not ask your person: {error}", "An approver can commit it.")
        asked_about = preview_id


def _declined(action: str) -> Record:
    return _refuse(
        "declined",
        f"Your person {'said no' if action == 'decline' else 'did not answer'}, and nothing was done.",
        "Ask them what they want. The proposal still waits; cancel_proposal withdraws it.",
    )


def _refuse(code: str, message: str, hint: str) -> Record:
    return replies.result("confirm_write", msgspec.json.encode(Refusal(code, message, hint).reply()))


def _question(proposal: Record) -> Iterator[str]:
    """Each of the agent's values is quoted and kept to one line, so that none can pass for a part of the question."""
    preview = proposal["preview"]
    yield _line(f"{proposal['agent']} asks to go ahead with this: {outline.totals(preview) or proposal['kind']}.")
    yield _line(outline.undo(preview))
    yield from (_line(f"Warning: {warning}") for warning in outline.warnings(preview))
    yield f"\nIts summary: {_value(proposal['summary'])}"
    for detail in preview.get("details", []):
        if detail["value"] is not None:
            yield from _block(detail["label"], str(detail["value"]))
    for section in outline.sections(preview):
        yield "\n" + _line(f"{section.verb} {section.table}, {section.size}{' by cascade' * section.is_cascade}")
        for row in section.alike + section.rows:
            edits = [f"{_line(name)} {_value(before)} → {_value(after)}" for name, before, after in row.edits]
            yield f"  {_fields(row.key) or row.name}: {', '.join(edits) or f'{row.event} {_fields(row.fields)}'}"
        yield from (f"  {note}" for note in section.notes)
    yield from (_line(f"{label}: {', '.join(items)}") for label, items in outline.facts(preview).items())
    if proposal["sql"]:
        yield from _block("SQL", proposal["sql"])


def _block(label: str, content: str) -> Iterator[str]:
    yield f"\n{_line(label)}:"
    yield from (f"  | {text.flat(line.pieces)}" for line in text.lines(content))


def _fields(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{_line(name)} {_value(value)}" for name, value in values.items())


def _value(value: Any) -> str:
    return text.flat(text.cell(value, quoted=True))


def _line(words: str) -> str:
    return text.flat(text.spelled(words))
