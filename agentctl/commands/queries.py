"""`agentctl queries`, with which approvers watch and control the queries that agents have saved."""

from typing import Any

import click

from agentctl import database, output
from agentctl.database import Connection
from agentctl.options import calling_tools, connected, json_option


@click.group()
def queries() -> None:
    """Look at agents' saved queries, and pause, resume or delete them."""


@queries.command("list")
@connected
@json_option
def list_queries(connection: Connection, as_json: bool) -> None:
    """List the reports, automations and pipelines, drafts too."""
    rows = database.records(connection, "SELECT * FROM countersign.saved_queries")
    _show("queries", rows, ["agent", "name", "kind", "state", "schedule", "next_run_at", "published_by"], as_json)


@queries.command()
@connected
@click.option("--agent", help="Only this agent's.")
@click.option("--name", help="Only those of the query with this name.")
@click.option("--limit", "-n", type=click.IntRange(0), default=20, show_default=True, help="How many runs.")
@json_option
def runs(connection: Connection, agent: str | None, name: str | None, limit: int, as_json: bool) -> None:
    """Show the latest runs, newest first. --json adds each one's SQL and result."""
    rows = database.records(
        connection,
        "SELECT *, coalesce(error->>'code', 'ok') AS outcome FROM countersign.query_runs"
        " WHERE agent = coalesce(%s, agent) AND name = coalesce(%s, name) ORDER BY ran_at DESC LIMIT %s",
        *(agent, name, limit),
    )
    _show("runs", rows, ["ran_at", "agent", "name", "version", "outcome", "row_count"], as_json)


def _show(what: str, rows: list[dict[str, Any]], columns: list[str], as_json: bool) -> None:
    if as_json:
        output.print_json({what: rows})
    else:
        output.print_table(columns, ([row[column] for column in columns] for row in rows))


def _add_control(verb: str, explanation: str) -> None:
    @queries.command(verb, help=explanation)
    @calling_tools
    @click.argument("agent")
    @click.argument("name")
    @json_option
    def control(connection: Connection, agent: str, name: str, as_json: bool) -> None:
        reply = database.call_or_raise(connection, f"{verb}_query", name=name, agent=agent)
        due = f" Its next run is at {reply['next_run_at']}." if reply.get("next_run_at") else ""
        output.show(reply, as_json, f"{name} is {reply['state']}.{due}")


_add_control("pause", "Stop every use of AGENT's query NAME, until an approver resumes it.")
_add_control("resume", "Lift a pause of AGENT's query NAME, and switch its schedule on.")
_add_control("delete", "Delete AGENT's query NAME. The record of its runs stays.")
