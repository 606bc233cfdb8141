"""list_tasks, complete_task, and the kind of proposal "task". The application opens tasks in SQL."""

import msgspec

from countersign.calls.arguments import as_id
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.calls.tools import Reply
from countersign.db.commands import entry_point
from countersign.features.processes import routines
from countersign.features.processes.arguments import Given, read_given
from countersign.features.processes.kind import Process
from countersign.policy import limits
from countersign.policy.limits import Limit
from countersign.proposals.authority import WRITING, Needs
from countersign.proposals.kind import Result
from countersign.proposals.previews import Terms
from countersign.proposals.propose import propose

TASKS = Limit("tasks_per_hour", 100, 0, 10**9, "Completed tasks, for all of a person's agents together.")
_LISTED = 100


class Task(msgspec.Struct):
    task_id: str
    role: str
    title: str
    action: str
    arguments: Given
    opened_at: str


@entry_point
def open_tasks(person: int, wanted: str | None, most: int) -> list[Task]: ...


@entry_point
def hold_task(task: str) -> bool: ...


@entry_point
def close_task(task: str, change: str) -> None: ...


def list_tasks(call: Call) -> Reply:
    found = call.ask(open_tasks(call.agent.person_oid, None, _LISTED + 1))
    actions = {routine.name: routine for routine in routines.listed(call)}
    tasks = []
    for task in found[:_LISTED]:
        inputs = actions[task.action].inputs if task.action in actions else {}
        needs = [parameter.listing() for name, parameter in inputs.items() if name not in task.arguments]
        tasks.append(msgspec.structs.asdict(task) | {"needs": needs, "can_complete": task.action in actions})
    return {"tasks": tasks, "truncated": len(found) > _LISTED}


def complete_task(call: Call, task_id: str, result: str | None) -> Reply:
    task, given = _find_open(call, task_id), read_given(call, "result", result)
    if fixed := sorted(given.keys() & task.arguments.keys()):
        raise Refusal("invalid_argument", f"The task fixes {', '.join(fixed)}.", "Give only what it needs.")
    completion = Completion.of(call, routines.named(call, task.action), given | task.arguments)
    completion.proposal.summary = f"Complete the task: {task.title}"[: limits.SUMMARY_CHARACTERS]
    completion.proposal.payload["task_id"] = task.task_id
    return propose(completion)


class Completion(Process):
    """A process that closes a task."""

    name = "task"
    needs = WRITING | Needs(("processes",), (TASKS,))

    def details(self) -> dict[str, str | None]:
        return {"Task": _find_open(self.call, self.proposal.payload["task_id"]).title}

    def apply(self, terms: Terms) -> Result:
        result, task_id = super().apply(terms), self.proposal.payload["task_id"]
        if not self.call.ask(hold_task(task_id)):
            raise _no_open_task()
        result.records = [*result.records, close_task(task_id, result.reply["undo_id"])]
        return result


def _find_open(call: Call, task_id: str) -> Task:
    if not (as_id(task_id) and (found := call.ask(open_tasks(call.agent.person_oid, as_id(task_id), 1)))):
        raise _no_open_task()
    return found[0]


def _no_open_task() -> Refusal:
    return Refusal(
        "not_found", "Your person has no open task with this id.", "It may be completed. list_tasks shows those open."
    )
