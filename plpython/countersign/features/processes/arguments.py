"""Reads the JSON arguments of an action into the text that its proposal stores."""

import msgspec

from countersign.calls import failures, frames
from countersign.calls.call import Call
from countersign.calls.refusals import Refusal
from countersign.changes.rows import read_image
from countersign.db.errors import ServerError
from countersign.db.quoting import literal
from countersign.features.processes.routines import Parameter, Routine, Texts

Given = dict[str, msgspec.Raw]  # raw, so that no digit is lost


def read_given(call: Call, name: str, text: str | None) -> Given:
    if text and len(text.encode()) > call.limit("sql_bytes"):
        raise Refusal("too_large", f"{name} is larger than {call.limit('sql_bytes'):,} bytes.", "Send less.")
    try:
        return msgspec.json.decode(text or "null", type=Given | None) or {}
    except msgspec.ValidationError:
        raise Refusal("invalid_argument", f"{name} is not a JSON object.", 'Give it as {"name": value}.') from None


def as_texts(call: Call, routine: Routine, given: Given) -> Texts:
    """Each value is read once and kept as text, so that 'today' means the same at the commit."""
    routine.require_fit(list(given))
    with call.worker.transaction(*call.begin(read_only=True)):
        return {name: _as_text(call, p, given[name]) for name, p in routine.inputs.items() if name in given}


def _as_text(call: Call, parameter: Parameter, value: msgspec.Raw) -> str | None:
    record = literal(msgspec.json.encode({"v": value}).decode())
    sql = f"SELECT countersign_scope.image(r) FROM pg_catalog.jsonb_to_record({record}) AS r (v {parameter.type})"
    try:
        image = call.worker.ask(call.as_person("value", sql), seconds=call.seconds("read_seconds"))
    except ServerError as error:
        cause = f"{error.message}."
        if frames.of(error):  # a domain's check has called a function, which may have read more than the argument
            call.worker.rollback()
            cause = failures.of_run(call, error, sql, [], wrote=False).message
        raise failures.general(error) or Refusal(
            "invalid_argument",
            f"The argument {parameter.name} is not a valid {parameter.type}: {cause}",
            f"Use one of {', '.join(parameter.values)}." if parameter.values else "Correct it and call again.",
        ) from None
    return read_image(image.decode())[0]
