"""Declares processes and tasks to the registry."""

from countersign.calls.tools import Access, Argument, Tool
from countersign.features.feature import Feature
from countersign.features.processes import hooks, kind, policy, tasks

_TOOLS = [
    Tool(
        kind.start_process,
        Access("writers", effect="destroys", switch="processes", budget=kind.PROCESSES, option="actions"),
        "Propose a run of one of the company's own actions, and get a preview of its rows. An action carries the "
        "company's checks, so use one wherever it fits. Nothing is saved unless the reply's state is committed; "
        "its `next` says what to do.",
        "as `propose_write`",
        (
            Argument("name", "The action.", characters=300),
            Argument("arguments", "Its arguments, by name.", "jsonb", "NULL"),
        ),
        tailor=kind.with_actions,
    ),
    Tool(
        tasks.list_tasks,
        Access(option="actions"),
        "List the open tasks of your person and of their roles, oldest first.",
        "`tasks`, each with `task_id`, `title`, `role`, `action`, its fixed `arguments` and those that it `needs`",
    ),
    Tool(
        tasks.complete_task,
        Access("writers", effect="destroys", switch="processes", budget=tasks.TASKS, option="actions"),
        "Propose to complete a task by running its action, and get a preview of its rows. "
        "Nothing is saved unless the reply's state is committed; its `next` says what to do.",
        "as `propose_write`",
        (
            Argument("task_id", "The task's id."),
            Argument("result", "The arguments that the task needs, by name.", "jsonb", "NULL"),
        ),
    ),
]

PROCESSES = Feature(
    "processes",
    _TOOLS,
    kinds=[kind.Process, tasks.Completion],
    limits=[kind.PROCESSES, tasks.TASKS],
    policy=policy.PART,
    hooks=hooks.ProcessHooks(),
    upkeep="maintain_tasks",
    erasure="forget_tasks",
)
