"""Jobs: the work that no agent asks for, such as upkeep. The service host does them here, over a worker.

With the plpython host the dispatcher calls the SQL functions of the same names itself.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from countersign.calls.tools import Reply
from countersign.db.commands import Command, entry_point
from countersign.db.worker import Watch, Worker

_SECONDS = 3600


class JobContext(NamedTuple):
    worker: Worker
    call: Callable[[str, str, Mapping[str, object]], Reply]  # a caller, a tool and its arguments; on another worker


Job = Callable[..., Reply]  # takes a JobContext, and its arguments by name


def in_sql(function: Callable[..., Command[Reply]]) -> Job:
    """A job that is all done by one entry point."""

    def job(context: JobContext, **arguments: Any) -> Reply:
        return context.worker.ask(function(**arguments), _SECONDS, Watch.CALLER)

    return job


@entry_point
def announce_service(address: str) -> None: ...


@entry_point
def status() -> Reply: ...


@entry_point
def maintain() -> Reply: ...


@entry_point
def claim_outbox_item(routes: list[str]) -> Reply: ...


@entry_point
def report_outbox_item(
    item_id: str, attempt: int, outcome: str, note: str | None, retry_seconds: int | None
) -> Reply: ...


CORE = {
    "status": in_sql(status),
    "maintain": in_sql(maintain),
    "claim_outbox_item": in_sql(claim_outbox_item),
    "report_outbox_item": in_sql(report_outbox_item),
}
