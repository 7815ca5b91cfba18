"""A run, as the store knows it."""

from datetime import datetime
from enum import StrEnum
from operator import not_
from typing import Annotated

from pydantic import Field

from bramka.core.base.data import Frozen, JsonObject
from bramka.core.base.limits import Limits
from bramka.core.base.stored import Stored, Versioned


class Status(StrEnum):
    """Why a run stopped, or that it has not."""

    RUNNING = "running"
    """The run has not ended."""
    COMPLETED = "completed"
    """The model answered, or a chat was closed."""
    IDLE = "idle"
    """A chat got no message for `Limits.idle`. The output is its last answer."""
    STEP_LIMIT = "step_limit"
    """The turn used up `Limits.steps`."""
    TOKEN_LIMIT = "token_limit"
    """The run used up `Limits.tokens`."""
    COST_LIMIT = "cost_limit"
    """The run used up `Limits.cost`."""
    TIME_LIMIT = "time_limit"
    """The run used up `Limits.working_time`."""
    CIRCLING = "circling"
    """The model made the same calls with the same results six times running, in a cycle of up to four steps. It is
    warned from the third time on.
    """
    STOP_RULE = "stop_rule"
    """Your stop rule said so, or raised. The output is its reason."""
    LOW_CONFIDENCE = "low_confidence"
    """The answer, which is the output, is below the confidence threshold or states no confidence."""
    INVALID_OUTPUT = "invalid_output"
    """No answer fitted the `output` type. The output is the last one, as text."""
    BLOCKED = "blocked"
    """A guardrail blocked the input or the answer."""
    PRIVACY = "privacy"
    """The run holds personal data, and none of its models may see that."""
    AGENT_CHANGED = "agent_changed"
    """A deploy took away a guardrail, a stop rule, an output type or a price that the run needs."""
    CONTEXT_FULL = "context_full"
    """The request is too long for the model, and compaction is off or cannot help."""
    TRUNCATED = "truncated"
    """The reply was cut off, and none of its calls ran. The output is what there is of it."""
    REFUSAL = "refusal"
    """The model, or its provider's content filter, refused."""
    UNREADABLE = "unreadable"
    """Four replies in a row could not be read."""
    MODEL_STOPPED = "model_stopped"
    """The provider gave a stop reason that Bramka does not know."""
    # The rest appear only in the store: the workflow itself ends that way, and returns nothing.
    FAILED = "failed"
    """The run could not work, and its workflow failed."""
    CANCELLED = "cancelled"
    """The workflow was cancelled."""
    TERMINATED = "terminated"
    """The workflow was terminated."""
    TIMED_OUT = "timed_out"
    """The workflow timed out."""


WITHOUT_RESULT = frozenset({Status.FAILED, Status.CANCELLED, Status.TERMINATED, Status.TIMED_OUT})
ENDS_ONLY_TURN = frozenset(
    {Status.STEP_LIMIT, Status.CIRCLING, Status.LOW_CONFIDENCE, Status.INVALID_OUTPUT}
    | {Status.TRUNCATED, Status.REFUSAL, Status.UNREADABLE, Status.MODEL_STOPPED}
)
"""A chat goes on after a turn that ended with one of these."""


class RunKey(Frozen):
    """The `key` that a run was started with, as keyed hashes."""

    id: str
    """Of the agent and the key."""
    input: str
    """Of what was asked under it."""


class Ancestor(Stored):
    """A run that has delegated, with the call by which it did."""

    run: str
    workflow_id: str
    agent: str
    call: str


class Lineage(Stored):
    """What a sub-agent's run inherits from the runs above it. It holds no content."""

    ancestors: tuple[Ancestor, ...]
    """From the root to the parent."""
    turn: int
    """The root's turn, in which all of this run's calls count."""
    depth: int
    """Of the root's step that delegated."""
    context_digest: str
    """Of the root's context, of which a sub-agent with a `context` model has only a part."""
    per_turn: dict[str, int]
    """The lowest limit that an ancestor has for each tool."""
    checks: tuple[str, ...] = ()
    """The ancestors' guardrails, which say what must stay out of records and history."""
    carried: tuple[str, ...] = ()
    """The root's calls that were pending as that turn began."""
    personal_data: bool = False
    notifies_as: str
    """The agent whose channels get this run's notices: its own, or else the nearest above it that has any."""


class Run(Versioned):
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
    tenant: Annotated[str | None, Field(exclude_if=not_)] = None
    starter: Annotated[str, Field(exclude_if=not_)] = ""
    key: Annotated[RunKey | None, Field(exclude_if=not_)] = None
    version: Annotated[str, Field(exclude_if=not_)] = ""
    """Of its agent's code."""
    chat: Annotated[bool, Field(exclude_if=not_)] = False
    """The first release did not record it."""
    stream: Annotated[bool, Field(exclude_if=not_)] = False
    continues: Annotated[str | None, Field(exclude_if=not_)] = None
    """The run whose conversation is copied in this one's first entry."""
    lineage: Annotated[Lineage | None, Field(exclude_if=not_)] = None
    """`None` unless another run delegated to this one."""

    @property
    def ancestors(self) -> tuple[Ancestor, ...]:
        return self.lineage.ancestors if self.lineage else ()

    @property
    def on_behalf_of(self) -> list[str]:
        """The agents that delegated to this one, the first run's first."""
        return [ancestor.agent for ancestor in self.ancestors]

    @property
    def root(self) -> str:
        """The run at the top of its tree, which may be this one."""
        return self.ancestors[0].run if self.lineage else self.id


class RunRow(Frozen):
    """A run and how far it has come."""

    run: Run
    status: str
    head: str
    """Its latest transcript entry."""
    ended_at: datetime | None
