"""An existing Temporal activity as a tool.

The tool starts a workflow that is named after the call, and waits for it. Temporal refuses a second one of that
name, so another attempt at the call, on any worker, joins the first and gets its real outcome.
"""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from types import MethodType
from typing import Any, Unpack

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from bramka.core.base.activity_request import NOTHING_HAPPENED, WORKFLOW, ActivityRequest
from bramka.core.base.errors import DefinitionError, OutcomeUnknown, ToolError
from bramka.core.base.risk import Risk
from bramka.core.base.steps import payload
from bramka.core.definitions.call import Call
from bramka.core.definitions.functions import tool
from bramka.core.definitions.tools import Tool, ToolContext, ToolOptions
from bramka.core.gate.ledger import LINGER
from bramka.toolkits.invoke import invoke

_worker: ContextVar[tuple[Client, str]] = ContextVar("bramka.worker")


@contextmanager
def on_worker(client: Client, task_queue: str) -> Iterator[None]:
    """Tell these tools their worker. The reconciler calls them too, and it has no activity context to ask."""
    token = _worker.set((client, task_queue))
    try:
        yield
    finally:
        _worker.reset(token)


def activity_tool(
    activity: Callable[..., Any],
    risk: Risk | None = None,
    *,
    task_queue: str,
    name: str | None = None,
    tool_errors: Sequence[str] = (),
    **options: Unpack[ToolOptions],
) -> Tool:
    """Make a tool of an existing Temporal activity, which stays on the worker that serves it.

    Each call starts a small workflow, whose id is `bramka-` and the call's id, and which gives the activity one
    attempt. If Bramka's worker dies, the next one joins that attempt. A read, or an `idempotent` tool, gets up to three
    attempts, and its `activity.info().workflow_id` serves as the idempotency key. A parameter of type `ToolContext`
    gets the call's context.

    The call is `failed` if the activity fails with a type in `tool_errors` or with a non-retryable `ToolError`, or if
    no worker takes it within half of `timeout`. It is `unknown` after any other failure, or if no answer comes in three
    times `timeout`. If the activity reports that nothing happened after Bramka's worker has died, the call is `unknown`
    until five minutes after `timeout`.

    Temporal forgets a workflow id when the namespace's retention has passed. So an ungated call could run again if its
    worker dies during the call and no other starts for that long.

    Args:
        activity: An `@activity.defn` function or method. Its hints and docstring describe the tool.
        risk: The tool's class.
        task_queue: The queue of the worker that serves the activity.
        name: The name for the model, approvers and the audit. By default it is the function's.
        tool_errors: The types of failure with which the activity says that nothing happened. After any other
            failure, the outcome of a call that changes state is unknown.
        **options: The options of `bramka.tool`, such as `check` and `timeout`.

    Returns:
        A tool for an agent's `tools`.

    Raises:
        DefinitionError: The function is not an activity, or an option is wrong.

    Example:
        ```python
        charge = activity_tool(Payments.charge, Risk.CRITICAL, task_queue="payments", tool_errors=["CardDeclined"])
        ```
    """
    activity_name = registered_name(activity)
    if activity_name is None:
        raise DefinitionError(f"{getattr(activity, '__name__', activity)!r} is not an activity. Add @activity.defn.")
    if "self" in inspect.signature(activity).parameters:
        activity = MethodType(activity, object())  # Only its signature is used here.
    local = tool(risk, name=name, **options)(activity)
    if not (isinstance(task_queue, str) and task_queue.strip()):
        raise DefinitionError(f"Tool {local.name!r}: task_queue= must name the task queue that serves the activity.")
    if isinstance(tool_errors, str) or not all(isinstance(kind, str) for kind in tool_errors):
        raise DefinitionError(f'Tool {local.name!r}: tool_errors= must be a list of names, such as ["CardDeclined"].')
    parameters = list(inspect.signature(activity).parameters)
    repeatable = local.idempotent or (local.risk is Risk.READ and local.classify is None)

    async def run(ctx: ToolContext, values: dict[str, Any]) -> Any:
        request = ActivityRequest(
            activity=activity_name,
            task_queue=task_queue,
            # The one parameter that the model does not fill is a ToolContext.
            arguments=[_as_shown(values[name]) if name in values else to_jsonable_python(ctx) for name in parameters],
            start_within=local.timeout / 2,
            timeout=local.timeout if repeatable else local.timeout + LINGER,
            tool_errors=tuple(tool_errors),
        )
        await _start(ctx, request, repeatable)
        return await _outcome(ctx)

    async def reconcile(ctx: ToolContext, call: Call) -> Any:
        with suppress(RPCError, OutcomeUnknown):
            status = (await _worker.get()[0].get_workflow_handle(_id(ctx)).describe()).status
            if status is WorkflowExecutionStatus.RUNNING:
                return None  # It may yet happen, whatever the outside system says now.
            # Of a repeatable call's attempts only the last is seen, and its "nothing happened" speaks for no other.
            if status is WorkflowExecutionStatus.COMPLETED or not repeatable:
                value = await _outcome(ctx)
                # From a reconcile function, None means "cannot tell", and a bool is refused.
                return json.dumps(value) if isinstance(value, bool | None) else value
        return await invoke(local.reconcile, ctx, call) if local.reconcile else None

    return replace(local, run=run, idempotent=True, reconcile=None if local.risk is Risk.READ else reconcile)


def registered_name(activity: Callable[..., Any]) -> str | None:
    """The name that `@activity.defn` gave a function. The SDK has no public way to ask, so a test watches this one."""
    return getattr(getattr(activity, "__temporal_activity_definition", None), "name", None)


def _as_shown(value: Any) -> Any:
    """A value is read back from the JSON that was shown, so only the fields that a patch left out are unset."""
    return TypeAdapter(Any).dump_python(value, mode="json", by_alias=True, exclude_unset=True)


def _id(ctx: ToolContext) -> str:
    return f"bramka-{ctx.idempotency_key}"


async def _start(ctx: ToolContext, request: ActivityRequest, repeatable: bool) -> None:
    client, task_queue = _worker.get()
    policy = WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY if repeatable else WorkflowIDReusePolicy.REJECT_DUPLICATE
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            WORKFLOW,
            payload(request),
            id=_id(ctx),
            task_queue=task_queue,
            id_reuse_policy=policy,
            memo={"run": ctx.workflow_id},
        )


async def _outcome(ctx: ToolContext) -> Any:
    try:
        raw = await _worker.get()[0].get_workflow_handle(_id(ctx), result_type=RawValue).result()
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.type == NOTHING_HAPPENED:
            raise ToolError(error.cause.message) from None
        raise OutcomeUnknown(f"its activity failed or timed out, as the workflow {_id(ctx)} shows") from None
    try:
        return PayloadConverter.default.from_payload(raw.payload) if raw else None
    except (KeyError, RuntimeError):
        return "[The activity finished, but its result is not JSON.]"
