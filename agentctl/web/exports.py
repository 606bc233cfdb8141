"""The pages that download and list exports. The database decides who gets which, and until when."""

from starlette.responses import Response

from agentctl import database
from agentctl.transfers import saving
from agentctl.web.pages import Visit, page

LISTED = 100
_EXPORTS = "SELECT * FROM countersign.exports WHERE revoked_at IS NULL ORDER BY created_at DESC LIMIT %s"


def _list(visit: Visit) -> Response:
    exports = database.records(visit.connection, _EXPORTS, LISTED) if visit.session.is_approver else []
    return visit.render("exports.html", exports=exports)


def _show(visit: Visit) -> Response:
    token = visit.request.path_params["token"]
    export = database.call_or_raise(visit.connection, "download_export", token=token, with_rows=False)
    return visit.render("export.html", export=export, token=token)


def _download(visit: Visit) -> Response:
    token, file_format = visit.request.path_params["token"], visit.request.path_params["format"]
    if file_format not in saving.MEDIA_TYPES:
        return visit.problem(404, f"An export comes as {' or '.join(saving.MEDIA_TYPES)}.")
    export = database.call_or_raise(visit.connection, "download_export", token=token)
    return Response(
        saving.as_bytes(export, file_format, bom=True),
        media_type=saving.MEDIA_TYPES[file_format],
        headers={"Content-Disposition": f'attachment; filename="export-{export["export_id"][:8]}.{file_format}"'},
    )


def _revoke(visit: Visit) -> Response:
    database.call_or_raise(visit.connection, "revoke_export", export_id=visit.request.path_params["id"])
    return visit.go("/exports", "good", "The export is erased, and its link no longer works.")


ROUTES = [
    page("/exports", _list),
    page("/exports/{token}.{format}", _download),
    page("/exports/{token}", _show),
    page("/exports/{id}/revoke", _revoke, "POST"),
]
