"""Reading a run's signals, with the times at which Temporal recorded them, from its history."""

from dataclasses import replace
from datetime import UTC, datetime

from temporalio.api.enums.v1 import ContinueAsNewInitiator, PendingWorkflowTaskState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.common import RawValue
from temporalio.converter import WorkflowSerializationContext

from bramka.activities.not_found import unless_not_found
from bramka.core.base.ids import fingerprint
from bramka.core.base.steps import RECHECK_SIGNAL
from bramka.store.decisions import Signal

_RETRY = ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY
_STARTED = PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED

ON_APPROVALS = ("decide", "withdraw")
UNDONE = "undone"
"""Stands for a message that a reset has cut from the run."""
_ALL = (*ON_APPROVALS, "message", RECHECK_SIGNAL)


async def read(
    client: Client, workflow_id: str, execution: str, after: int, names: tuple[str, ...] = _ALL
) -> tuple[list[Signal], int]:
    """The signals after event `after`, and the last event read."""
    signals: list[Signal] = []
    last, cut = after, list[Signal]()
    async for event in client.get_workflow_handle(workflow_id, run_id=execution).fetch_history_events():
        if event.event_id <= after:
            continue
        if event.workflow_execution_signaled_event_attributes.signal_name in names:
            signals.append(_as_first_sent(await _signal(client, workflow_id, event), cut))
        elif base := event.workflow_task_failed_event_attributes.base_run_id:
            # A reset gives signals new times. The execution that it replaced has the true ones.
            cut = await read_closed(client, workflow_id, base, event.event_id - 1, names)
            signals += [replace(signal, name=UNDONE) if signal.name == "message" else signal for signal in cut]
        elif (started := event.workflow_execution_started_event_attributes).initiator == _RETRY:
            # A retry waits for the same approvals as the execution that timed out.
            signals += await read_closed(client, workflow_id, started.continued_execution_run_id, 0, ON_APPROVALS)
        last = event.event_id
    return signals, last


def _as_first_sent(signal: Signal, cut: list[Signal]) -> Signal:
    """A decision that a reset has sent through again keeps its time. Its original is taken out of `cut`."""
    for original in cut if signal.name == "decide" else ():
        if replace(original, id=signal.id, at=signal.at) == signal:
            cut.remove(original)
            return replace(signal, at=original.at)
    return signal


async def read_closed(
    client: Client, workflow_id: str, execution: str, after: int, names: tuple[str, ...] = _ALL
) -> list[Signal]:
    """The same for an execution that Temporal may have deleted by now."""
    found = await unless_not_found(read(client, workflow_id, execution, after, names))
    return found[0] if found else []


async def read_since(client: Client, workflow_id: str, execution: str, since: datetime) -> list[Signal]:
    """The signals on approvals in an execution, and in those before it back to the one that was going at `since`."""
    found: list[Signal] = []
    while execution:
        found[:0] = await read_closed(client, workflow_id, execution, 0, ON_APPROVALS)
        handle = client.get_workflow_handle(workflow_id, run_id=execution)
        first = await unless_not_found(anext(handle.fetch_history_events(page_size=1)))
        if first is None or first.event_time.ToDatetime(UTC) < since:
            break
        execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def held_since(latest: WorkflowExecutionDescription) -> datetime | None:
    """The start of a workflow task that is under way. Until it ends, Temporal keeps new signals out of the history."""
    task = latest.raw_description.pending_workflow_task
    return task.started_time.ToDatetime(UTC) if task.state == _STARTED else None


async def _signal(client: Client, workflow_id: str, event: HistoryEvent) -> Signal:
    sent = event.workflow_execution_signaled_event_attributes
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=workflow_id)
    converter = client.data_converter.with_context(context)
    value = None
    if len(sent.input.payloads) == 1:
        # A codec that fails is an outage, and is retried. Only what is wrong after it makes a signal malformed.
        (raw,) = await converter.decode(sent.input.payloads, [RawValue])
        try:
            value = converter.payload_converter.from_payload(raw.payload)
        except Exception:
            value = None
    return Signal(
        # A reset copies the events before its point, so the id leaves the execution out.
        id=fingerprint(event.event_time.ToNanoseconds(), event.event_id)[:16],
        name=sent.signal_name,
        at=event.event_time.ToDatetime(UTC),
        identity=sent.identity,
        value=value,
    )
