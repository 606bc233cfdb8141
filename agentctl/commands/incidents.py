"""The commands for after something has gone wrong: `undo` takes changes back, and `forget` erases kept data."""

import re
from collections.abc import Iterator
from typing import Any

import click

from agentctl import database, output
from agentctl.database import Connection
from agentctl.options import calling_tools, connected, json_option


@click.command()
@calling_tools
@click.argument("undo_id", required=False)
@click.option("--agent", help="Undo this agent's changes, newest first.")
@click.option(
    "--since",
    metavar="TIME",
    help="A timestamp, in the session's time zone unless it names one, or an age such as '2 hours'.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@json_option
def undo(
    connection: Connection, undo_id: str | None, agent: str | None, since: str | None, dry_run: bool, as_json: bool
) -> None:
    """Undo one change, or all of an agent's since a time.

    Works with the kill switch off. Exits with 1 on a conflict.
    """
    if undo_id and not (agent or since or dry_run):
        reply = database.call_or_raise(connection, "undo_write", undo_id=undo_id)
        kept = [f"Not restored: {', '.join(reply['not_restored'])}"] if reply.get("not_restored") else []
        output.show(reply, as_json, f"Undone: {_rows(reply)}." if reply["state"] == "undone" else reply["next"], *kept)
        return
    if undo_id or not (agent and since):
        raise click.UsageError("Give either UNDO_ID alone, or --agent and --since.")
    if age := re.fullmatch(r"\s*(\d+(?:\.\d+)?\s*[a-z]+(?:\s*\d+\s*[a-z]+)*?)(?:\s+ago)?\s*", since, re.IGNORECASE):
        since = database.value(connection, "SELECT (now() - %s::interval)::text", age[1])
    # Read here, in this session's time zone, which a service does not share.
    since = database.value(connection, "SELECT to_json(%s::timestamptz) #>> '{}'", since)
    reply = database.call_or_raise(connection, "undo_since", agent=agent, since=since, dry_run=dry_run)
    output.show(reply, as_json, *_report(reply))
    if reply["conflicts"]:
        raise SystemExit(1)


def _report(reply: dict[str, Any]) -> Iterator[str]:
    dry_run = reply["dry_run"]
    labels = {"undone": "would undo" if dry_run else "undone", "conflicts": "CONFLICT", "not_tried": "not tried"}
    for name, label in labels.items():
        for change in reply[name]:
            yield f"{label:10}  {change['undo_id']}  {_rows(change)}  {change['summary']}"
            if error := change.get("error"):
                yield f"{'':12}{error['message']}"
                for row in error.get("conflicts", []):
                    yield f"{'':14}{row['table']} {output.as_json(row['key'], 0)} {', '.join(row.get('columns', []))}"
    yield f"{len(reply['undone'])} {'can be ' * dry_run}undone, {len(reply['conflicts'])} in conflict."


def _rows(change: dict[str, Any]) -> str:
    return f"{change['row_count']} row{'s' * (change['row_count'] != 1)}"


@click.command()
@connected
@click.argument("id")
@json_option
def forget(connection: Connection, id: str, as_json: bool) -> None:
    """Erase the data kept under ID: a change, proposal, read's evidence, run, export, stored file or task.

    A change can't be undone afterwards.
    """
    reply = database.call(connection, "forget", id=id)
    output.show(reply, as_json, f"The contents of the {reply['erased']} are erased. The log of who did what is kept.")
