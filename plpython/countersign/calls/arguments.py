"""Turns the text that the host received into a handler's arguments, and refuses what is missing or too large."""

import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from countersign.calls.refusals import Refusal
from countersign.calls.tools import Argument, Tool
from countersign.policy import limits

_READERS: dict[str, Callable[[str], Any]] = {"bigint": int, "boolean": "true".__eq__, "text[]": json.loads}


def read(tool: Tool, given: Mapping[str, bytes | None]) -> list[Any]:
    for name in given.keys() - {argument.name for argument in tool.arguments}:
        raise Refusal("invalid_argument", f"{tool.name} has no argument {name}.", "list_tools shows its arguments.")
    return [_read(argument, given.get(argument.name)) for argument in tool.arguments]


def _read(argument: Argument, value: bytes | None) -> Any:
    name = argument.name
    if value is not None and len(value) > limits.ARGUMENT_BYTES:
        raise Refusal("too_large", f"{name} is larger than {limits.ARGUMENT_BYTES:,} bytes.", "Send less at a time.")
    try:
        text = None if value is None else value.decode()
    except UnicodeDecodeError:
        raise Refusal("invalid_argument", f"{name} is not valid UTF-8.", "Send text as UTF-8.") from None
    if argument.default is None and not (text and text.strip()):
        raise Refusal(
            "invalid_argument", f"{name} is required, but is null or empty.", f"Give it: {argument.description}"
        )
    if text is None:
        if argument.default == "NULL":
            return None
        text = str(argument.default)
    if argument.characters and len(text) > argument.characters:
        raise Refusal(
            "invalid_argument",
            f"{name} has {len(text):,} characters, and the limit is {argument.characters:,}.",
            "Shorten it.",
        )
    parsed = _READERS.get(argument.type, str)(text)
    if argument.type == "bigint" and parsed < 0:
        raise Refusal("invalid_argument", f"{name} is negative.", "Give zero or more.")
    return parsed


def as_id(text: str) -> str | None:
    """Ids are opaque to callers, so a malformed one is simply one that is not found."""
    try:
        return str(uuid.UUID(text.strip()))
    except ValueError:
        return None
