"""Gathers what is wrong with an import, so that it can all be put right at once."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from countersign.calls.refusals import Refusal

MOST = 100
CORRECT_THEM = "Correct what is listed under problems, and import all the rows again."
_IN_MESSAGE = 10
_VALUE_CHARACTERS = 100


class Row(msgspec.Struct, array_like=True):
    line: int
    number: int
    cells: list[str | None]


class Problem(NamedTuple):
    line: int
    row: int
    column: str | None
    value: str | None
    message: str

    def describe(self, place: str) -> str:
        column = f", column {self.column}" if self.column else ""
        value = "" if self.value is None else f', value "{self.value}"'
        return f"{place}{column}{value}: {self.message}"


class BadValue(Exception):
    """Its text says why a cell can't be read."""


@dataclass
class Problems:
    found: list[Problem] = field(default_factory=list)
    lines: set[int] = field(default_factory=set)
    codes: set[str] = field(default_factory=set)
    cut_short: bool = False
    advice: str | None = None  # comes first in the hint

    def add(
        self, row: Row, column: str | None, value: str | None, message: str, code: str = "invalid_argument"
    ) -> None:
        self.found.append(Problem(row.line, row.number, column, value and shorten(value), message))
        self.lines.add(row.line)
        self.codes.add(code)

    def raise_any(self) -> None:
        if not self.found:
            return
        count, listed = len(self.found), sorted(self.found, key=lambda problem: problem.line)[:MOST]
        lines = [problem.describe(f"Line {problem.line}") for problem in listed[:_IN_MESSAGE]]
        how_many = "at least " * self.cut_short + counted(count, "problem")
        raise Refusal(
            next(iter(self.codes)) if len(self.codes) == 1 else "invalid_argument",
            "\n".join([f"Nothing was saved: the data has {how_many}.", *lines]),
            f"{self.advice or ''} {CORRECT_THEM}".lstrip(),
            problems=[problem._asdict() for problem in listed],
            problem_count=count,
        )


def shorten(text: str) -> str:
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
