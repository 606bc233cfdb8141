"""Locks rows by their keys, as the person, so that the application can't change them until the transaction ends."""

import msgspec

from countersign.changes.rows import Values, read_image
from countersign.changes.run import Run
from countersign.db.model import Table
from countersign.db.quoting import identifier, literal

Key = tuple[str | None, ...]


def key_of(table: Table, values: Values) -> Key:
    return tuple(values[name] for name in table.key)


def lock(run: Run, table: Table, keys: list[Key], columns: list[str]) -> dict[Key, Values]:
    """Gives these columns of each row that is still there."""
    types = [table.by_name[name].type for name in table.key]
    rows = ", ".join(
        f"({place}, {', '.join(f'{literal(value)}::{name}' for value, name in zip(key, types, strict=True))})"
        for place, key in enumerate(keys)
    )
    same = " AND ".join(f"t.{identifier(name)} = v.column{number}" for number, name in enumerate(table.key, 2))
    image = f"countersign_scope.image(ROW({', '.join(f't.{identifier(name)}' for name in columns)}))"
    found = run.ask(
        f"SELECT pg_catalog.json_object_agg(place, image) FROM (SELECT v.column1, {image} FROM {table.own_rows} AS t"
        f" JOIN (VALUES {rows}) AS v ON {same} FOR NO KEY UPDATE OF t) AS locked (place, image)"
    )
    images = msgspec.json.decode(found or b"{}", type=dict[int, str])
    return {keys[place]: dict(zip(columns, read_image(image), strict=False)) for place, image in images.items()}
