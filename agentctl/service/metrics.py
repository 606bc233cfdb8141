"""What /metrics shows. Labels come from the lists of tools and error codes alone: no caller can add one, and none
names an agent, a table or a report.
"""

import contextlib
from collections.abc import Callable, Iterator

import msgspec
import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from agentctl.access.passwords import Passwords
from agentctl.mcp.lines import INBOUND
from agentctl.mcp.replies import is_refusal
from countersign.calls.refusals import CODES
from countersign.registry import REGISTRY

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)


class _Error(msgspec.Struct):
    code: str


class _Refused(msgspec.Struct):
    error: _Error


class Metrics:
    def __init__(self, passwords: Passwords, count_waiting: Callable[[], int | None]) -> None:
        self._passwords, self._count_waiting = passwords, count_waiting
        self._registry = registry = prometheus_client.CollectorRegistry()
        self._calls = prometheus_client.Counter(
            "countersign_calls", "Tool calls that were answered, refusals included.", ["tool"], registry=registry
        )
        self._refusals = prometheus_client.Counter(
            "countersign_refusals", "Tool calls that were refused.", ["tool", "code"], registry=registry
        )
        self._seconds = prometheus_client.Histogram(
            "countersign_call_duration_seconds", "Time of a tool call.", ["tool"], registry=registry, buckets=_SECONDS
        )
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(self)

    def observe(self, name: str, reply: bytes, seconds: float) -> None:
        tool = name if name in REGISTRY.tools or name == INBOUND["name"] else "other"
        self._calls.labels(tool).inc()
        self._seconds.labels(tool).observe(seconds)
        if is_refusal(reply):
            self._refusals.labels(tool, _code(reply)).inc()

    def collect(self) -> Iterator[Metric]:
        """The figures that are read when they are asked for."""
        yield CounterMetricFamily("countersign_failed_sign_ins", "Wrong logins.", self._passwords.failures)
        if (waiting := self._count_waiting()) is not None:
            yield GaugeMetricFamily("countersign_waiting_proposals", "Proposals that wait for an approver.", waiting)

    def text(self) -> bytes:
        """Blocks, since it asks the database."""
        return prometheus_client.generate_latest(self._registry)


def _code(reply: bytes) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        if (code := msgspec.json.decode(reply, type=_Refused).error.code) in CODES:
            return code
    return "other"
