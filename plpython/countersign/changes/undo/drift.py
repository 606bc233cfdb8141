"""Before an undo: brings the snapshots up to date with counters and clock cells that the application has moved on.

Each such row is locked and read. Its snapshots are then shifted, as if the change had been made to the row as it is
now, so that reversal.py can restore and check them like any others.
"""

from collections import defaultdict
from datetime import datetime

from countersign.changes import by_key, counters
from countersign.changes.by_key import Key
from countersign.changes.run import Run
from countersign.changes.snapshots import Change, Snapshot
from countersign.db.model import Table


def catch_up(run: Run, change: Change) -> set[tuple[int, str]]:
    """Gives the clock cells that will keep their newer value, each as the table that it was reached by and a column."""
    kept = set()
    for oid, subject in {snapshot.relation: snapshot.subject for snapshot in change.snapshots}.items():
        table = run.table(oid)
        assert table is not None
        counted = change.counters[oid] | counters.listed(run.call, table, run.table(subject) or table)
        counted, clocks = counted - change.stamps[oid], change.clocks[oid] - change.stamps[oid]
        histories = _only_updated(run, table, change) if table.key and counted | clocks else {}
        columns = sorted(name for name in counted | clocks if any(_alters(each, name) for each in histories.values()))
        for now in by_key.lock(run, table, list(histories), columns) if columns else ():
            history = histories.get(by_key.key_of(table, now), [])
            for name in (name for name in columns if _alters(history, name)):
                if name in counted:
                    _shift_counter(history, name, now[name])
                elif _clock_has_run_on(history, name, now[name], clocks):
                    _rewrite(history, name, [(now[name], now[name])] * len(history))
                    kept.add((subject, name))
    return kept


def _only_updated(run: Run, table: Table, change: Change) -> dict[Key, list[Snapshot]]:
    """Each row's snapshots, in order. An undo that would delete a row or alter its key allows for no drift."""
    histories, others = defaultdict(list), set()
    relatives = (run.table(oid) for oid in {snapshot.relation for snapshot in change.snapshots})
    family = {other.oid for other in relatives if other and run.family(other).oid == run.family(table).oid}
    for snapshot in (snapshot for snapshot in change.snapshots if snapshot.relation in family):
        keys = [by_key.key_of(table, values) for values in (snapshot.old_values, snapshot.new_values) if values]
        if len(keys) == 2 and keys[0] == keys[1]:
            histories[keys[0]].append(snapshot)
        else:
            others.update(keys)
    return {key: history for key, history in histories.items() if key not in others}


def _cells(history: list[Snapshot], name: str) -> list[tuple[str | None, str | None]]:
    return [((snapshot.old_values or {}).get(name), (snapshot.new_values or {}).get(name)) for snapshot in history]


def _alters(history: list[Snapshot], name: str) -> bool:
    return any(old != new for old, new in _cells(history, name))


def _shift_counter(history: list[Snapshot], name: str, now: str | None) -> None:
    cells = _cells(history, name)
    drift = counters.difference(cells[-1][1], now)
    if drift is not None and now != cells[-1][1] and all(counters.difference(*pair) is not None for pair in cells):
        shifted = {value: counters.moved(value, drift) for pair in cells for value in pair} | {cells[-1][1]: now}
        _rewrite(history, name, [(shifted[old], shifted[new]) for old, new in cells])


def _clock_has_run_on(history: list[Snapshot], name: str, now: str | None, clocks: set[str]) -> bool:
    """As updated_at does. Not a cell that was empty, such as cancelled_at, nor one that was all of the change."""
    cells, columns = _cells(history, name), history[0].old_values or {}
    if not any(_alters(history, other) for other in columns.keys() - clocks):
        return False
    try:
        _, written, current = (datetime.fromisoformat(text or "") for text in (cells[0][0], cells[-1][1], now))
    except ValueError:
        return False
    return current > written


def _rewrite(history: list[Snapshot], name: str, cells: list[tuple[str | None, str | None]]) -> None:
    for snapshot, (old, new) in zip(history, cells, strict=True):
        snapshot.old_values = (snapshot.old_values or {}) | {name: old}
        snapshot.new_values = (snapshot.new_values or {}) | {name: new}
