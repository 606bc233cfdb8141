"""Says in words what kind of edit a row gets, so that a million rows come to a few kinds, and odd ones stand out."""

from countersign.changes.rows import Delta

_NUMBERS = {"int2", "int4", "int8", "numeric", "float4", "float8"}
_TEXTS = {"text", "varchar", "bpchar", "citext"}


def describe(delta: Delta, changed: list[str]) -> str:
    """It uses only the cells that the agent may read."""
    before, after = delta.before, delta.after
    readable = delta.entry.read if delta.entry else []
    if before is None or after is None:
        empty = [name for name in readable if after and after[name] is None and not delta.table.by_name[name].virtual]
        return "deleted" if after is None else "inserted" + (f" with no {', '.join(empty)}" if empty else "")
    # The size of an id means nothing.
    linked = {name for key in delta.table.foreign_keys for name in key.columns}
    types = {name: "" if name in linked else delta.table.by_name[name].base for name in changed}
    edits = [
        f"{name} {_edit(types[name], before[name], after[name]) if name in readable else 'changes'}"
        for name in changed
        if name in delta.sight.visible
    ]
    return ", ".join(edits) or ("a hidden column changes" if changed else "left as it is")


def _edit(type_name: str, old: str | None, new: str | None) -> str:
    if not old or not new:
        return "is filled in" if new else "becomes NULL" if new is None else "becomes empty"
    if type_name in _NUMBERS:
        return _of_number(float(old), float(new))
    if type_name not in _TEXTS:
        return "changes"
    if old.casefold().split() == new.casefold().split():
        return "changes only in case or spacing"
    return (
        "loses most of its text"
        if 2 * len(new) < len(old)
        else "more than doubles"
        if len(new) > 2 * len(old)
        else "is edited"
    )


def _of_number(old: float, new: float) -> str:
    if new == 0 or old == 0:
        return "becomes zero" if new == 0 else "was zero"
    if (old < 0) != (new < 0):
        return "changes its sign"
    ratio = new / old
    size = " tenfold or more" if not 0.1 < ratio < 10 else " twofold or more" if not 0.5 < ratio < 2 else ""
    return ("rises" if new > old else "falls" if new < old else "changes") + size
