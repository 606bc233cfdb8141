"""What a feature declares of itself. registry.py lists the declarations."""

from collections.abc import Sequence
from dataclasses import dataclass

from countersign.admin.state import PolicyPart
from countersign.calls.call import Hooks
from countersign.calls.tools import Tool
from countersign.policy.limits import Limit
from countersign.proposals.kind import Kind


@dataclass(frozen=True)
class Feature:
    name: str  # of its package, and of its folder under sql/features
    tools: Sequence[Tool]
    kinds: Sequence[type[Kind]] = ()
    limits: Sequence[Limit] = ()
    policy: PolicyPart | None = None
    hooks: Hooks | None = None
    # Names of its SQL functions: the job that maintain() runs, and what forget() calls with a change's id.
    upkeep: str | None = None
    erasure: str | None = None
