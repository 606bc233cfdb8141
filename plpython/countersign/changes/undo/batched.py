"""What a kind supplies if its changes are too large to be undone in one transaction."""

from abc import ABC, abstractmethod

from countersign.calls.call import Call
from countersign.calls.tools import Reply
from countersign.changes.snapshots import ChangeRecord


class InBatches(ABC):
    @classmethod
    @abstractmethod
    def undo_in_batches(cls, call: Call, record: ChangeRecord, skip_conflicts: bool) -> Reply:
        """Answers undo_write. The undo goes on in the background, and an agent's always waits for an approver."""


def kind_of(call: Call, record: ChangeRecord) -> type[InBatches] | None:
    kind = call.registry.kinds[record.kind]
    return kind if issubclass(kind, InBatches) else None
