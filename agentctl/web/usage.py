"""The page on which approvers and analysts see each agent's calls by hour."""

import itertools
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from agentctl import database
from agentctl.database import Record
from agentctl.web.pages import Visit, page

_SPANS = {"24": "24 hours", "72": "3 days", "168": "7 days"}
_SUMMARY = "SELECT * FROM countersign.ai_usage_summary WHERE hour >= %s ORDER BY agent, person, hour"


class Chart(NamedTuple):
    latest: Record
    hours: list[tuple[datetime, Record | None]]
    totals: dict[str, int]
    peak: int


def _usage(visit: Visit) -> Response:
    span = visit.request.query_params.get("hours", "24")
    if span not in _SPANS:
        return visit.problem(400, f"hours must be one of {', '.join(_SPANS)}.")
    now = database.value(visit.connection, "SELECT date_trunc('hour', now(), 'UTC')")
    hours = [now - timedelta(hours=back) for back in reversed(range(int(span)))]
    rows = database.records(visit.connection, _SUMMARY, hours[0])
    charts = [_chart(list(own), hours) for _, own in itertools.groupby(rows, lambda r: (r["agent"], r["person"]))]
    return visit.render("usage.html", charts=charts, spans=_SPANS, span=span)


def _chart(rows: list[Record], hours: list[datetime]) -> Chart:
    by_hour = {datetime.fromisoformat(row["hour"]): row for row in rows}
    totals = {name: sum(row[name] for row in rows) for name in ("calls", "reads", "proposals", "refused")}
    return Chart(rows[-1], [(hour, by_hour.get(hour)) for hour in hours], totals, max(row["calls"] for row in rows))


ROUTES = [page("/usage", _usage)]
