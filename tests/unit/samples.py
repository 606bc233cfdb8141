"""A table and its entry in a scope, as the database would describe them."""

from countersign.db.model import Column, Entry, Table

TYPES = {"id": "integer", "name": "text", "pay": "numeric", "seen": "timestamp with time zone"}
COLUMNS = [Column(name, kind, False, True, name == "seen", False, None) for name, kind in TYPES.items()]
STAFF = Table(1, "public.staff", False, 1, [1], ["id"], [], False, False, COLUMNS)


def entry(hidden=(), row_filter=None):
    read = [name for name in TYPES if name not in hidden]
    return Entry(
        id=7, oid=1, name="public.staff", schema="public", kind="r", has_children=False, row_security=False,
        read=read, hidden=list(hidden), insert=read, update=read, delete=True, key=["id"], row_filter=row_filter,
        filter_alias="staff", gate=False, hold_dry_run=False, problem=None,
    )  # fmt: skip
