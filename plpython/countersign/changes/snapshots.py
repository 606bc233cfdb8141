"""What is stored of a committed change so that it can be undone, and whether that still fits its tables.

No oid is kept in JSON, where a dump and restore would leave it stale.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.changes import compare, showing
from countersign.changes.ledger import uncaptured
from countersign.changes.perform import Outcome
from countersign.changes.rows import Values
from countersign.changes.run import Run
from countersign.db.commands import BEGIN, Command, entry_point
from countersign.db.model import Table
from countersign.proposals.previews import Terms


class Snapshot(msgspec.Struct, gc=False, omit_defaults=True):
    position: int
    statement: int
    relation: int
    subject: int
    origin: str
    old_values: Values | None
    new_values: Values | None
    old_key: dict[str, msgspec.Raw] | None = None  # never parsed, so every digit survives
    new_key: dict[str, msgspec.Raw] | None = None  # only if it is another
    shown: Any = None


class _TableLayout(msgspec.Struct):
    position: int  # of a snapshot in this table
    name: str
    columns: dict[str, str]
    key: list[str]
    stamps: list[str]
    assigned: list[str]
    counters: list[str] = []
    clocks: list[str] = []


class _Layout(msgspec.Struct):
    """The tables as they were at the commit, and what the rehearsal found. It is stored in the column undo_plan."""

    verdict: dict[str, Any]
    tables: list[_TableLayout]
    uncaptured: dict[str, dict[str, int]]


class ChangeRecord(msgspec.Struct):
    undo_id: str
    agent_id: int
    kind: str
    payload: Any
    summary: str
    needed_approver: bool
    committed_at: str
    row_count: int
    expired: bool
    undo_reply: Reply | None
    layout: _Layout | None = msgspec.field(name="undo_plan")  # none once it has been erased


@entry_point
def save_change(
    change: str, proposal: str, approver: str | None, rows_changed: int, layout: _Layout, undo_days: int,
    snapshots: list[Snapshot],
) -> None: ...  # fmt: skip


@entry_point
def try_saving(agent: int, snapshots: list[Snapshot]) -> None: ...


@entry_point
def find_change(change: str | None, locked: bool) -> ChangeRecord | None: ...


@entry_point
def change_snapshots(change: str) -> list[Snapshot]: ...


@dataclass
class Change:
    """A change's rows, with what is known of each table."""

    snapshots: list[Snapshot]
    stamps: dict[int, set[str]]
    assigned: dict[int, set[str]]  # the columns that the statements set
    uncaptured: Mapping[str, Mapping[str, int]]
    # The columns that may have moved on by the time of an undo. undo/drift.py allows for that.
    counters: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    clocks: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))


def take(outcome: Outcome, to_store: bool) -> Change:
    change = Change([], defaultdict(set), defaultdict(set), uncaptured(outcome.effects))
    for index, (statement, effect) in enumerate(zip(outcome.statements, outcome.effects, strict=True)):
        for delta in effect.deltas:
            old, new = delta.before, delta.after
            snapshot = Snapshot(
                len(change.snapshots), index, delta.table.oid, delta.subject.oid, delta.origin, old, new
            )
            if to_store and delta.origin != "trigger" and delta.key_is_visible:
                old_key, new_key = delta.key(delta.old), delta.key(delta.new)
                snapshot.old_key, snapshot.new_key = old_key, new_key if new_key != old_key else None
                snapshot.shown = showing.as_committed(delta)
            if to_store and old and new:
                snapshot.new_values = {name: new[name] for name in delta.written}
            names = change.assigned[delta.table.oid]
            if old and new and delta.origin != "trigger" and not names.issuperset(delta.written):
                linked = {name for key in delta.table.foreign_keys for name in key.columns} if delta.cascaded else set()
                own = (compare.assigned(statement, delta) | linked).intersection(delta.written)
                # An action's source also mentions the columns that it only stamps, and those don't count as set.
                names |= own if statement.targets else own - delta.new_masks.keys()
            if to_store and old and new:
                change.counters[delta.table.oid].update(delta.differences)
                change.clocks[delta.table.oid] |= compare.clock_cells(statement, delta)
            change.snapshots.append(snapshot)
    return change


def save(run: Run, outcome: Outcome, terms: Terms, undo_id: str, proposal_id: str) -> Command[None]:
    call, change, tables = run.call, take(outcome, to_store=True), []
    for oid, position in {snapshot.relation: snapshot.position for snapshot in change.snapshots}.items():
        table = run.table(oid)
        assert table is not None
        roles = (sorted(columns[oid]) for columns in (change.assigned, change.counters, change.clocks))
        tables.append(
            _TableLayout(position, table.name, _types(table), table.key, terms.stamps.get(table.name, []), *roles)
        )
    layout = _Layout(terms.undo, tables, {name: dict(counts) for name, counts in change.uncaptured.items()})
    approver = None if call.by_agent else call.caller
    return save_change(
        undo_id, proposal_id, approver, outcome.row_count, layout, call.limit("undo_days"), change.snapshots
    )


def try_to_save(call: Call, outcome: Outcome) -> None:
    """Finds out at the preview whether the commit would be too large. The commit has its rows in memory as well."""
    call.worker.limit_memory(call.limit("memory_mb") * 3 // 4)
    with call.worker.transaction(BEGIN):
        call.ask(try_saving(call.agent.id, take(outcome, to_store=True).snapshots))


def fetch(call: Call, record: ChangeRecord) -> list[Snapshot]:
    snapshots = call.ask(change_snapshots(record.undo_id))
    if record.layout and record.layout.tables and not snapshots:
        raise not_undoable("The snapshots of this change have been erased.")
    for snapshot in snapshots:
        if snapshot.old_values and snapshot.new_values is not None:
            snapshot.new_values = snapshot.old_values | snapshot.new_values
    return snapshots


def fit(run: Run, record: ChangeRecord, snapshots: list[Snapshot]) -> Change:
    """Refuses if a table has been altered so that its snapshots no longer fit."""
    assert record.layout is not None
    run.load({oid for snapshot in snapshots for oid in (snapshot.relation, snapshot.subject)})
    change = Change(snapshots, defaultdict(set), defaultdict(set), record.layout.uncaptured)
    for then in record.layout.tables:
        oid = snapshots[then.position].relation
        if trouble := _misfit(then, run.table(oid), [snapshot for snapshot in snapshots if snapshot.relation == oid]):
            raise not_undoable(f"{then.name} {trouble} since the change.")
        change.stamps[oid], change.assigned[oid] = set(then.stamps), set(then.assigned)
        change.counters[oid], change.clocks[oid] = set(then.counters), set(then.clocks)
    return change


def not_undoable(message: str) -> Refusal:
    return Refusal("not_undoable", message, "Nothing was changed. Propose a new change instead.")


def _misfit(then: _TableLayout, table: Table | None, snapshots: list[Snapshot]) -> str | None:
    if table is None:
        return "has been dropped"
    if table.obstacle:
        return "has been given a rule or a foreign partition"
    if table.key != then.key:
        return "has been given another key"
    now, needed = _types(table), set(then.key)
    for snapshot in snapshots:
        old, new = snapshot.old_values, snapshot.new_values
        if old and new and then.key:
            needed |= {name for name in old if old[name] != new[name]}
        elif old or snapshot.origin != "trigger":
            needed |= now.keys() | then.columns.keys()
            break
    return "has had its columns altered" if any(now.get(name) != then.columns.get(name) for name in needed) else None


def _types(table: Table) -> dict[str, str]:
    return {column.name: column.type for column in table.columns}
