"""Declares builds to the registry."""

from countersign.calls.tools import Access, Argument, Tool
from countersign.features.builds import kind, ownership, policy
from countersign.features.feature import Feature
from countersign.policy import limits

_TOOLS = [
    Tool(
        kind.propose_build,
        Access("writers", effect="destroys", switch="builds", budget=limits.WRITES, option="build_schema"),
        "Propose CREATE TABLE (also AS SELECT) and CREATE INDEX in your build schema, ADD COLUMN, or the drop of "
        "what you built. Nothing is built until it is confirmed like any proposal, and there is no undo.",
        "`pending_id`, `state`, `expires_at`, `needs_approver`, `next`, `details`; `row_count`: rows lost or filled",
        (
            Argument("summary", "What is built and why, for a person to read.", characters=limits.SUMMARY_CHARACTERS),
            Argument("sql", "The statements, separated by semicolons."),
        ),
        tailor=kind.with_own_tables,
    ),
]

BUILDS = Feature("builds", _TOOLS, kinds=[kind.Build], policy=policy.PART, hooks=ownership.OwnTables())
