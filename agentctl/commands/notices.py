"""`agentctl notices`, with which an operator tries out the notices and sees what became of them."""

import click

from agentctl import database, output
from agentctl.database import Connection
from agentctl.options import connected, json_option


@click.group()
def notices() -> None:
    """Try out the notices to approvers, and see what became of them."""


@notices.command("list")
@connected
@click.option("--limit", "-n", type=click.IntRange(0), default=20, show_default=True, help="How many.")
@json_option
def list_notices(connection: Connection, limit: int, as_json: bool) -> None:
    """Show the outbox, newest first: notices, and the results that automations deliver."""
    query = "SELECT *, coalesce(recipient, route) AS to FROM countersign.outbox ORDER BY queued_at DESC LIMIT %s"
    rows = database.records(connection, query, limit)
    if as_json:
        output.print_json({"notices": rows})
    else:
        columns = ["queued_at", "agent", "topic", "to", "delivery", "attempts", "note"]
        output.print_table(columns, ([row[column] for column in columns] for row in rows))


@notices.command("test")
@connected
@json_option
def queue_test(connection: Connection, as_json: bool) -> None:
    """Queue a trial notice for every webhook and approver. A running dispatcher sends it."""
    reply = database.call(connection, "queue_test_notice")
    queued = f"A trial notice is queued for {', '.join(reply['to']) or 'nobody'}."
    output.show(reply, as_json, queued, "agentctl worker sends it, and agentctl notices list shows the outcome.")
