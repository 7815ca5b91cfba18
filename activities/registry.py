"""The activities that a worker serves."""

from collections.abc import Callable
from typing import Any

from bramka.activities import call, delegating, lifecycle, settling, think
from bramka.activities.boundary import as_activity
from bramka.activities.runtime import Runtime
from bramka.core.base import steps


def activities(runtime: Runtime) -> list[Callable[..., Any]]:
    return [
        as_activity(runtime, steps.BEGIN, lifecycle.begin),
        as_activity(runtime, steps.THINK, think.think),
        as_activity(runtime, steps.LISTEN, think.think),
        as_activity(runtime, steps.PROPOSE, lifecycle.propose),
        as_activity(runtime, steps.ASK, settling.ask),
        as_activity(runtime, steps.SETTLE, settling.settle),
        as_activity(runtime, steps.CALL, call.call),
        as_activity(runtime, steps.DELEGATE, delegating.delegate),
        as_activity(runtime, steps.ABANDON, lifecycle.abandon),
        as_activity(runtime, steps.JOIN, lifecycle.join),
        as_activity(runtime, steps.FINISH, lifecycle.finish),
    ]
