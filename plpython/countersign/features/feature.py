"""What a feature declares of itself. registry.py lists the declarations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from countersign.admin.state import PolicyPart
from countersign.calls.call import Hooks
from countersign.calls.jobs import Job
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
    jobs: Mapping[str, Job] = field(default_factory=dict)
    hooks: Hooks | None = None
    upkeep: str | None = None  # the name of its SQL function that maintain() runs
    # The name of the one that forget() calls with an id, as text: a change's, or one that is not the core's. It erases
    # what the feature keeps under that id, and gives a noun for it, or NULL if it keeps nothing.
    erasure: str | None = None
