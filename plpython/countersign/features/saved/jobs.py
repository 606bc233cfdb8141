"""run_due for the service host. sql/features/saved/runs.sql takes the same steps for the other."""

from countersign.calls.call import configure
from countersign.calls.jobs import JobContext
from countersign.calls.tools import Reply
from countersign.db.commands import BEGIN, entry_point
from countersign.features.saved import schedule


@entry_point
def take_due() -> Reply | None: ...


@entry_point
def hold_schedule(query: int) -> tuple[str | None, str | None]: ...


@entry_point
def end_due(due: Reply, refusal: Reply | None, next_due: str | None) -> Reply: ...


def run_due(context: JobContext) -> Reply:
    worker = context.worker
    # This transaction only holds the schedule, for as long as the run takes on another worker.
    with worker.transaction(BEGIN, configure({"idle_in_transaction_session_timeout": 0})):
        if (due := worker.ask(take_due())) is None:
            return {"ok": True, "ran": None}
        reply = {} if due["has_run"] else context.call(due["login"], "run_scheduled", {"name": due["query"]["name"]})
        cron, time_zone = worker.ask(hold_schedule(due["query"]["id"]))
        ran = worker.ask(
            end_due(due, reply.get("error"), schedule.next_run(cron, time_zone or "UTC") if cron else None)
        )
        worker.commit()
    return ran
