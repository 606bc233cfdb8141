"""A parser process that crashes or stalls costs only its own call."""

import contextlib
import signal

import pytest

from countersign.hosts.service import parsers
from tests.harness import in_background, wait_until


@pytest.mark.parametrize("crashes", [True, False])
def test_other_callers_are_answered_meanwhile_and_afterwards(monkeypatch, crashes):
    monkeypatch.setattr(parsers, "_SECONDS", 30 if crashes else 0.3)
    with contextlib.closing(parsers.Parsers()) as pool:
        assert pool.attempt("scan", "SELECT").result == [(0, 5, "SELECT")]
        victim = pool._idle.queue[0].child
        victim.send_signal(signal.SIGSTOP)
        stalled = in_background(pool.attempt, "scan", "SELECT 1")
        wait_until(pool._idle.empty)
        if crashes:
            assert pool.attempt("parse_sql_json", "SELEC").failure == "syntax"
            victim.kill()
        assert stalled.result().failure == "collapse" and victim.poll() is not None
        assert pool.attempt("scan", "SELECT").failure is None
