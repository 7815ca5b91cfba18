"""What workflows and activities say to each other. It is all in Temporal's history, so it is small and masked."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from operator import not_
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from bramka.core.base.data import Frozen, JsonObject, stored_as
from bramka.core.base.wire import Outcome, PendingApproval

In = TypeVar("In", bound=Frozen)
Out = TypeVar("Out", bound=Frozen)

STEPS_QUERY = "__bramka_steps"
"""Gives the transcript entries whose calls the run is working on."""
UNREAD_QUERY = "__bramka_unread"
"""Says whether a chat has a message that its model has not finished with."""
AWAITS_QUERY = "__bramka_awaits"
"""Gives the delegations that the run still waits for, and what `UNREAD_QUERY` does."""
RECHECK_SIGNAL = "__bramka_recheck"
"""Tells a run that the store has news of its waiting calls."""
WITHDRAW_TOOL = "withdraw_approval"
PREVIEW_BYTES = 120
LOCAL_SECONDS = 0.5
"""How long a local activity may keep its run from hearing signals."""


def payload(data: Frozen) -> JsonObject:
    """Plain JSON, so that any data converter can carry it."""
    return data.model_dump(mode="json", exclude_defaults=True)


class InRun(Frozen):
    run: str


class Begin(InRun):
    agent: str
    first_execution: str
    triggered_by: str
    context: JsonObject = Field(default_factory=dict)
    limits: JsonObject = Field(default_factory=dict)
    """Only those that the caller stated."""
    task: str | None = None
    """`None` for a `GatedCall`."""
    tenant: str | None = None
    starter: str = ""
    key: str | None = None
    input_digest: str = ""
    stored_arguments: str | None = None
    chat: bool = False
    continue_from: str | None = None
    delegated_by: str | None = None
    parent_workflow: str = ""


class Begun(Frozen):
    head: str = ""
    message: str | None = None
    idle: timedelta
    searchable: bool = False
    tenant_searchable: bool = False
    joins: str | None = None
    """The run that had this key first."""
    conflict: str | None = None
    """Why the key is refused."""


class Think(InRun):
    head: str = ""
    message: str | None = None
    """The user's message that starts a turn."""
    chat: bool = False
    news: bool = False
    """A turn starts for the results of calls that the model knows as pending."""


class Propose(InRun):
    tool: str
    arguments: JsonObject
    stored_arguments: str | None = None
    rationale: str = ""


class CallKind(StrEnum):
    READ = "read"
    EFFECT = "effect"
    GATED = "gated"
    DELEGATION = "delegation"


class PlannedCall(Frozen):
    id: str
    tool: str
    kind: Annotated[CallKind, stored_as("way")] = CallKind.READ
    allowed: bool = False
    seconds: float = 60
    """The tool's timeout."""
    preview: str = ""
    quick: bool = Field(default=False, exclude_if=not_)
    """A read that has been quick, and so is tried as a local activity first."""


class Ending(Frozen):
    status: str
    output: Any = ""


class Proposal(Frozen):
    """Calls to carry out, or the end of the turn. With neither, the model is simply asked again."""

    entry: str
    said: str = ""
    calls: tuple[PlannedCall, ...] = ()
    refused: tuple[str, ...] = ()
    """Previews of the calls that go no further."""
    no_news: bool = Field(default=False, exclude_if=not_)
    """The model knew all the results already, so there is no turn."""
    ending: Ending | None = None


class OneCall(InRun):
    call: str
    hold: bool = False
    """It must not start while its chat has an unread message."""


class Called(Frozen):
    outcome: Outcome
    preview: str = ""
    allowed: str = ""
    """By which terms it ran unasked, for whoever reads the history."""
    ask_again: bool = False
    """It has not run, and a new approval is open for it."""
    held: bool = False
    """It has not run, because a message is unread."""


class Delegate(InRun):
    calls: tuple[str, ...]


class Delegated(Frozen):
    agents: dict[str, str] = Field(default_factory=dict)
    """The sub-agent to start for each call that may still run."""


class Awaited(Frozen):
    calls: tuple[str, ...] = ()
    unread: bool = False


class Ask(InRun):
    calls: tuple[str, ...]


class Cursor(Frozen):
    """How far the signals in one execution's history have been read."""

    execution: str | None = None
    """`None` for the current one."""
    after: int = 0


class Settle(InRun):
    cursors: tuple[Cursor, ...]
    waiting: tuple[str, ...] = ()
    """The calls whose approvals the workflow believes open."""
    approved: tuple[str, ...] = ()
    """Those that it believes approved, and has not started."""
    fired: datetime | None = None
    """The time that the gate's timer was set for, if it has fired."""
    room: int = 0
    """How many more chat messages the run takes."""
    delegations: tuple[str, ...] = ()
    """The calls whose sub-agents the workflow believes at work."""
    below: tuple[str, ...] = ()
    """The ids of those sub-agents' approvals that it knows."""
    asked_again: dict[str, str] = Field(default_factory=dict)
    """For each waiting call that is past its first approval, the id of the one that the workflow shows."""


class ApprovalStatus(Frozen):
    """Where some calls' approvals stand. A call that is in neither field will not run."""

    open: dict[str, datetime] = Field(default_factory=dict)
    """When each next needs the timer."""
    approved: tuple[str, ...] = ()
    shown: dict[str, PendingApproval] = Field(default_factory=dict)
    """The open approvals that the workflow may not have seen."""
    replaced: dict[str, PlannedCall] = Field(default_factory=dict)
    """The amended calls, by the ids of those whose places they take."""


class Settled(ApprovalStatus):
    after: int
    messages: tuple[str, ...] = ()
    returned: tuple[str, ...] = ()
    """The delegations that have their results."""
    below: dict[str, PendingApproval | None] = Field(default_factory=dict)
    """The sub-agents' open approvals by id, with `None` for one that the workflow knows."""


class Abandon(InRun):
    reason: str
    calls: tuple[str, ...] | None = None
    """`None` for every call of the run."""


class Finish(InRun):
    status: str
    head: str = ""
    error: str = ""
    unanswered: int = 0
    has_effects: bool = False


class Finished(Frozen):
    result: JsonObject = Field(default_factory=dict)
    """What the store knows of the workflow's result."""


class Joined(Frozen):
    result: JsonObject
    error: str = ""
    """Why the first run gave no result of its own."""


class Nothing(Frozen):
    pass


@dataclass(frozen=True)
class Activity(Generic[In, Out]):
    name: str
    takes: type[In]
    gives: type[Out]


BEGIN = Activity("bramka.begin", Begin, Begun)
THINK = Activity("bramka.think", Think, Proposal)
LISTEN = Activity("bramka.listen", Think, Proposal)
"""`THINK` while calls are pending. A worker of the first release, which would call them unknown, lacks this name."""
PROPOSE = Activity("bramka.propose", Propose, Proposal)
ASK = Activity("bramka.ask", Ask, ApprovalStatus)
SETTLE = Activity("bramka.settle", Settle, Settled)
CALL = Activity("bramka.call", OneCall, Called)
DELEGATE = Activity("bramka.delegate", Delegate, Delegated)
ABANDON = Activity("bramka.abandon", Abandon, Nothing)
JOIN = Activity("bramka.join", InRun, Joined)
FINISH = Activity("bramka.finish", Finish, Finished)
