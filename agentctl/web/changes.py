"""The page on which approvers see recent changes and undo them."""

from starlette.responses import Response

from agentctl import database
from agentctl.review import outline
from agentctl.web.pages import Visit, page

PAGE_LENGTH = 50
_CHANGES = """
SELECT *, undone_at IS NULL AND erased_at IS NULL AND undo_until > now() AS is_open FROM countersign.changes
WHERE committed_at < %s::timestamptz ORDER BY committed_at DESC LIMIT %s"""


def _list(visit: Visit) -> Response:
    before = visit.request.query_params.get("before", "infinity")
    changes = database.records(visit.connection, _CHANGES, before, PAGE_LENGTH + 1)
    older = changes[PAGE_LENGTH - 1]["committed_at"] if len(changes) > PAGE_LENGTH else None
    return visit.render("changes.html", changes=changes[:PAGE_LENGTH], older=older)


def _undo(visit: Visit) -> Response:
    reply = database.call(visit.connection, "undo_write", undo_id=visit.request.path_params["id"])
    if not reply["ok"]:
        return visit.go("/changes", "bad", *outline.refusal(reply["error"]))
    kept = [f"Not restored: {', '.join(reply['not_restored'])}."] if reply["not_restored"] else []
    return visit.go("/changes", "good", f"Undone: {outline.counted(reply['row_count'])}.", *kept)


ROUTES = [page("/changes", _list), page("/changes/{id}/undo", _undo, "POST")]
