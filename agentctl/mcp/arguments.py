"""Turns a tool's JSON arguments into SQL parameters, for `lines`. It checks their shape, the database their values."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from agentctl.database import exact_dumps
from countersign.calls.refusals import Refusal
from countersign.db.names import did_you_mean

_INTEGER = re.compile(r"-?[0-9]+")
_SHAPES = {
    "string": "a string",
    "integer": "a whole number",
    "boolean": "true or false",
    "object": "an object",
    "array": "an array of strings",
}


def bind(tool: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Null leaves an argument at its default. A required one that is missing is sent as NULL, and refused there."""
    schema = tool["input_schema"]
    properties = schema["properties"]
    values: dict[str, Any] = dict.fromkeys(schema["required"])
    for name, value in given.items():
        if name not in properties:
            hint = did_you_mean(name[:100], properties) + f"It takes {', '.join(properties) or 'none'}."
            raise Refusal("invalid_argument", f"{tool['name']} has no argument {name[:100]}.", hint)
        if value is not None:
            values[name] = _parameter(name, properties[name], value)
    return values


def _parameter(name: str, declared: Mapping[str, Any], value: Any) -> Any:
    match declared["type"], value:
        case ("string", str()) | ("boolean", bool()):
            return value
        case "integer", int() | str() if _INTEGER.fullmatch(str(value)):
            return str(value)
        case "object", dict():
            return exact_dumps(value).decode()
        case "object", msgspec.Raw() if (text := bytes(value).decode()).startswith("{"):
            return text
        case "array", list() if all(isinstance(item, str) for item in value):
            return value
    hint = f"Give it: {declared.get('description', name)}"
    raise Refusal("invalid_argument", f"{name} must be {_SHAPES[declared['type']]}.", hint)
