"""One line of the check's report."""

from typing import NamedTuple


class Finding(NamedTuple):
    kind: str  # policy, new_column, closed_table, waiting_proposal, change or event_trigger
    is_drift: bool  # drift makes the check fail, and a note does not
    message: str
