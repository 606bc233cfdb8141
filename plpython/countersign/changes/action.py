"""A call of one of the database's own routines, as the one statement of a proposal."""

from dataclasses import dataclass

from countersign.statements.prepare import Statement


@dataclass(kw_only=True)
class Action(Statement):
    """It has no targets: it may write any table. Of rows outside the scope, only counts are shown."""

    name: str
    details: dict[str, str | None]
    given: list[str | None]  # the text of each argument
    words: set[str]  # of its source; a column that is not among them is taken to have been set by a trigger


def action_of(statements: list[Statement]) -> Action | None:
    return statements[0] if statements and isinstance(statements[0], Action) else None
