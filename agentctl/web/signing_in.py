"""The pages for signing in and out, with a PostgreSQL role and its password."""

import re

from starlette.responses import Response

from agentctl import serving
from agentctl.access.passwords import Outage
from agentctl.access.throttle import Throttled
from agentctl.database import Problem
from agentctl.review import queue
from agentctl.review.wording import Notice
from agentctl.web.pages import page
from agentctl.web.sessions import new_cookie
from agentctl.web.visits import Visit

_OWN_PATH = re.compile(r"(/[A-Za-z0-9_.-]+)+")
_ENDINGS = {
    "over": "Your session has ended. Sign in again.",
    "lost": "Your connection to the database was lost, as it is when the database restarts. Sign in again.",
    "silent": "The database did not answer in time, so your connection to it was closed. Sign in again.",
}
_STEPS = {"not-taken": "Your last step was not taken.", "unknown": "Check whether your last step went through."}


def _form(visit: Visit) -> Response:
    query = visit.request.query_params
    lines = list(filter(None, (_ENDINGS.get(query.get("ended", "")), _STEPS.get(query.get("step", "")))))
    return visit.render("sign_in.html", notice=lines and Notice("caution", lines), role="", next=query.get("next", ""))


def _sign_in(visit: Visit) -> Response:
    role, destination = visit.form.get("role", ""), visit.form.get("next", "")
    visit.sessions.sign_out(visit.cookie)
    try:
        # Signing in gives a new cookie, so that one which an attacker set in the browser beforehand opens nothing.
        address = serving.address_of(visit.request.scope)
        visit.cookie = visit.sessions.sign_in(role, visit.form.get("password", ""), address)
    except Problem as problem:
        status = 429 if isinstance(problem, Throttled) else 503 if isinstance(problem, Outage) else 403
        return visit.render("sign_in.html", status, notice=queue.notice_of(problem), role=role, next=destination)
    return visit.go(destination if _OWN_PATH.fullmatch(destination) else "/")


def _sign_out(visit: Visit) -> Response:
    """Public, so that it waits for no database."""
    visit.sessions.sign_out(visit.cookie)
    visit.cookie = new_cookie()
    return visit.go("/sign-in")


ROUTES = [
    page("/sign-in", _form, public=True),
    page("/sign-in", _sign_in, "POST", public=True),
    page("/sign-out", _sign_out, "POST", public=True),
]
