"""Reading a workflow's input, which is raw so that no shape can wedge the run."""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from bramka.core.base import steps
from bramka.core.base.data import JsonObject, repair_text
from bramka.core.base.errors import InvalidInput
from bramka.core.base.ids import run_key
from bramka.core.base.wire import STARTER_MEMO, CallInput, RunInput, Start, check_size
from bramka.core.gate.values import input_digest
from bramka.workflows.progress import Progress

F = TypeVar("F", bound=Callable[..., object])

_CARRIED = "continued"


def any_arguments(run: F) -> F:
    """Have the SDK pass a lone argument raw. It ignores the hint on `*args`, and only `*args` takes a wrong count."""

    def declared(self, raw: RawValue) -> None: ...  # type: ignore[no-untyped-def]

    run.__signature__ = inspect.signature(declared)  # type: ignore[attr-defined]
    run.__annotations__["raw"] = RawValue
    return run


def read(kind: type[Start], raw: Sequence[object], progress: Progress) -> Start | None:
    """The caller's input. After continue-as-new there is none, and `progress` is restored instead."""
    info = workflow.info()
    try:
        value = _one_value(raw)
        if info.continued_run_id and isinstance(value, dict) and _CARRIED in value:
            carried = Progress.model_validate(value[_CARRIED])
            vars(progress).update(vars(carried), closing=carried.closing or progress.closing)
            return None
        if info.cron_schedule:
            raise InvalidInput("cron gives all its runs one identity. Use a Temporal Schedule")
        start = kind.from_outside(value)
        check_size(value)
    except InvalidInput as error:
        message = f"Bad input for {info.workflow_type}: {error}."
        raise ApplicationError(message, type=InvalidInput.__name__, non_retryable=True) from None
    progress.run = run_key(info.namespace, info.workflow_id, info.first_execution_run_id)
    progress.agent, progress.tenant = start.agent, start.tenant
    return start


def carried_over(progress: Progress) -> JsonObject:
    return {"agent": progress.agent, _CARRIED: progress.model_dump(mode="json", exclude_defaults=True)}


def begin(start: Start, run: str) -> steps.Begin:
    info = workflow.info()
    caller = f"workflow {info.parent.workflow_id}" if info.parent else "not stated"
    return steps.Begin(
        run=run,
        agent=start.agent,
        first_execution=info.first_execution_run_id,
        triggered_by=(start.triggered_by or "").strip() or caller,
        context=start.context or {},
        limits=start.limits.model_dump(mode="json", exclude_unset=True)
        if isinstance(start, RunInput) and start.limits
        else {},
        tenant=start.tenant,
        starter=start.starter or _starter_in_memo(),
        key=start.key,
        parent_workflow=info.parent.workflow_id if info.parent and getattr(start, "delegated_by", None) else "",
        input_digest=input_digest(start) if start.key else "",
        stored_arguments=start.stored_arguments if isinstance(start, CallInput) else None,
        **(
            start.model_dump(include={"task", "chat", "continue_from", "delegated_by"})
            if isinstance(start, RunInput)
            else {}
        ),
    )


def _starter_in_memo() -> str:
    try:
        starter = workflow.memo_value(STARTER_MEMO, "")
    except Exception:  # A memo that cannot be read must not wedge the run.
        return ""
    return repair_text(starter[:256]) if isinstance(starter, str) else ""


def _one_value(raw: Sequence[object]) -> object:
    if len(raw) != 1 or not isinstance(raw[0], RawValue):
        raise InvalidInput(f"expected one JSON object, and got {len(raw)} arguments")
    try:
        return workflow.payload_converter().from_payload(raw[0].payload)
    except Exception:
        raise InvalidInput("it is not JSON") from None
