"""A run, as the store knows it."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from bramka.core.data import Frozen, JsonObject
from bramka.core.limits import Limits


class Status(StrEnum):
    """Why a run stopped, or that it has not."""

    RUNNING = "running"
    COMPLETED = "completed"
    IDLE = "idle"
    STEP_LIMIT = "step_limit"
    TRUNCATED = "truncated"
    REFUSAL = "refusal"
    UNREADABLE = "unreadable"
    MODEL_STOPPED = "model_stopped"
    # The rest appear only in the store: the workflow itself ends that way, and returns nothing.
    FAILED = "failed"
    CANCELLED = "cancelled"
    TERMINATED = "terminated"
    TIMED_OUT = "timed_out"


class Run(Frozen):
    """What is fixed when a run starts."""

    id: str
    namespace: str
    workflow_id: str
    first_execution: str
    workflow_type: str
    agent: str
    manifest: str
    triggered_by: str
    context: JsonObject
    limits: Limits
    previews: bool
    channels: tuple[str, ...]
    started_at: datetime
    trace: dict[str, str] = Field(default_factory=dict)
    """The W3C trace context that the run's spans belong to."""


class RunRow(Frozen):
    """A run and how far it has come."""

    run: Run
    status: str
    head: str
    """Its latest transcript entry."""
    ended_at: datetime | None
