"""The policy's alert rules, and the form in which sql/calls/alerts.sql tries them on each call."""

import re
from typing import Annotated, Any, Literal

import msgspec

from countersign.policy.problems import AdminError, where

_Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
_Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_CLOCK = r"((?:[01]?\d|2[0-3]):[0-5]\d)"


class BulkDelete(msgspec.Struct, tag_field="kind", tag="bulk_delete"):
    rows: _Count = 100


class OutsideHours(msgspec.Struct, tag_field="kind", tag="outside_hours"):
    hours: str | None = None
    days: list[_Day] = msgspec.field(default_factory=lambda: ["mon", "tue", "wed", "thu", "fri"])
    time_zone: str = "UTC"


class SensitiveChange(msgspec.Struct, tag_field="kind", tag="sensitive_change"):
    columns: list[str] = []


class Refusals(msgspec.Struct, tag_field="kind", tag="refusals"):
    count: _Count = 10
    minutes: _Count = 5


Rule = BulkDelete | OutsideHours | SensitiveChange | Refusals


def as_stored(name: str, rule: Rule) -> dict[str, Any]:
    stored = {key: value for key, value in msgspec.to_builtins(rule).items() if value is not None} | {"name": name}
    if isinstance(rule, SensitiveChange):
        if not rule.columns:
            example = 'For example columns = ["customer.email", "*.salary"].'
            raise AdminError(f"{where('alerts', name)} needs columns.", example)
        stored["expressions"] = [column_expression(pattern) for pattern in rule.columns]
    if isinstance(rule, OutsideHours):
        hours = re.fullmatch(rf"\s*{_CLOCK}\s*[-\u2013]\s*{_CLOCK}\s*", stored.get("hours", "09:00-17:00"))
        if not hours:
            raise AdminError(f'{where("alerts", name, "hours")} must look like "09:00-17:30".')
        stored["opens"], stored["closes"] = hours.groups()
    return stored


def column_expression(pattern: str) -> str:
    """A regular expression, for Python and PostgreSQL alike, on schema.table.column. Leading parts may be left out."""
    return r"(^|\.)" + ".*".join(map(re.escape, pattern.replace('"', "").split("*"))) + "$"
