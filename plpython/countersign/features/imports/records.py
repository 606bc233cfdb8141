"""import_records: takes text through layout.py, cells.py, matching.py and writing.py to a proposal."""

from typing import Any

import msgspec

from countersign.calls import memory
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.features.imports import (
    cells,
    dates,
    destination,
    kind,
    layout,
    matching,
    near_misses,
    numbers,
    trial,
    writing,
)
from countersign.features.imports.destination import Destination
from countersign.features.imports.matching import Batch, Matched
from countersign.features.imports.problems import Problems, counted, shorten
from countersign.proposals import previews
from countersign.proposals.authority import Needs
from countersign.proposals.propose import propose
from countersign.proposals.queue import Proposal
from countersign.reads.describe import writes_any_table


def import_records(
    call: Call,
    table_name: str,
    data: str,
    key_columns: list[Any] | None,
    date_order: str | None,
    decimal_mark: str | None,
    column_map: str | None,
    summary: str | None,
    update_only: bool | None,
    source: str | None = None,
) -> Reply:
    spelling, into = spelling_of(date_order, decimal_mark), destination.find(call, table_name)
    names, problems = layout.Names(into, _chosen_columns(column_map)), Problems()
    notes = [source] if source else []
    found = layout.read(data, names, call.limit("import_rows"), problems, notes, call.worker.host.notice_interrupts)
    memory.require_room_to_import(call, len(found.rows) * len(found.columns))
    key = _key(into, found.columns, names, key_columns, notes)
    if update_only and not key:
        raise Refusal(
            "invalid_argument",
            "With update_only, lines must be matched with rows, and there is no key to match them on.",
            f"Name some of {', '.join(found.columns)} in key_columns.",
        )
    _leave_out_generated(into, found, key, notes)
    cells.normalise(call, into, found, spelling, problems, notes)
    batch = Batch(into.entry.name, found.columns, key, found.rows, bool(update_only))
    matched = matching.match(call, into, batch, problems)
    if update_only and matched.unmatched:
        lines = shorten(", ".join(str(row.line) for row in matched.unmatched))
        notes.append(f"No row in the scope matches line {lines}, so nothing is saved from there.")
    problems.advice = near_misses.describe(call, into, batch, matched.unmatched)
    notes += [problems.advice] if problems.advice else []
    writes = writing.writes(into, batch, matched)
    refusal = None
    if not problems.found:
        try:
            return _propose(call, batch, matched, writes, summary, notes)
        except Refusal as error:
            if error.code not in trial.ABOUT_A_ROW:
                raise
            refusal = error
    if not Needs.of([into.entry]).held:
        trial.find_refused(call, batch, writes, problems)
    problems.raise_any()
    assert refusal is not None
    raise refusal


def if_may_import(call: Call, listing: Reply) -> list[Reply]:
    return [listing] if call.ask(writes_any_table(call.agent.id, ["insert", "update"])) else []


def spelling_of(date_order: str | None, decimal_mark: str | None) -> cells.Spelling:
    order = date_order.strip().upper() if date_order else None
    if order not in (None, *dates.ORDERS):
        raise Refusal("invalid_argument", "date_order is not an order.", f"Give {' or '.join(dates.ORDERS)}.")
    if decimal_mark and decimal_mark not in numbers.OTHER_MARK:
        raise Refusal("invalid_argument", "decimal_mark is neither a point nor a comma.", "Give '.' or ','.")
    return cells.Spelling(order, decimal_mark or None)


def _chosen_columns(column_map: str | None) -> dict[str, str | None]:
    try:
        return msgspec.json.decode(column_map or "null", type=dict[str, str | None] | None) or {}
    except msgspec.DecodeError:
        raise Refusal(
            "invalid_argument",
            "column_map is not an object of headings and column names.",
            'Write it as {"Heading": "column", "Heading to leave out": null}.',
        ) from None


def _key(
    into: Destination, columns: list[str], names: layout.Names, asked: list[Any] | None, notes: list[str]
) -> list[str]:
    if asked is None:
        missing = [name for name in into.key if name not in columns]
        if all(into.fields[name].has_default for name in missing) and (missing or not into.key):
            why = f"The data has no {', '.join(missing)}" if missing else "The table has no key in your scope"
            notes.append(f"{why}, so every row is added. To match existing rows, give key_columns.")
            return []
        key = into.key
    elif all(isinstance(name, str) for name in asked):
        key = list(dict.fromkeys(names.require(name, "key_columns") for name in asked))
    else:
        raise Refusal("invalid_argument", "key_columns is not a list of names.", "Write it as ARRAY['sku'].")
    if missing := [name for name in key if name not in columns]:
        raise Refusal(
            "invalid_argument",
            f"Rows are matched on {', '.join(key)}, and the data has no {', '.join(missing)}.",
            "Add the column, or give other key_columns. An empty list adds every row.",
        )
    return key


def _leave_out_generated(into: Destination, found: layout.Layout, key: list[str], notes: list[str]) -> None:
    for name in [name for name in found.columns if into.fields[name].generated and name not in key]:
        notes.append(f"The database computes {name}, so that column was left out.")
        place = found.columns.index(name)
        del found.columns[place]
        for row in found.rows:
            del row.cells[place]


def _propose(
    call: Call, batch: Batch, matched: Matched, writes: list[writing.Write], why: str | None, notes: list[str]
) -> Reply:
    counts = {"added": len(matched.added), "updated": len(matched.updated), "unchanged": matched.unchanged}
    counts |= {"skipped": len(matched.unmatched)} if batch.update_only else {}
    matched_on = f", matched on {', '.join(batch.key)}" if batch.key else ""
    what = f"Import {counted(len(batch.rows), 'row')} into {batch.table}{matched_on}: "
    what += ", ".join(f"{count:,} {verb}" for verb, count in counts.items()) + "."
    # What the toolkit says comes first, so that the agent's words can't pass for it.
    summary = " ".join([what, *notes, *([f"The agent says: {why}"] if why else [])])
    heading = "-- As matched when proposed. Each preview matches the rows again, and shows what would be saved."
    sql = "\n".join([heading, *(write.abridged for write in writes)])
    importing = kind.Import(call, Proposal(kind.Import.name, summary, sql, batch))
    importing.sql = "\n".join(write.sql for write in writes)
    reply = propose(importing)
    warnings = [*reply["warnings"], *(previews.warning("import_note", note) for note in notes)]
    return reply | counts | {"summary": summary, "key_columns": batch.key, "warnings": warnings}
