"""The public JSON of workflows, queries and signals. Fields may be added; none is removed or renamed.

Ignore fields that you do not know, and treat ids as opaque. Times are RFC 3339 in UTC, and a duration is ISO 8601 or a
number of seconds. An input is one JSON object of at most 1,000,000 bytes, in which an unknown field is an error.

A run that cannot work, as with bad input or a rejected API key, fails with a non-retryable application error. If it had
begun, the error's first detail is its result. Queries need a live worker. A signal cannot answer, so `bramka audit RUN`
shows why a decision changed nothing. Other workflow types, and the activities and queries whose names hold `bramka`,
are internal.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from operator import not_
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from bramka.core.base.data import Frozen, JsonObject, Strict, canonical, repair, utf8_size
from bramka.core.base.errors import InvalidInput
from bramka.core.base.limits import Limits
from bramka.core.base.messages import Usage
from bramka.core.base.names import Name, Tenant
from bramka.core.base.risk import Risk
from bramka.core.base.stored import Stored

WORKFLOW_TASK_TIMEOUT = timedelta(seconds=4)
"""What it costs a run if a worker dies in the middle of its workflow task. Temporal's default is 10 seconds."""
TASK_QUEUE = "bramka"
SEARCH_ATTRIBUTES = ("BramkaAgent", "BramkaPhase", "BramkaWaitingTool")

TENANT_ATTRIBUTE = "BramkaTenant"
"""Apart from the others, since a namespace that was set up for the first release lacks it."""
MAX_INPUT_BYTES = 1_000_000
_MAX_PAYLOAD_BYTES = 1_900_000
MAX_OUTPUT_BYTES = 256_000
MAX_EFFECTS_LISTED = 5_000
MAX_NOT_RUN_LISTED = 1_000
MAX_LISTED_BYTES = 200_000
"""Of the arguments and results in a run's result. Past this, each is cut to a preview."""
STARTER_MEMO = "bramka_starter"
"""Where our clients put a `starter` that they fill in themselves, as workers of the first release refuse the field."""


class Outcome(StrEnum):
    """How a call ended. `failed` means that nothing happened, and `unknown` that it may have."""

    DONE = "done"
    """The tool ran and returned."""
    FAILED = "failed"
    """The tool said that nothing happened."""
    UNKNOWN = "unknown"
    """The tool started, and may or may not have done its work."""
    DENIED = "denied"
    """It never started, because a person said no."""
    EXPIRED = "expired"
    """It never started, because nobody decided in time."""
    REFUSED = "refused"
    """It never started, because it was withdrawn, or because of its arguments, a rule, a limit, a business key, a
    standing denial, or a start key that was used with other input.
    """


class Verdict(StrEnum):
    """What a person decides.

    `deny_always` also refuses the tool in all of the agent's runs, until it is lifted. `amend` corrects editable
    arguments, and approves the corrected call. `answer` answers a question, with the text in the comment.
    """

    APPROVE = "approve"
    DENY = "deny"
    DENY_ALWAYS = "deny_always"
    AMEND = "amend"
    ANSWER = "answer"

    @property
    def agrees(self) -> bool:
        """Whether it counts towards a quorum."""
        return self in (Verdict.APPROVE, Verdict.ANSWER)


class Phase(StrEnum):
    """What a run is doing: working, waiting for a decision, or idle between turns or after its end."""

    WORKING = "working"
    WAITING = "waiting"
    IDLE = "idle"


def check_size(sent: object) -> None:
    """Raise `InvalidInput` if a workflow's input is too long."""
    if utf8_size(sent) > MAX_INPUT_BYTES:
        raise InvalidInput(f"it is over {MAX_INPUT_BYTES} bytes")
    if len(canonical(sent)) > _MAX_PAYLOAD_BYTES:
        raise InvalidInput(f"with its letters escaped as Temporal sends them, it is over {_MAX_PAYLOAD_BYTES} bytes")


def as_json(**fields: object) -> JsonObject:
    """A caller's values as JSON, in which a `Decimal` is its exact digits. Raises `InvalidInput`."""
    given = {name: dict(value) if isinstance(value, Mapping) else value for name, value in fields.items()}
    try:
        plain: JsonObject = to_jsonable_python(repair(given))
    except PydanticSerializationError as error:
        raise InvalidInput(str(error)) from None
    return plain


class Start(Strict):
    agent: Name
    """The agent's name."""
    triggered_by: str | None = Field(default=None, max_length=1000)
    """Who or what it is for, for the approver and the record, in up to 1,000 characters. By default it names the parent
    workflow.
    """
    context: JsonObject | None = None
    """Trusted data for tools and rules. The model does not see it."""
    tenant: Tenant | None = None
    """Whose run it is, in up to 256 characters with no `*`, comma or control character. It is compared exactly."""
    starter: Name | None = None
    """The person behind it. It can only bar an approver, so it needs no proof."""
    key: str | None = Field(default=None, min_length=1, max_length=1000)
    """A later start with this agent, tenant and key joins the first, even a finished one."""

    def as_sent(self) -> JsonObject:
        """Only the fields that were given, since a worker refuses one that its release lacks."""
        given = self.model_dump(mode="json", exclude_unset=True)
        return {name: value for name, value in given.items() if value is not None}


class RunInput(Start):
    """What starts an agent's run."""

    task: str
    """The first message. It may be blank only in a chat."""
    limits: Limits | None = None
    """The limits to tighten for this run."""
    chat: bool = False
    """Whether the run waits for another message after each answer."""
    continue_from: str | None = Field(default=None, min_length=1, max_length=1000)
    """The workflow id of an ended run, whose conversation this one starts with."""
    delegated_by: Name | None = None
    """Set only by a parent run: the call that holds a sub-agent's task. All else is then taken from the parent."""

    @model_validator(mode="after")
    def _has_task(self) -> Self:
        if self.delegated_by and (self.task or self.chat or self.continue_from or self.key or self.limits):
            raise ValueError("delegated_by is for a parent run to set")
        if not (self.task.strip() or self.chat or self.delegated_by):
            raise ValueError("task is blank, which only a chat allows")
        return self


class CallInput(Start):
    """What starts one call of an agent's tool, with no model."""

    tool: Name
    """The tool's name."""
    arguments: JsonObject
    """The tool's arguments."""
    stored_arguments: Name | None = None
    """The id under which `Client` has put the sensitive ones in the store."""
    rationale: str | None = None
    """Why the caller wants it, for the approver."""


class Effect(Frozen):
    """A state-changing call that started.

    Attributes:
        tool: The tool's name.
        outcome: `done`, `failed` or `unknown`.
        call_id: The call's id, which is also its idempotency key.
        approval_id: The approval that it ran on, or `None` if nobody was asked.
        approvers: Everyone who approved it.
        arguments: Masked. In a long list they are cut to a preview, under the one key `…`.
        result: Masked. In a long list it is cut to a preview.
        agent: The sub-agent that made the call, if one did.
    """

    tool: str
    outcome: Outcome
    call_id: str = ""
    approval_id: str | None = None
    approvers: list[str] = Field(default_factory=list)
    arguments: JsonObject = Field(default_factory=dict)
    result: Any = None
    agent: str | None = Field(default=None, exclude_if=not_)


class NotRun(Frozen):
    """A gated call that was proposed and did not start.

    Attributes:
        tool: The tool's name.
        why: `denied`, `expired`, `withdrawn`, `refused` or `skipped`.
        reason: What the model was told, masked.
        call_id: The call's id.
        approval_id: Its approval, or `None` if nobody was asked.
        arguments: Masked, and cut as an effect's are.
        agent: The sub-agent that proposed the call, if one did.
    """

    tool: str
    why: str
    reason: str = ""
    call_id: str
    approval_id: str | None = None
    arguments: JsonObject = Field(default_factory=dict)
    agent: str | None = Field(default=None, exclude_if=not_)


class RunResult(Frozen):
    """How an agent's run ended, and what it did. All but the first two include its sub-agents' runs.

    Treat a status that you do not know as a stop. The lists hold the latest 5,000 effects and 1,000 calls that did not
    run. Their arguments, results and reasons are empty if the agent has `previews=False`, and are cut to previews once
    they pass 200,000 bytes in all.

    Attributes:
        status: `completed`, or why the run stopped.
        output: The last answer, masked: text, or JSON if the agent has an `output` type.
        steps: How many times the model was asked.
        usage: The tokens that it used.
        effects: The state-changing calls that started, oldest first.
        not_run: The gated calls that did not start, oldest first.
    """

    status: str
    output: Any
    steps: int
    usage: Usage
    effects: list[Effect]
    not_run: list[NotRun] = Field(default_factory=list)


class CallResult(Frozen):
    """How a `GatedCall` ended.

    Attributes:
        outcome: How its call ended.
        result: What the tool returned, masked, or else why it did not run.
        effects: The call, if it changes state and started.
        not_run: The call, if it is gated and did not start.
    """

    outcome: Outcome
    result: Any
    effects: list[Effect] = Field(default_factory=list)
    not_run: list[NotRun] = Field(default_factory=list)


class RunState(Frozen):
    """Where a run stands.

    Attributes:
        phase: What it is doing.
        turns: How many turns it has finished.
        output: The latest answer, masked.
    """

    phase: Phase
    turns: int
    output: Any


class EarlierCall(Frozen):
    """An identical call that has already started.

    Attributes:
        workflow_id: Its run.
        outcome: How it ended. One that is still running is `unknown`.
        started_at: When it started.
    """

    workflow_id: str
    outcome: Outcome
    started_at: datetime


class PendingApproval(Stored):
    """A call that waits for a person, as that person sees it.

    Attributes:
        approval_id: What a decision names.
        tool: The tool's name.
        arguments: Masked, and never cut.
        rationale: The agent's own claim. Nothing has checked it.
        triggered_by: Who or what the run is for, as its caller put it.
        expires_at: The deadline.
        workflow_id: The run.
        agent: The agent's name.
        risk: The call's class.
        digest: What a signed decision is bound to.
        summary: The line that the tool's `summary` rule wrote.
        signed: Whether a decision needs a `token`.
        earlier: Identical calls that have already started.
        tenant: Whose run it is, or `None`.
        facts: What the tool's `facts` rule found, masked, by label. They are in the store and not in history, so the
            workflow's `pending` query has none.
        alerts: The labels of the facts that are alerts. They come first.
        changed: The earlier value of each fact whose change voided this call's last approval.
        sources: Where each argument's value first appeared, by its path.
        doubtful: The paths of the values that came from nowhere, or from text that a stranger wrote.
        editable: The arguments that an approver may amend.
        amended_from: If an approver or a deploy has changed some arguments, their earlier values.
        why_asked: Why the tool's allowance did not let it run.
        warnings: What the approver should know before deciding, in Bramka's own words.
        obscured: Arguments that are not marked as sensitive, but are masked because they repeat a sensitive value.
        question: If the model asks a person something, the question, masked. It takes the verdict `answer` or `deny`.
        messages: In a chat, the latest of what the customer has written since the call was proposed, masked and oldest
            first. Like the facts, they are not in the workflow's `pending` query.
        on_behalf_of: If a sub-agent asks, the agents that delegated to it, the first run's first.
        root_workflow_id: If a sub-agent asks, that first run.
    """

    approval_id: str
    tool: str
    arguments: JsonObject
    rationale: str
    triggered_by: str
    expires_at: datetime
    workflow_id: str
    agent: str
    risk: Risk
    digest: str
    summary: str = ""
    signed: bool = False
    earlier: list[EarlierCall] = Field(default_factory=list)
    obscured: list[str] = Field(default_factory=list)
    tenant: str | None = None
    warnings: list[str] = Field(default_factory=list)
    facts: JsonObject = Field(default_factory=dict)
    alerts: list[str] = Field(default_factory=list)
    changed: JsonObject = Field(default_factory=dict)
    sources: dict[str, str] = Field(default_factory=dict)
    doubtful: list[str] = Field(default_factory=list)
    editable: list[str] = Field(default_factory=list)
    amended_from: JsonObject = Field(default_factory=dict)
    why_asked: str = ""
    question: str = ""
    messages: list[str] = Field(default_factory=list)
    on_behalf_of: list[str] = Field(default_factory=list)
    root_workflow_id: str | None = None

    def without_facts(self) -> Self:
        """As it may be kept in Temporal's history, or after erasure."""
        return self.but(facts={}, alerts=[], changed={}, messages=[])


class Decision(Strict):
    """A person's decision on one approval.

    It is malformed if it has an unknown field, or if its `digest` or `arguments` are not the call's. Send either of
    those to make sure that you decide on what you showed.
    """

    approval_id: Name
    """The approval, as the `pending` query gives it."""
    verdict: Verdict
    """What they decide."""
    approver: Name
    """Who decides."""
    comment: str | None = None
    """Why, for the model and the record. For `answer`, it is the answer."""
    token: str | None = Field(default=None, max_length=16_000)
    """Signs the decision, which a policy that lists approvers or groups needs."""
    digest: str | None = None
    """The digest that the `pending` query gave."""
    arguments: JsonObject | None = None
    """For `amend`, the changed ones. Otherwise they are, with `digest`, what the sender believes the call to be."""
    stored_arguments: Name | None = None
    """For `amend`, the id under which `Client` has put the sensitive ones in the store."""
    request_id: str | None = Field(default=None, max_length=128)
    """The sender's own name for this signal, under which its receipt is stored."""


class ChatMessage(Frozen):
    """A user's message to a chat."""

    text: str = Field(pattern=r"\S", max_length=MAX_INPUT_BYTES)
    """What they say, in up to 1 MB."""
    id: str | None = Field(default=None, min_length=1, max_length=256, exclude_if=not_)
    """The sender's own name for it. A chat hears an id once."""


class Withdrawal(Strict):
    """Takes back a call that has not started. It needs no right to decide."""

    approval_id: Name
    """The call's approval."""
    reason: str | None = None
    """Why, for the model and the record."""
    by: Name | None = None
    """Who withdraws it, which is the sender's own claim."""
    request_id: str | None = Field(default=None, max_length=128)
    """The sender's own name for this signal, under which its receipt is stored."""


class ReceiptStatus(StrEnum):
    """What became of a decision. Only `accepted` and `counted` change anything."""

    ACCEPTED = "accepted"
    """It decided the approval."""
    COUNTED = "counted"
    """A valid approval that leaves the quorum short."""
    QUEUED = "queued"
    """Temporal has the decision, and no worker has judged it yet."""
    ALREADY_DECIDED = "already_decided"
    """An earlier decision had closed the approval."""
    EXPIRED = "expired"
    """Temporal recorded it after the deadline."""
    CANCELLED = "cancelled"
    """The approval had been cancelled."""
    REPEATED = "repeated"
    """This person has approved already, or this token was sent before."""
    UNAUTHORISED = "unauthorised"
    """It is not signed, was altered, has a revoked key, or comes from someone who may not decide."""
    UNKNOWN_APPROVAL = "unknown_approval"
    """The run has no such approval."""
    MALFORMED = "malformed"
    """It has the wrong shape or an unknown field, or its `digest` or `arguments` are another call's."""
    REFUSED = "refused"
    """An amendment that may not run. The approval stays open."""


class Receipt(Frozen):
    """The answer to one decision.

    Attributes:
        status: What became of it.
        detail: Why, in words.
    """

    status: ReceiptStatus
    detail: str = ""

    @property
    def counted(self) -> bool:
        """Whether the decision counted."""
        return self.status in (ReceiptStatus.ACCEPTED, ReceiptStatus.COUNTED)
