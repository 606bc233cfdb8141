"""The pages for signing in and out, with a PostgreSQL role and its password."""

import re

from starlette.responses import Response

from agentctl import serving
from agentctl.access.throttle import Throttled
from agentctl.database import Problem
from agentctl.web.pages import Visit, page
from agentctl.web.sessions import Notice

_OWN_PATH = re.compile(r"(/[A-Za-z0-9_.-]+)+")
_ENDED = Notice("caution", ["Your session has ended.", "Sign in, and check whether your last step went through."])


def _form(visit: Visit) -> Response:
    query = visit.request.query_params
    notice = _ENDED if "ended" in query else None
    visit.found = None
    return visit.render("sign_in.html", notice=notice, role="", next=query.get("next", ""))


def _sign_in(visit: Visit) -> Response:
    role, destination = visit.form.get("role", ""), visit.form.get("next", "")
    visit.sessions.sign_out(visit.cookie)
    visit.found = None
    try:
        # Signing in gives a new cookie, so that one which an attacker set in the browser beforehand opens nothing.
        address = serving.address_of(visit.request.scope)
        visit.cookie = visit.sessions.sign_in(role, visit.form.get("password", ""), address)
    except Problem as problem:
        notice = Notice("bad", [line for line in (str(problem), problem.hint) if line])
        status = 429 if isinstance(problem, Throttled) else 403
        return visit.render("sign_in.html", status, notice=notice, role=role, next=destination)
    return visit.go(destination if _OWN_PATH.fullmatch(destination) else "/")


def _sign_out(visit: Visit) -> Response:
    visit.sessions.sign_out(visit.cookie)
    return visit.go("/sign-in")


ROUTES = [
    page("/sign-in", _form, public=True),
    page("/sign-in", _sign_in, "POST", public=True),
    page("/sign-out", _sign_out, "POST"),
]
