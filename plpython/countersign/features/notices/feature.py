"""Declares notices to the registry. They have no tool: sql/features/notices fills the outbox."""

from countersign.calls.jobs import in_sql
from countersign.calls.tools import Reply
from countersign.db.commands import entry_point
from countersign.features.feature import Feature
from countersign.features.notices import policy


@entry_point
def prepare_notices() -> Reply: ...


NOTICES = Feature(
    "notices", [], policy=policy.PART, jobs={"prepare_notices": in_sql(prepare_notices)}, upkeep="maintain_notices"
)
