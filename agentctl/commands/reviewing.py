"""The commands that decide proposals: `review` for a person, and `proposals` for a script. Both build on review/."""

import click

from agentctl import database, output
from agentctl.database import Connection, Problem
from agentctl.options import calling_tools, connected, json_option
from agentctl.review import outline, queue

_agent_option = click.option("--agent", help="Only this agent's proposals.")


@click.command()
@calling_tools
@_agent_option
@click.option("--watch", is_flag=True, help="When the queue is empty, wait for the next proposal.")
def review(connection: Connection, agent: str | None, watch: bool) -> None:
    """Go through the proposals that wait, oldest first, and decide each."""
    from agentctl.review.session import Review

    Review(connection, agent).run(watch)


@click.group()
def proposals() -> None:
    """List, show, approve and reject proposals from a script."""


@proposals.command("list")
@connected
@_agent_option
@json_option
def list_waiting(connection: Connection, agent: str | None, as_json: bool) -> None:
    """List what waits, oldest first."""
    waiting = queue.waiting(connection, agent)
    if as_json:
        output.print_json({"ok": True, "proposals": waiting})
    elif waiting:
        output.print_table(
            ["id", "proposed", "agent", "person", "kind", "summary"],
            (
                [p["pending_id"], outline.ago(p["created_at"]), p["agent"], p["person"], p["kind"], p["summary"]]
                for p in waiting
            ),
        )
    else:
        output.say("Nothing is waiting.")


@proposals.command()
@calling_tools
@click.argument("pending_id")
@click.option("--dry-run", is_flag=True, help="Run it again for a fresh preview. Nothing is saved.")
@click.option("--all-rows", is_flag=True, help="Go past the preview_rows limit.")
@json_option
def show(connection: Connection, pending_id: str, dry_run: bool, all_rows: bool, as_json: bool) -> None:
    """Show a proposal and its preview."""
    from agentctl.review import terminal

    proposal = queue.look(connection, pending_id)
    if dry_run:
        proposal["preview"] = database.require(queue.call(connection, "dry_run", pending_id=pending_id))
    if all_rows and proposal["preview"]:
        proposal = queue.with_all_rows(connection, proposal)
    preview_id = proposal["preview"] and proposal["preview"]["preview_id"]
    if as_json:
        output.print_json(proposal | {"preview_id": preview_id})
        return
    terminal.console().print(terminal.proposal(proposal))
    if preview_id:
        output.say(f"To commit this: agentctl proposals approve {proposal['pending_id']} --preview {preview_id}")


@proposals.command()
@calling_tools
@click.argument("pending_id")
@click.option("--preview", "preview_id", metavar="ID", help="From `show`. Default: the preview that the agent got.")
@json_option
def approve(connection: Connection, pending_id: str, preview_id: str | None, as_json: bool) -> None:
    """Commit exactly one preview of a proposal. Exits with 1, and saves nothing, if the rows have changed since."""
    from agentctl.review.session import committed

    look_again = f"Review it with: agentctl proposals show --dry-run {pending_id}"
    if preview_id is None:
        proposal = queue.look(connection, pending_id)
        if proposal["state"] == "waiting" and not proposal["preview"]:
            raise Problem("The proposal has no current preview.", look_again)
        # A decided proposal has no preview. Any id will do then: the database only says how it was decided.
        preview_id = proposal["preview"]["preview_id"] if proposal["preview"] else pending_id
    reply = queue.call(connection, "approve_write", pending_id=pending_id, preview_id=preview_id)
    if not reply["ok"] and reply["error"]["code"] == "rows_changed":
        raise Problem(f"{reply['error']['message']} [rows_changed]", look_again, reply)
    database.require(reply)
    output.show(reply, as_json, committed(reply))


@proposals.command()
@calling_tools
@click.argument("pending_id")
@click.option("--note", help="What the agent is told.")
@json_option
def reject(connection: Connection, pending_id: str, note: str | None, as_json: bool) -> None:
    """Reject a proposal."""
    reply = database.require(queue.call(connection, "reject_write", pending_id=pending_id, note=note))
    output.show(reply, as_json, "Rejected.")
