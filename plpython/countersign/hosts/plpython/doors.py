"""Where a call enters Python: the functions that sql/hosts/plpython.sql calls, each with text in and JSON out."""

import json

import msgspec

from countersign import engine
from countersign.db.errors import Interrupted
from countersign.db.session import SessionError
from countersign.hosts.plpython.host import Backend
from countersign.registry import REGISTRY

_backend = Backend()
_engine = engine.Engine(_backend)


def answer(tool: str, caller: bytes, values: list[bytes | None] | None) -> str:
    """Without values it is log_bad_call. No tool has an argument without a name, so the engine refuses that."""
    arguments: dict[str, bytes | None] = {"": None}
    if values is not None:
        arguments = {each.name: value for each, value in zip(REGISTRY.tools[tool].arguments, values, strict=True)}
    try:
        return msgspec.json.encode(_engine.call(caller.decode(), tool, arguments)).decode()
    except (Interrupted, SessionError) as error:
        raise _original(error) from None


def administer(operation: str, arguments: str) -> str:
    try:
        return json.dumps(engine.administer(_backend, _backend, operation, json.loads(arguments)), ensure_ascii=False)
    except (Interrupted, SessionError) as error:
        raise _original(error) from None


def _original(error: BaseException) -> BaseException:
    """PL/Python's own exception, which reaches the client with PostgreSQL's SQLSTATE and message."""
    return error.__cause__ or error
