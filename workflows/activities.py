"""How a workflow calls an activity of ours."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import FailureError

from bramka.core.base.steps import (
    ABANDON,
    ASK,
    LOCAL_SECONDS,
    SETTLE,
    Activity,
    In,
    Out,
    Think,
    payload,
)

HEARTBEAT_TIMEOUT = timedelta(seconds=8)
"""What a dead worker costs if no other finds it sooner. The activity's own timeout only catches one that hangs."""
MODEL_HEARTBEAT_TIMEOUT = timedelta(seconds=20)
"""Longer, because a worker holds thousands of model calls, and each heartbeat is a write that Temporal bills."""

# Every activity is safe to repeat, and each decides for itself when to give up.
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=4))
_ONCE = RetryPolicy(maximum_attempts=1)
_LOCAL = timedelta(seconds=2 * LOCAL_SECONDS)
_FIRST = Priority(priority_key=1)


async def execute(
    activity: Activity[In, Out],
    request: In,
    *,
    summary: str,
    timeout: timedelta = timedelta(hours=1),
    local: bool = False,
    urgent: bool = False,
) -> Out:
    """`local` makes one short attempt in this worker first. Replay checks neither timeouts nor priorities."""
    local = local and workflow.patched("local-activities")
    # The shield tells the run's cancellation from a stopping worker's, which only fails the attempt.
    if local and (done := await asyncio.shield(_locally(activity, request, summary))):
        return done
    result = await workflow.execute_activity(
        activity.name,
        payload(request),
        summary=summary,
        start_to_close_timeout=timeout,
        heartbeat_timeout=MODEL_HEARTBEAT_TIMEOUT if isinstance(request, Think) else HEARTBEAT_TIMEOUT,
        retry_policy=_RETRY,
        priority=_FIRST if urgent or activity in (ASK, SETTLE, ABANDON) else Priority.default,
    )
    return activity.gives.model_validate(result)


async def _locally(activity: Activity[In, Out], request: In, summary: str) -> Out | None:
    """One short attempt in this worker. It gives `None` if that did not do, for whatever reason."""
    try:
        result = await workflow.execute_local_activity(
            activity.name, payload(request), summary=summary, schedule_to_close_timeout=_LOCAL, retry_policy=_ONCE
        )
    except FailureError:
        return None
    return activity.gives.model_validate(result)
