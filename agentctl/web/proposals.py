"""The pages on which approvers see the waiting proposals and decide them."""

from urllib.parse import quote

from starlette.responses import Response

from agentctl.database import Problem, Record
from agentctl.review import outline, queue
from agentctl.web.pages import Visit, page
from agentctl.web.sessions import Notice
from countersign.policy import limits

_RELOAD_SECONDS = 10


def _home(visit: Visit) -> Response:
    if not visit.session.is_approver:
        return visit.go("/usage" if visit.session.oversees else "/exports")
    if waiting := queue.waiting(visit.connection):
        if visit.session.notice:
            visit.session.notice.lines.append("Below is the next in the queue.")
        return visit.go(f"/proposals/{waiting[0]['pending_id']}")
    response = visit.render("empty_queue.html")
    response.headers["Refresh"] = f"{_RELOAD_SECONDS}; url=/?idle"
    return response


def _show(visit: Visit) -> Response:
    query, pending_id = visit.request.query_params, visit.request.path_params["id"]
    waiting = queue.waiting(visit.connection)
    try:
        proposal = queue.look(visit.connection, pending_id, query.get("preview"))
    except Problem as problem:
        # A proposal whose preview can't be shown still gets a page, so that the approver can reject it.
        listed = next((other for other in waiting if other["pending_id"] == pending_id), None)
        if listed is None:
            raise
        proposal = listed | {"state": "waiting", "preview": None}
        visit.session.notice = Notice("bad", [str(problem)])
    if "all" in query and proposal["preview"]:
        proposal = queue.with_all_rows(visit.connection, proposal)
    return visit.render("proposal.html", waiting=waiting, proposal=proposal, note_characters=limits.NOTE_CHARACTERS)


def _approve(visit: Visit) -> Response:
    reply = _call(visit, "approve_write", preview_id=visit.form.get("preview_id"))
    if reply["ok"]:
        rows = f" {outline.counted(reply['row_count'])}" if "row_counts" in reply else ""
        return visit.go("/", "good", f"Approved, and committed{rows}.")
    if reply["error"]["code"] == "rows_changed" and reply.get("preview"):
        lines = ("The rows have changed, and nothing was saved.", "This is the fresh preview. Is it still right?")
        return visit.go(_address(visit, reply["preview"]["preview_id"]), "caution", *lines)
    return _refused(visit, reply)


def _reject(visit: Visit) -> Response:
    reply = _call(visit, "reject_write", note=visit.form.get("note") or None)
    return visit.go("/", "good", "Rejected. Nothing was saved.") if reply["ok"] else _refused(visit, reply)


def _dry_run(visit: Visit) -> Response:
    reply = _call(visit, "dry_run")
    if not reply["ok"]:
        return _refused(visit, reply)
    return visit.go(_address(visit, reply["preview_id"]), "good", "This preview is fresh. Nothing was saved.")


def _take_over(visit: Visit) -> Response:
    proposal = queue.look(visit.connection, visit.request.path_params["id"])
    reply = queue.take_over(visit.connection, proposal["pending_id"])
    if not reply["ok"]:
        return _refused(visit, reply)
    return visit.go(
        _address(visit), "caution", "The SQL is yours, and the agent is told.", queue.handover_caution(proposal)
    )


def _call(visit: Visit, function: str, **arguments: str | None) -> Record:
    return queue.call(visit.connection, function, pending_id=visit.request.path_params["id"], **arguments)


def _refused(visit: Visit, reply: Record) -> Response:
    return visit.go(_address(visit, visit.form.get("preview_id")), "bad", *outline.refusal(reply["error"]))


def _address(visit: Visit, preview_id: str | None = None) -> str:
    return f"/proposals/{quote(visit.request.path_params['id'])}" + (
        f"?preview={quote(preview_id)}" if preview_id else ""
    )


ROUTES = [
    page("/", _home),
    page("/proposals/{id}", _show),
    page("/proposals/{id}/approve", _approve, "POST"),
    page("/proposals/{id}/reject", _reject, "POST"),
    page("/proposals/{id}/dry-run", _dry_run, "POST"),
    page("/proposals/{id}/take-over", _take_over, "POST"),
]
