"""row_history: what agents have done to one row, for an approver."""

import msgspec

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.db.commands import entry_point
from countersign.db.names import split_names


class _History(msgspec.Struct):
    table: str
    key_columns: list[str]
    key_fits: bool
    history: msgspec.Raw


@entry_point
def changes_to_row(schema_name: str, table_name: str, wanted_key: str, caller: str) -> _History | None: ...


def row_history(call: Call, table_name: str, key: str) -> Reply:
    schema, name = ["public", *(split_names(table_name, ".") or [table_name])][-2:]
    found = call.ask(changes_to_row(schema, name, key, call.caller))
    if found is None:
        raise Refusal(
            "not_found", f"There is no table {table_name}.", "Name it with its schema, as in public.customer."
        )
    if not found.key_fits:
        hint = (
            f"Give an object with {', '.join(found.key_columns)}."
            if found.key_columns
            else "The table has no key, so its rows have no history."
        )
        raise Refusal("invalid_argument", f"That is not a key of {found.table}.", hint)
    return {"table": found.table, "history": found.history}
