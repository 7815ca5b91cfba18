"""OpenTelemetry spans. They are all made in activities, so a replay adds none, and none holds any content."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from opentelemetry import propagate, trace

from bramka.core.calls import CallRecord
from bramka.core.gate import Gate
from bramka.core.messages import Reply
from bramka.core.models import Model, Request
from bramka.core.runs import Run

_tracer = trace.get_tracer("bramka")


def run_context() -> dict[str, str]:
    """Called as a run begins: the trace context that its spans belong to."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


async def reply(run: Run, model: Model, request: Request) -> Reply:
    with _span(run, f"chat {model.name}"):
        return await model.reply(request)


@contextmanager
def tool_call(run: Run, call: CallRecord) -> Iterator[Callable[[CallRecord], None]]:
    with _span(run, f"execute_tool {call.tool}") as span:
        yield lambda finished: span.set_attribute("bramka.outcome", finished.state.outcome.value)


def approval_closed(run: Run, gate: Gate) -> None:
    _past_span(run, f"approval {gate.shown.tool}", gate.opened_at, gate.state.value)


def run_ended(run: Run, status: str) -> None:
    _past_span(run, f"invoke_agent {run.agent}", run.started_at, status)


@contextmanager
def _span(run: Run, name: str) -> Iterator[trace.Span]:
    with _tracer.start_as_current_span(
        name, propagate.extract(run.trace), record_exception=False, set_status_on_exception=False
    ) as span:
        yield span


def _past_span(run: Run, name: str, start: datetime, outcome: str) -> None:
    nanoseconds = int(start.timestamp() * 1e9)
    _tracer.start_span(
        name, propagate.extract(run.trace), start_time=nanoseconds, attributes={"bramka.outcome": outcome}
    ).end()
