"""OpenTelemetry spans and metrics, by the GenAI conventions.

They are all made in activities, so a replay adds none. They hold names, ids, counts and outcomes, and never text
from a user, a model or a tool: not even an exception's.
"""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue
from temporalio import activity

from bramka import loops
from bramka.core.base.messages import Reply
from bramka.core.base.models import Model, Request
from bramka.core.base.runs import Run, Status
from bramka.core.base.wire import Outcome
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord

Attributes = dict[str, AttributeValue]

_W3C = TraceContextTextMapPropagator()  # Without baggage, which may hold anything and would reach the store.
_CALLER = "caller"
"""In `Run.trace`: the parent of a run's span that is still to be sent."""

_tracer, _meter = trace.get_tracer("bramka"), metrics.get_meter("bramka")
_SECONDS = [0.01 * 2**n for n in range(14)]
_LONG_SECONDS = [1, 5, 15, 30, 60, 120, 300, 900, 3600, 4 * 3600, 86_400, 7 * 86_400]


def _histogram(name: str, unit: str, description: str, bounds: list[float] | list[int]) -> metrics.Histogram:
    return _meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=bounds)


_tokens = _histogram("gen_ai.client.token.usage", "{token}", "Tokens in a model call.", [4**n for n in range(14)])
_model_time = _histogram("gen_ai.client.operation.duration", "s", "The time of a model call.", _SECONDS)
_tool_time = _histogram("bramka.tool.duration", "s", "The time of a tool call.", _SECONDS)
_approval_time = _histogram("bramka.approval.duration", "s", "From asking to the verdict or expiry.", _LONG_SECONDS)
_run_time = _histogram("bramka.run.duration", "s", "The time of a run, waits included.", _LONG_SECONDS)


def tracing() -> bool:
    """Whether this process has a tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def run_context(parent: Run | None = None) -> dict[str, str]:
    """Called as a run begins: the context of its span.

    A run outlives processes, so only the span's ids and its sampling are settled here. `run_ended` sends it.
    """
    if not tracing():
        return {}
    tracer = trace.get_tracer("bramka")
    above = _W3C.extract(parent.trace) if parent else None
    span = tracer.start_span(activity.info().workflow_type or "run", above)
    carrier = _carrier(trace.set_span_in_context(span))
    if not hasattr(tracer, "id_generator"):
        span.end()  # This provider cannot be told a span's id later, so the run's other spans hang from this one.
        return carrier
    return {**carrier, _CALLER: _carrier(above).get("traceparent", "")}


def run_ended(run: Run, status: str) -> None:
    operation = "invoke_workflow" if run.workflow_type == "GatedCall" else "invoke_agent"
    labels: Attributes = {"gen_ai.operation.name": operation, "bramka.status": status}
    if status in (Status.FAILED, Status.TERMINATED, Status.TIMED_OUT):
        labels["error.type"] = status
    _past(run, f"{operation} {run.agent}", _run_time, labels, {}, run.started_at, datetime.now(UTC), is_run=True)


def approval_closed(run: Run, gate: ApprovalRecord) -> None:
    labels: Attributes = {"gen_ai.tool.name": gate.shown.tool, "bramka.outcome": gate.state.value}
    ids: Attributes = {"gen_ai.tool.call.id": gate.call_id, "bramka.approval.id": gate.shown.approval_id}
    end = max(gate.closed_at or datetime.now(UTC), gate.opened_at)
    _past(run, f"approval {gate.shown.tool}", _approval_time, labels, ids, gate.opened_at, end)


async def reply(run: Run, model: Model, request: Request) -> Reply:
    labels: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _provider(model, model.name),
        "gen_ai.request.model": model.name,
    }
    with _present(run, f"chat {model.name}", SpanKind.CLIENT, _model_time, labels) as span:
        said = await loops.reply(model, request)
        author, usage = said.model or model.name, said.usage
        labels |= {"gen_ai.response.model": author, "gen_ai.provider.name": said.provider or _provider(model, author)}
        span.set_attributes(
            {
                "gen_ai.response.finish_reasons": [said.stop.value],
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            }
        )
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            _tokens.record(count, {**labels, "gen_ai.token.type": kind})
        return said


@contextmanager
def tool_call(run: Run, call: CallRecord) -> Iterator[Callable[[CallRecord], None]]:
    """Gives a function to call with the finished record."""
    labels: Attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.tool}

    def finished(record: CallRecord) -> None:
        outcome = labels["bramka.outcome"] = record.state.outcome.value
        if record.allowed:
            labels["bramka.allowed"] = True
            quotas = {f"bramka.quota.{q.name}.left": float(q.left or 0) for q in record.allowed.quotas}
            trace.get_current_span().set_attributes({"bramka.allowance.each": float(record.allowed.each), **quotas})
        if outcome in (Outcome.FAILED, Outcome.UNKNOWN):
            labels["error.type"] = outcome

    with _present(run, f"execute_tool {call.tool}", SpanKind.INTERNAL, _tool_time, labels) as span:
        span.set_attributes({"gen_ai.tool.call.id": call.id, "bramka.risk": str(call.risk)})
        yield finished


@contextmanager
def _present(run: Run, name: str, kind: SpanKind, times: metrics.Histogram, labels: Attributes) -> Iterator[trace.Span]:
    """A span around the block, and its time as a metric. Both get `labels` as the block leaves them."""
    labels["gen_ai.agent.name"] = run.agent
    started = time.monotonic()
    span = _tracer.start_span(name, _W3C.extract(run.trace), kind, labels) if tracing() else trace.INVALID_SPAN
    try:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield span
    except BaseException as error:
        labels["error.type"] = type(error).__name__
        raise
    finally:
        times.record(time.monotonic() - started, labels)
        _end(span, run, labels)


def _past(
    run: Run,
    name: str,
    times: metrics.Histogram,
    labels: Attributes,
    ids: Attributes,
    start: datetime,
    end: datetime,
    is_run: bool = False,
) -> None:
    """The same for something that began earlier, perhaps in another process."""
    labels["gen_ai.agent.name"] = run.agent
    times.record(max((end - start).total_seconds(), 0), labels)
    if tracing():
        tracer, parent = _as_promised(run) if is_run else (_tracer, _W3C.extract(run.trace))
        span = tracer.start_span(name, parent, attributes=labels | ids, start_time=_nanoseconds(start))
        _end(span, run, labels, _nanoseconds(end))


def _as_promised(run: Run) -> tuple[trace.Tracer, Context]:
    """A tracer and a parent that give the run's span the ids which its children already name."""
    tracer, promised = copy.copy(trace.get_tracer("bramka")), _W3C.extract(run.trace)
    if _CALLER not in run.trace or not hasattr(tracer, "id_generator"):
        return tracer, promised
    ids = trace.get_current_span(promised).get_span_context()
    tracer.id_generator = SimpleNamespace(
        generate_trace_id=lambda: ids.trace_id,
        generate_span_id=lambda: ids.span_id,
        is_trace_id_random=lambda: True,
    )
    return tracer, _W3C.extract({**run.trace, "traceparent": run.trace[_CALLER]})


def _end(span: trace.Span, run: Run, labels: Attributes, at: int | None = None) -> None:
    span.set_attributes({**labels, "gen_ai.conversation.id": run.workflow_id})
    if run.tenant:
        span.set_attribute("bramka.tenant", run.tenant)
    if "error.type" in labels:
        span.set_status(StatusCode.ERROR)
    span.end(at)


def _carrier(context: Context | None) -> dict[str, str]:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, context)
    return carrier


def _provider(model: Model, name: str) -> str:
    member = next((member for member in model.members() if member.name == name), model)
    return member.hosting.provider if member.hosting else type(member).__name__


def _nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1e9)
