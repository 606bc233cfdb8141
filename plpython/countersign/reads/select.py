"""run_sql, and the way of every read: check it as the scope role, then run it as the person."""

import msgspec

from countersign.calls import failures, memory
from countersign.calls.call import Call
from countersign.calls.tools import Reply
from countersign.calls.usage import Impact
from countersign.db.commands import ROLLBACK, Command, entry_point
from countersign.db.errors import LockConflict, ServerError, Unavailable
from countersign.db.worker import DESCRIBE_COLUMNS
from countersign.policy import limits
from countersign.reads import evidence, standby
from countersign.statements.prepare import Statement, prepare_read

Columns = list[tuple[str, int]]  # each one's name, and the oid of its type

_FIRST_USER_OID = 16384
_MOST_ARGUMENTS = 100
_builtin_types: dict[int, str] = {}


class _Rows(msgspec.Struct):
    row_count: int
    truncated: bool
    rows: msgspec.Raw  # never parsed here, so every digit survives


@entry_point
def type_names(types: list[int]) -> list[str]: ...


def run_sql(call: Call, sql: str, purpose: str | None) -> Reply:
    statement = prepare_read(call, sql)
    most = call.limit("read_rows")
    query = f"{_as_arrays(statement)} LIMIT {most + 1}"
    room = memory.reply_bytes(call, call.limit("read_bytes"))
    columns, fetched = checked(call, statement, call.as_person("rows", query, most, room))
    result = msgspec.json.decode(fetched, type=_Rows)
    reply = {"columns": _named_types(call, columns)} | msgspec.structs.asdict(result)
    call.usage.impact = Impact(result.row_count)
    call.worker.send(*evidence.keep(call, statement, purpose, reply))
    return reply


def _as_arrays(statement: Statement) -> str:
    """Makes each row a JSON array, so that two columns of one name both survive. The first way is a third faster."""
    if statement.width and statement.width <= _MOST_ARGUMENTS:
        columns = ", ".join(f"c{number}" for number in range(statement.width))
        return f"SELECT pg_catalog.jsonb_build_array({columns}) FROM ({statement.run_sql}\n) AS q ({columns})"
    return (
        "SELECT pg_catalog.jsonb_path_query_array(pg_catalog.to_jsonb(ROW(q.*)), 'strict $.*')"
        f" FROM ({statement.run_sql}\n) AS q"
    )


def checked(call: Call, statement: Statement, run: Command[bytes]) -> tuple[Columns, bytes]:
    """Checks as the scope role and runs as the person, under one deadline. Gives the columns and the run's result."""
    try:
        if call.agent.options.get("standby") and (remote := standby.caught_up(call)):
            try:
                return _check_and_run(remote, statement, run)
            except (Unavailable, LockConflict):
                pass  # the standby is gone, or has cancelled the read in order to go on replaying
            finally:
                standby.release(remote)
        return _check_and_run(call, statement, run)
    except ServerError as error:
        if error.command is not run:
            raise failures.of_check(error, statement.text, statement.entries) from None
        raise failures.of_run(call, error, statement.text, statement.entries, wrote=False) from None


def columns_of(call: Call, statement: Statement) -> Columns:
    """Reads no row."""
    return checked(call, statement, call.as_person("value", f"EXPLAIN {statement.run_sql}"))[0]


def _check_and_run(call: Call, statement: Statement, run: Command[bytes]) -> tuple[Columns, bytes]:
    begin = call.begin(limits.DRY_RUN_LOCK_SECONDS, read_only=True)
    check = call.as_scope("open", statement.check_sql)
    with call.worker.transaction():
        results = call.worker.send(*begin, check, DESCRIBE_COLUMNS, run, ROLLBACK, seconds=call.seconds("read_seconds"))
    described = results[-3]
    columns = [((described.fname(index) or b"").decode(), described.ftype(index)) for index in range(described.nfields)]
    return columns, run.read(results[-2].get_value(0, 0))


def _named_types(call: Call, columns: Columns) -> list[Reply]:
    names = _builtin_types
    if unknown := list({oid for _, oid in columns} - names.keys()):
        names = names | dict(zip(unknown, call.ask(type_names(unknown)), strict=True))
        _builtin_types.update({oid: name for oid, name in names.items() if oid < _FIRST_USER_OID})
    return [{"name": name, "type": names[oid]} for name, oid in columns]
