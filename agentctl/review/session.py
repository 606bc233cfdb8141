"""`agentctl review`: takes an approver through the waiting proposals, and asks what to do with each."""

import os
import sys
from pathlib import Path

import click

from agentctl import database, output
from agentctl.database import Connection, Problem, Record
from agentctl.review import outline, queue, terminal


class Review:
    def __init__(self, connection: Connection, agent: str | None) -> None:
        self._connection, self._agent, self._console = connection, agent, terminal.console()

    def run(self, watch: bool) -> None:
        # Listen before reading the queue, or a proposal that arrives between the read and the wait would be missed.
        self._connection.execute(f"LISTEN {queue.CHANNEL}")
        seen: set[str] = set()
        is_idle = False
        while True:
            waiting = queue.waiting(self._connection, self._agent)
            if unseen := [proposal["pending_id"] for proposal in waiting if proposal["pending_id"] not in seen]:
                if is_idle:
                    self._console.bell()
                is_idle = False
                seen.add(unseen[0])
                if not self._review(unseen[0], f"{len(seen)} of {len(seen) + len(unseen) - 1}: "):
                    return
                continue
            if not is_idle:
                left = (
                    f"{outline.counted(len(waiting), 'proposal')} left waiting." if waiting else "Nothing is waiting."
                )
                self._say(left + " Watching for more; Ctrl-C stops." * watch)
            if not watch:
                return
            is_idle = True
            list(self._connection.notifies(stop_after=1))

    def _review(self, pending_id: str, place: str) -> bool:
        """Whether to go on to the next."""
        try:
            proposal = queue.look(self._connection, pending_id)
            with queue.showing(pending_id):
                self._console.print(terminal.proposal(proposal, place))
        except Problem as problem:
            self._say(f"{problem} {problem.hint}", "red")
            return True
        while proposal["state"] == "waiting":
            choice = _ask(proposal)
            if choice in ("skip", "quit"):
                return choice == "skip"
            try:
                fresh = self._act(choice, proposal)
            except Problem as problem:
                self._say(f"{problem} {problem.hint or ''}", "red")
                if not any(other["pending_id"] == pending_id for other in queue.waiting(self._connection)):
                    break
                continue
            if fresh is None:
                break
            proposal = fresh
            self._console.print(terminal.proposal(proposal, place))
            if choice == "approve":
                self._say("The rows have changed, and nothing was saved. Above is the fresh preview.", "bold yellow")
        self._console.print()
        return True

    def _act(self, choice: str, proposal: Record) -> Record | None:
        """Gives the proposal as it is now to be shown, or None once it is decided."""
        pending_id = proposal["pending_id"]
        match choice:
            case "approve":
                preview_id = proposal["preview"]["preview_id"]
                reply = queue.call(self._connection, "approve_write", pending_id=pending_id, preview_id=preview_id)
                if not reply["ok"] and reply["error"]["code"] == "rows_changed" and reply.get("preview"):
                    return proposal | {"preview": reply["preview"]}
                self._say(committed(database.require(reply)), "green")
            case "reject":
                note = click.prompt("Note for the agent", default="", show_default=False)
                self._call("reject_write", pending_id=pending_id, note=note or None)
                self._say("Rejected.")
            case "dry run":
                return proposal | {"preview": self._call("dry_run", pending_id=pending_id)}
            case "more rows":
                return queue.with_all_rows(self._connection, proposal)
            case "take over":
                self._take_over(proposal)
        return None

    def _take_over(self, proposal: Record) -> None:
        path = Path(f"countersign-{proposal['pending_id']}.sql")
        # Saved first: once the proposal is rejected, it is gone from the queue.
        try:
            path.touch(0o600)
            caution = output.inert(queue.handover_caution(proposal))
            path.write_text(f"-- {caution}\n{proposal['sql']}\n", encoding="utf-8")
        except OSError as error:
            raise Problem(f"Can't save {path}: {error.strerror}.", "The proposal still waits.") from None
        reply = queue.take_over(self._connection, proposal["pending_id"])
        if not reply["ok"]:
            path.unlink()
        database.require(reply)
        self._say(f"The agent is told that you took it over. The SQL is in {path}")
        self._say(queue.handover_caution(proposal), "yellow")
        if os.environ.get("VISUAL") or os.environ.get("EDITOR"):
            click.edit(filename=str(path))

    def _call(self, function: str, pending_id: str, **arguments: object) -> Record:
        return database.require(queue.call(self._connection, function, pending_id, **arguments))

    def _say(self, message: str, style: str = "") -> None:
        self._console.print(terminal.words(message, style), soft_wrap=True)


def committed(reply: Record) -> str:
    if reply.get("undo_id") and "row_counts" in reply:
        return f"Committed {outline.counted(reply['row_count'])}. Its undo id is {reply['undo_id']}"
    return "Committed."


def _ask(proposal: Record) -> str:
    preview = proposal["preview"]
    offered = {
        "approve": preview,
        "reject": True,
        "dry run": True,
        "more rows": preview and outline.is_cut(preview),
        "take over": proposal["sql"],
        "skip": True,
        "quit": True,
    }
    choices = [choice for choice, is_offered in offered.items() if is_offered]
    if sys.platform != "win32" and sys.stdin.isatty():
        import termios

        # Discard what was typed before this preview was drawn, so that a stray key can't approve it unseen.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        answer = click.prompt(", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)).strip().lower()
        for choice in choices:
            if answer in (choice, choice[0]):
                return choice
