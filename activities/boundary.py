"""Between Temporal and our activities: plain JSON, heartbeats, when to give up, and errors that leak nothing."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from bramka.activities.capacity import NoRoom, Work
from bramka.activities.runtime import GivenUp, NotServed, Outdated, Runtime
from bramka.core.base.errors import BramkaError, ModelUnavailable, NotFound, SetupError, StoreError
from bramka.core.base.steps import Activity, Begin, InRun, Out, payload
from bramka.core.privacy.logs import log_error
from bramka.store import secrets
from bramka.store.current import using_store

In = TypeVar("In", bound=InRun)

ROLLING_DEPLOY = timedelta(seconds=10)
"""How long other workers get to pick up what this one lacks, such as a toolkit's server."""
_UNEXPECTED = timedelta(minutes=1)
_BENIGN = ApplicationErrorCategory.BENIGN


class Retryable(Exception):
    """An error that is worth retrying for as long as `patience`."""

    def __init__(self, error: ModelUnavailable, patience: timedelta) -> None:
        self.error, self.patience = error, patience


class NotYet(Exception):
    """What the activity waits for has not happened. Retrying is how it polls, which adds nothing to history."""


def as_activity(
    runtime: Runtime, definition: Activity[In, Out], work: Callable[[Runtime, In], Awaitable[Out]]
) -> Callable[[Any], Awaitable[Any]]:
    @activity.defn(name=definition.name)
    async def run(raw: Any) -> Any:
        request = definition.takes.model_validate(raw)
        try:
            with using_store(runtime.store), _counted(runtime, request):
                async with runtime.attending():
                    return payload(await work(runtime, request))
        except Exception as error:
            failure = await _failure(runtime, request.run, error)
        # Raised out here, it has no chain of causes to carry into history.
        raise failure

    return run


def _counted(runtime: Runtime, request: InRun) -> AbstractContextManager[None]:
    """A start may wait for a toolkit's server. Model and tool calls count themselves, once they know their tenant."""
    return runtime.capacity.taken(Work.START, request.tenant) if isinstance(request, Begin) else nullcontext()


async def _failure(runtime: Runtime, run: str, error: Exception) -> ApplicationError:
    if isinstance(error, NotYet | NoRoom | GivenUp | Outdated):
        soon = timedelta(seconds=min(10, 0.2 * activity.info().attempt))
        return ApplicationError(str(error), type="NotYet", next_retry_delay=soon, category=_BENIGN)
    if isinstance(error, NotServed):
        return _left_to_others(runtime, error)
    if isinstance(error, StoreError | RPCError):
        return ApplicationError(str(error), type=type(error).__name__)
    try:
        masker = await runtime.store.read(secrets.masker, run)
    except StoreError as outage:
        return ApplicationError(str(outage), type=type(outage).__name__)
    patience, delay = timedelta(0), None
    if isinstance(error, Retryable):
        patience, delay, error = error.patience, error.error.retry_after, error.error
    elif isinstance(error, NotFound | SetupError):
        patience, delay = ROLLING_DEPLOY, timedelta(seconds=1)
    kind, message = type(error).__name__, masker.for_logs.preview(str(error), 2_000)
    if not isinstance(error, BramkaError):
        patience, message = _UNEXPECTED, f"Unexpected {kind}. The worker's log has the traceback."
        log_error(masker, f"Activity {activity.info().activity_type} raised", error)
    left = patience.total_seconds() - _lasted(runtime, kind)
    if isinstance(error, ModelUnavailable) and delay is None:
        delay = timedelta(seconds=max(0.1, min(2 ** min(activity.info().attempt - 1, 5), left)))
    elif delay and delay.total_seconds() > left:
        left = 0
    return ApplicationError(message, type=kind, non_retryable=left <= 0, next_retry_delay=delay)


def _left_to_others(runtime: Runtime, error: NotServed) -> ApplicationError:
    lasted, wait = _lasted(runtime, "NotFound"), runtime.unserved_wait.total_seconds()
    if lasted >= wait:
        return ApplicationError(f"{error} No worker that has it took the run.", type="NotFound", non_retryable=True)
    return ApplicationError(
        f"{error} The run waits up to {wait / 3600:g} hours for a worker that has it.",
        type="NotFound",
        next_retry_delay=timedelta(seconds=min(30, 0.1 + lasted / 10)),
    )


def _lasted(runtime: Runtime, kind: str) -> float:
    """For how many seconds attempts have been failing this way. Heartbeat details carry it between attempts."""
    earlier, now = activity.info().heartbeat_details, runtime.store.now().timestamp()
    since = float(earlier[1]) if earlier and earlier[0] == kind else now
    activity.heartbeat(kind, since)
    return now - since


def writer() -> str:
    """Names this activity: the same in each of its attempts, and another after a reset."""
    info = activity.info()
    return f"{info.workflow_run_id}/{info.activity_id}"


def execution() -> str:
    """Temporal's run id for the workflow that called this activity."""
    return activity.info().workflow_run_id or ""
