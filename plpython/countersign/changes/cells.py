"""How a cell is shown: as to_jsonb writes it, or as its text where that would lose some of the value."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from countersign.changes import geometry
from countersign.db.model import Table

_CELLS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_VALUE = msgspec.json.Decoder(float_hook=Decimal)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_ODD_NUMBER = re.compile(
    r"""-0(?:\.0+)?(?![-.\w])                               # jsonb drops the sign of a zero
      | [0-9](?<![0-9.][0-9])[0-9]{308}                    # JSON readers fail past the range of a float
      | [eE](?<=[0-9].)(?:\+?0*[3-9][0-9]{2}|[-+]?[0-9]{4})  # the same, once jsonb has written out the exponent
    """,
    re.VERBOSE,
)
_ARRAY_BOUNDS = re.compile(r"\[-?[0-9]+:-?[0-9]+\]")
_HEXADECIMAL = re.compile(r"[0-9A-F]{18,}")
_SPATIAL = ("geometry", "geography")


def show(table: Table, texts: dict[str, str | None], json: str) -> dict[str, Any]:
    """`texts` and `json` are the two forms of one row."""
    cells: dict[str, Any] = _CELLS.decode(json)
    for column in table.intricate_columns:
        name, base = column.name, column.base
        if (text := texts.get(name)) is None:
            continue
        if base in _SPATIAL:
            cells[name] = geometry.spell(text)
        elif base.removeprefix("_") in _SPATIAL:
            cells[name] = _HEXADECIMAL.sub(lambda found: f'"{geometry.spell(found[0])}"', text)
        elif (text[:1] == "[" and _ARRAY_BOUNDS.match(text)) or _holds_odd_number(cells[name]):
            cells[name] = text
    return cells


def look_alike(one: Any, other: Any) -> bool:
    """Whether a reader could take two shown cells for the same, as with JSON's null and NULL."""
    return bool(_read(one) == _read(other))


def _read(cell: Any) -> Any:
    return _VALUE.decode(cell) if isinstance(cell, msgspec.Raw) else cell


def _holds_odd_number(cell: msgspec.Raw) -> bool:
    json = str(cell, "utf-8")
    return bool(_ODD_NUMBER.search(_STRING.sub("", json) if '"' in json else json))
