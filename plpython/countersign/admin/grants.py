"""What one agent is given on one table. scopes.py works it out from the policy, and roles.py grants it."""

from dataclasses import dataclass, field


@dataclass
class Grant:
    read: list[str]
    insert: list[str]
    update: list[str]
    delete: bool
    row_filter: str | None
    filter_alias: str
    gate: bool
    hold_dry_run: bool
    trusted: bool
    shown: list[str] = field(default_factory=list)  # generated columns that stay, though their source is hidden
    path: str = field(default="", compare=False)  # of its entry in the policy file, for messages
    masks: dict[str, str] = field(default_factory=dict)  # of columns that are not in `read`
    matches: list[str] = field(default_factory=list)  # likewise
