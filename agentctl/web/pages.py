"""What every page has in common: a signed-in visitor, a checked form, and a template that escapes all it is given."""

import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import jinja2
import psycopg
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from agentctl import database
from agentctl.database import Connection, Problem
from agentctl.review import outline, text
from agentctl.web.sessions import Notice, Session, Sessions, new_cookie

FORM_BYTES = 16_384

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("agentctl.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(outline=outline, text=text)


@dataclass
class Visit:
    request: Request
    cookie: str
    form: dict[str, str]
    found: Session | None

    @property
    def sessions(self) -> Sessions:
        sessions: Sessions = self.request.app.state.sessions
        return sessions

    @property
    def session(self) -> Session:
        assert self.found is not None
        return self.found

    @property
    def connection(self) -> Connection:
        return self.session.connection

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        shared: dict[str, Any] = {"session": self.found, "notice": None, "waiting_count": 0}
        if self.found:
            shared["notice"], self.found.notice = self.found.notice, None
            if self.found.is_approver and status == 200:
                shared["waiting_count"] = database.value(
                    self.connection, "SELECT count(*) FROM countersign.pending_proposals"
                )
        shared["form_token"] = self.sessions.form_token(self.cookie)
        return HTMLResponse(_templates.get_template(template).render(shared | values), status)

    def problem(self, status: int, *lines: str | None) -> Response:
        return self.render("problem.html", status, notice=Notice("bad", [line for line in lines if line]))

    def go(self, path: str, tone: str = "good", *lines: str) -> Response:
        """Redirects, with a notice for the page there."""
        if lines:
            self.session.notice = Notice(tone, list(lines))
        return RedirectResponse(path, 303)


Handler = Callable[[Visit], Response]


def page(path: str, handler: Handler, method: str = "GET", public: bool = False) -> Route:
    """The handler runs in a thread. Unless the page is public, its visitor is signed in."""

    async def endpoint(request: Request) -> Response:
        state = request.app.state
        sent = request.cookies.get(state.cookie_name)
        cookie = sent or new_cookie()
        visit = Visit(request, cookie, {}, state.sessions.find(cookie))
        response = await _answer(visit, handler, public)
        if visit.cookie != sent:
            # Lax, so that a link from a chat opens signed in. No GET changes anything.
            response.set_cookie(state.cookie_name, visit.cookie, httponly=True, samesite="lax", secure=state.is_https)
        return response

    return Route(path, endpoint, methods=[method])


async def _answer(visit: Visit, handler: Handler, public: bool) -> Response:
    request = visit.request
    if not (public or visit.found):
        return _to_sign_in(request)
    if request.method == "POST":
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > FORM_BYTES:
            return visit.problem(413, f"A form may hold {FORM_BYTES:,} bytes at most.")
        async with request.form(max_files=0) as form:
            visit.form = {name: str(value) for name, value in form.items()}
        if not hmac.compare_digest(
            visit.form.get("token", "").encode(), visit.sessions.form_token(visit.cookie).encode()
        ):
            return visit.problem(403, "That form is out of date, and nothing was done.", "Load the page again.")
    # A page that reloads itself does not keep an unattended browser signed in.
    if visit.found and "idle" not in request.query_params:
        visit.found.used = time.monotonic()
    return await run_in_threadpool(_handle, visit, handler)


def _handle(visit: Visit, handler: Handler) -> Response:
    try:
        return handler(visit)
    except Problem as problem:
        is_missing = problem.reply is not None and problem.reply["error"]["code"] == "not_found"
        return visit.problem(404 if is_missing else 409, str(problem), problem.hint)
    except psycopg.errors.InsufficientPrivilege:
        return visit.problem(403, "Your role may not do that.", "The policy names the approvers.")
    except psycopg.DataError as error:
        return visit.problem(400, database.message_of(error))
    except psycopg.Error as error:
        if visit.found and visit.connection.closed:
            return _to_sign_in(visit.request)
        return visit.problem(500, database.message_of(error))


def _to_sign_in(request: Request) -> Response:
    query = {"next": request.url.path} if request.method == "GET" else {"ended": "1"}
    return RedirectResponse(f"/sign-in?{urlencode(query)}", 303)
