"""Turns failures into refusals that name the cause, and show nothing that the scope withholds."""

import re
from collections.abc import Sequence

import msgspec
import psycopg.errors

from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.db.commands import entry_point
from countersign.db.errors import Overdue, ServerError
from countersign.db.model import Entry

_CONSTRAINTS = {
    "23502": "a NOT NULL constraint",
    "23503": "a foreign key",
    "23001": "a foreign key",
    "23505": "a unique constraint",
    "23514": "a check constraint",
    "23P01": "an exclusion constraint",
}
_BUILT_IN_SQL = {"xpath", "xpath_exists"}  # which show in an error's context as a user's functions do
_CHECK_IT = "Check the values, or ask your person."
_CORRECT_IT = "Correct the statement and send it again."


class Covered(msgspec.Struct):
    columns: list[str]
    hidden: bool  # whether the agent may not read one of them


@entry_point
def constraint_columns(
    agent: int, schema_name: str | None, table_name: str | None, column_name: str | None, constraint_name: str | None
) -> Covered: ...


def unavailable() -> Refusal:
    return Refusal(
        "unavailable",
        "Countersign could not log or complete this call.",
        "Try again shortly. After a confirm, check_proposal says whether it was saved. "
        "The administrator finds the cause in the server's log, or with agentctl doctor.",
    )


def general(error: BaseException) -> Refusal | None:
    """For failures that mean the same whatever was running. None for any other."""
    if isinstance(error, Refusal):
        return error
    state = error.state if isinstance(error, ServerError) else None
    if isinstance(error, Overdue) or state == "57014":
        return Refusal(
            "timeout",
            "The statement ran past its time limit and was stopped.",
            "Narrow it with WHERE or LIMIT; explain_sql shows its plan, and whoami the limits.",
        )
    if state in ("55P03", "40P01", "40001"):
        return Refusal("locked", "Another transaction holds a row or table that this needs.", "Try again in a moment.")
    if isinstance(error, RecursionError) or state == "54001":
        return Refusal("too_large", "The statement or one of its values is nested too deeply.", "Flatten it.")
    if state == "53400":
        return Refusal(
            "too_large",
            "The statement needs more temporary files than temp_file_mb allows.",
            "Sort or join fewer rows.",
        )
    # PostgreSQL's allocator reports a value of more than a gigabyte as an internal error.
    past_a_gigabyte = isinstance(error, ServerError) and (state, error.file) == ("XX000", "mcxt.c")
    if isinstance(error, MemoryError) or state in ("53200", "54000") or past_a_gigabyte:
        return Refusal(
            "too_large",
            "The statement needs more memory, or builds a larger value, than is allowed.",
            "Build smaller values.",
        )
    if state == "CS002":
        return Refusal(
            "not_permitted", "The agent's roles have been altered.", "The administrator must apply the policy again."
        )
    if state == "CS003":
        return Refusal(
            "statement_not_allowed",
            "A trigger defers a write past the end of the change, where no preview could show it.",
            "Ask your person to make this change.",
        )
    return None


def of_check(error: ServerError, sql: str, entries: Sequence[Entry]) -> Refusal:
    """The statement failed before it ran, as the scope role or in analysis."""
    refusal = general(error)
    if refusal:
        return refusal
    if error.state == "42501":
        return Refusal(
            "out_of_scope", "The statement uses a column, or writes one, outside your scope.", _scope_hint(entries)
        )
    return _of_statement(error, sql, entries, wrote=False)


def of_run(
    call: Call, error: ServerError, sql: str, entries: Sequence[Entry], wrote: bool, unscoped: bool = False
) -> Refusal:
    """The statement failed as the person. The worker must be out of the failed transaction.

    An unscoped one writes tables and rows that the agent may not see, and so no value of its message is safe.
    """
    refusal = general(error)
    if refusal:
        return refusal
    if error.state == "CS001":
        return too_many_rows(call)
    if error.state == "44000":
        return Refusal(
            "out_of_scope", "The statement would put a row outside your row filter.", "Keep rows within your scope."
        )
    if error.state == "55000" and error.routine == "ExecWithCheckOptions":
        return Refusal("out_of_scope", "The new row conflicts with one outside your row filter.", "Use another key.")
    if error.state == "42501" and error.routine != "exec_stmt_raise":
        return Refusal(
            "not_permitted",
            f"{call.agent.person} may not do this: {error.message}.",
            "An agent can do no more than its person. Ask the administrator.",
        )
    if error.state in _CONSTRAINTS and error.table and error.routine != "exec_stmt_raise":
        return _of_constraint(call, error)
    if unscoped:
        return _withheld(_user_function(error) or "The statement", error)
    return _of_statement(error, sql, entries, wrote)


def of_action(call: Call, error: ServerError, name: str) -> Refusal:
    """What an action raises is the company's own word to its caller. A trigger's message was written for others."""
    frames = _user_frames(error)
    # A trigger's function takes no arguments.
    if error.routine == "exec_stmt_raise" and frames and not any(rest.startswith("()") for _, rest in frames[:-1]):
        hint = error.hint or "Check the arguments, or tell your person why it was refused."
        return Refusal("database_error", f"{name} refused: {error.message}", hint, sqlstate=error.state)
    if error.state == "2D000":
        return Refusal(
            "statement_not_allowed",
            f"{name} commits or rolls back by itself, and so can't be previewed.",
            "Ask your person to run it.",
        )
    return of_run(call, error, "", [], wrote=True, unscoped=True)


def too_many_rows(call: Call) -> Refusal:
    return Refusal(
        "too_many_rows",
        f"The change would write more than {call.limit('write_rows'):,} rows.",
        "Narrow the WHERE clause, or split the work into several proposals.",
    )


def covered_by(call: Call, error: ServerError) -> Covered:
    """The columns of the constraint that was violated."""
    return call.ask(constraint_columns(call.agent.id, error.schema, error.table, error.column, error.constraint))


def _of_constraint(call: Call, error: ServerError) -> Refusal:
    """Never the DETAIL, which prints the whole row."""
    covered = covered_by(call, error)
    if covered.hidden:
        message = f"The change violates {_CONSTRAINTS[error.state]} of {error.table} on a column outside your scope."
        return Refusal("database_error", message, "Ask your person to make this change.", sqlstate=error.state)
    columns = f" It covers {', '.join(covered.columns)}." if covered.columns else ""
    return Refusal(
        "database_error", f"{error.message}.{columns}", "Change the values and propose again.", sqlstate=error.state
    )


def _of_statement(error: ServerError, sql: str, entries: Sequence[Entry], wrote: bool) -> Refusal:
    hidden = {name for entry in entries for name in entry.hidden} - {name for entry in entries for name in entry.read}
    inside = _user_function(error)
    if inside:
        # The database's own code sees whole rows, and may quote them.
        if error.routine != "exec_stmt_raise" or any(entry.restricted for entry in entries):
            return _withheld(inside, error)
        return Refusal("database_error", f"{inside} refused: {error.message}", _CHECK_IT, sqlstate=error.state)
    if error.state == "42703" and _mentions(error.message, hidden):
        return Refusal("out_of_scope", "The statement uses a column outside your scope.", _scope_hint(entries))
    if error.state.startswith(("42", "0A", "3F")):
        hint = error.hint if error.hint and not _mentions(error.hint, hidden) else _CORRECT_IT
        message = re.sub(r"\b(check|rows)_\d+\b", "(filtered table)", error.message)
        return Refusal("invalid_sql", "The statement is not valid." if _mentions(message, hidden) else message, hint)
    message = error.message
    # A filter, a default, an index or a view computes on what the agent can't see, and its error may quote the value.
    if any(
        entry.kind == "v" or entry.row_security or entry.row_filter or (wrote and entry.hidden) for entry in entries
    ):
        quoted = re.findall(r'"(.*)"|(\d+)|: (.*)', message, re.DOTALL)
        if any(part.strip('"') not in sql for parts in quoted for part in parts):
            message = f"The statement failed with {_condition(error)}."
    return Refusal("database_error", message, _CORRECT_IT, sqlstate=error.state)


def _withheld(what: str, error: ServerError) -> Refusal:
    message = (
        f"{what} failed with {_condition(error)}. Its message is withheld, as it could show data outside your scope."
    )
    return Refusal("database_error", message, _CHECK_IT, sqlstate=error.state)


def _user_frames(error: ServerError) -> list[tuple[str, str]]:
    """The database's own functions that the error came through, innermost first: each name, and what follows it."""
    own = error.context.rpartition("\nPL/pgSQL function countersign_private.run_as_")[0]
    return re.findall(r'^(?:PL/\w+|SQL) function "?([^\s("]+)[^(\n]*(.*)', own, re.MULTILINE)


def _user_function(error: ServerError) -> str | None:
    """The outermost of them."""
    names = [name for name, _ in _user_frames(error) if name not in _BUILT_IN_SQL]
    # The context also quotes statements, whose text could imitate a frame. So a name is shown only if it is a plain
    # identifier.
    return None if not names else names[-1] if re.fullmatch(r"[\w.]{1,127}", names[-1]) else "A function"


def _condition(error: ServerError) -> str:
    try:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", psycopg.errors.lookup(error.state).__name__).lower().rstrip("_")
    except KeyError:
        words = "an error"
    return f"{words} (SQLSTATE {error.state})"


def _mentions(text: str, names: set[str]) -> bool:
    return any(re.search(rf'[".]{re.escape(name)}(?:"|\s|$)', text) for name in names)


def _scope_hint(entries: Sequence[Entry]) -> str:
    parts = []
    for entry in {entry.oid: entry for entry in entries}.values():
        uses = [f"{verb} {', '.join(names)}" for verb in ("read", "insert", "update") if (names := entry.visible(verb))]
        parts.append(f"In {entry.name} you may {'; '.join(uses)}.")
    return " ".join(parts) or "describe_schema shows what you may use."
