"""Reads times of day and intervals, and checks the dates inside arrays and ranges.

PostgreSQL drops whatever part of them a type can't hold, and reads 1,5 hours as a day and five hours.
"""

import re

from countersign.features.imports import dates, numbers
from countersign.features.imports.problems import BadValue

_TIMES = ("time without time zone", "time with time zone")
_RANGES = {"date": "date", "ts": "timestamp without time zone", "tstz": "timestamp with time zone"}
_RANGE = re.compile(r"(date|ts|tstz)(?:multi)?range")
_CLOCK = r"[0-9]+:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_TIME = re.compile(
    rf"t?(?P<time>(?:{_CLOCK}|[0-9]{{1,2}}(?= ?[ap]m))(?: ?[ap]m)?|[0-9]{{4}}|[0-9]{{6}})"
    r" ?(?P<zone>[-+][0-9:]{1,8}|[a-z][a-z_/]*)?"
)
_TERM = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<clock>{_CLOCK})|(?P<number>[0-9.,]*[0-9]) ?(?P<unit>[a-z]+)\.?)(?:,? (?:and )?|)"
)
_PLAIN_INTERVAL = re.compile(rf"p[-0-9.:ymwdths]+|[-+]?infinity|0|[-+]?[0-9]+ {_CLOCK}(?<=[0-9])")
_NOT_ISO = re.compile(r"(?<![0-9])[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]|now|today|tomorrow|yesterday", re.IGNORECASE)
_LONGEST = 200


def handles(type_name: str) -> bool:
    element = type_name.removesuffix("[]")
    return (
        element in (*_TIMES, "interval")
        or bool(_RANGE.fullmatch(element))
        or (element in dates.TYPES and element != type_name)
    )


def read(text: str, type_name: str, decimal_mark: str | None) -> str:
    if type_name in _TIMES:
        return _time(text, type_name)
    if type_name == "interval":
        return _interval(text, decimal_mark)
    element = type_name.removesuffix("[]")
    if found := _RANGE.fullmatch(element):
        element = _RANGES[found[1]]
    if _NOT_ISO.search(text):
        raise BadValue("In this column, write a day as 2027-03-25 and a time as 14:30.")
    # The text goes on as it is, so each value in it must be one that PostgreSQL reads rightly by itself.
    for part in re.split(r'[{}()\[\],"\\]', text.rpartition("=")[2]):
        if (part := part.strip()) and part.lower() not in ("null", "empty"):
            dates.read(part, element) if element in dates.TYPES else read(part, element, ".")
    if element not in dates.TYPES and re.search(r'"[^",]*[0-9],[0-9][^"]*"', text):
        raise BadValue("In this column, write decimals with a point.")
    return text


def _time(text: str, type_name: str) -> str:
    found = _TIME.fullmatch(" ".join(text[:_LONGEST].lower().split()))
    if not found:
        raise BadValue("The column holds a time of day and no date. Write it as 14:30.")
    if found["zone"] and "without" in type_name:
        raise BadValue("The column holds no time zone, and this has one. Write the local time alone.")
    time = re.sub(r"^([0-9]{1,2}) ?(?=[ap]m)", r"\1:00 ", found["time"].replace(",", "."))
    return f"{time} {found['zone'] or ''}".rstrip()


def _interval(text: str, decimal_mark: str | None) -> str:
    words = " ".join(text.lower().split())
    if _PLAIN_INTERVAL.fullmatch(words) and "," not in words:
        return text
    rest = words.removeprefix("@").removesuffix(" ago").strip()
    terms: list[str] = []
    while rest or not terms:
        if len(rest) > _LONGEST or not (term := _TERM.match(rest)):
            raise BadValue("Give each number its unit, as in 1 day 90 minutes, or write 01:30:00.")
        amount = term["clock"] or f"{_amount(term['number'], decimal_mark)} {term['unit']}"
        terms.append(term["sign"] + amount.replace(",", "."))
        rest = rest[term.end() :]
    return " ".join(terms) + " ago" * words.endswith(" ago")


def _amount(text: str, decimal_mark: str | None) -> str:
    found = numbers.readings(text)
    readings = {number for mark, number in found.items() if decimal_mark in (None, mark)}
    if len(readings) > 1:
        raise BadValue(f"{text} could be {' or '.join(found.values())}. Set decimal_mark to '.' or ','.")
    if not readings:
        raise BadValue(f"{text} is not a number" + f" with '{decimal_mark}' as decimal_mark" * bool(found) + ".")
    return readings.pop()
