"""Audit records. `chain` links them."""

from datetime import datetime
from enum import StrEnum
from operator import not_

from pydantic import ConfigDict, Field

from bramka.core.base.data import Frozen, JsonObject

STORE_CHAIN = "store"
"""The chain of changes that belong to no run, such as lifting a standing denial."""


class Event(StrEnum):
    """What an audit record tells of.

    Fields and events may be added, and none is removed or renamed. A record of a run with a tenant also has `tenant`. A
    `result` is the first 2,000 characters, and a read that succeeded has none. Changes that belong to no run are in the
    chain `store`.

    The approval's fields are `approval_id`, `call_id`, `tool`, `risk`, `arguments`, `summary`, `digest`, `triggered_by`
    and `expires_at`, with `is_question` for a question and `on_behalf_of` for a sub-agent's.
    Once it has closed, they also include `decision`, `opened_at`,
    `decided_at`, `expired`, `approver`, `approvers`, `verdict`, `comment` and `assurance`, and `detail` if its call
    could no longer run. The `decision` is `approved`, `denied`, `expired`, `amended`, `answered`, `withdrawn` or
    `cancelled`. The `assurance` is `claimed` or `verified`.
    """

    RUN_STARTED = "run.started"
    """A run began. It has `workflow_type`, `triggered_by`, `limits`, and `manifest`, a hash of the agent's definition.
    A sub-agent's has `parent` and `delegated_by`.
    """
    RUN_ENDED = "run.ended"
    """A run ended. It has `status`, `error` and `unanswered`, and `steps` and `usage` unless it was ended from outside.
    """
    RUN_ERASED = "run.erased"
    """A run was erased. It has `by`, `comment`, the numbers of `memories` and `skills`, `was_broken_at`,
    `evidence_kept` and `old_head`.
    """
    RUN_JOINED = "run.joined"
    """A later start had this run's `key`. It has `joined_by` and `refused`."""
    RUN_REVIVED = "run.revived"
    """A run that had ended goes on. It has `was`, the status that it had."""
    RUN_RECOVERED = "run.recovered"
    """An effect that a restored store had lost was put back. It has `call_id`, `tool`, `approvers` and `started_at`."""
    RUN_DELEGATED = "run.delegated"
    """The run started a sub-agent's. It has `call_id`, `tool`, `sub_agent`, and the workflow id in `sub_run`."""
    RUN_RELAYED = "run.relayed"
    """An approval or an effect of a sub-agent began or ended. It has that record's event in `of`, `sub_agent`,
    `sub_run` and the call's ids, with `repeats` if it got an earlier call's result. The sub-agent's own chain has the
    content.
    """
    TURN_ENDED = "turn.ended"
    """A turn ended. It has `status`, `turn`, `steps` and `detail`, and `cost` and `reflections` if there are any."""
    AGENT_UPDATED = "agent.updated"
    """A chat took up a deploy. It has `turn`, `manifest`, `instructions_changed`, `tools_added`, `tools_removed` and
    `tools_changed`.
    """
    TOOL_WITHHELD = "tool.withheld"
    """A tool was not offered. It has `tool` and `reason`."""
    APPROVAL_OPENED = "approval.opened"
    """A person was asked. It has the approval's fields, `rationale_claimed_by_agent`, `facts`, `alerts`,
    `facts_digest`, `changed`, `sources`, `doubtful` and `why_asked`.
    """
    APPROVAL_REMINDED = "approval.reminded"
    """A reminder was due. It has the approval's fields."""
    APPROVAL_ESCALATED = "approval.escalated"
    """One more group may now decide. It has the approval's fields and `escalated_to`."""
    APPROVAL_CLOSED = "approval.closed"
    """An approval was decided, expired or was cancelled. It has the approval's fields, and is written again if the call
    is withdrawn once approved.
    """
    APPROVAL_REOPENED = "approval.reopened"
    """A reset brought an approval back. It has the approval's fields."""
    APPROVAL_REVEALED = "approval.revealed"
    """An approver read masked values. It has `approval_id`, `tool`, the arguments' names in `revealed`, `approver`,
    `assurance` and `key`.
    """
    DECISION_COUNTED = "decision.counted"
    """A decision counted. It has `approval_id`, `verdict`, `approver`, `comment`, `sent_at`, `identity`, `receipt`,
    `reason`, `assurance` and `key`.
    """
    DECISION_IGNORED = "decision.ignored"
    """A decision or a withdrawal changed nothing. It has the same fields, without `assurance` and `key`."""
    APPROVAL_POLICY_CHANGED = "approval.policy_changed"
    """A deploy added a policy that an approval must satisfy. It has the approval's fields and `policy`."""
    APPROVAL_WITHDRAWN = "approval.withdrawn"
    """A call was taken back. It has `approval_id`, `call_id`, `tool` and `by`, and `comment`, `identity` and `sent_at`
    unless the model did it.
    """
    REPLY_WRITTEN = "reply.written"
    """The model wrote to the customer during a turn. It has `entry`, the place in the transcript."""
    MESSAGE_RECEIVED = "message.received"
    """A chat accepted a message. It has `message_id`, `sent_at` and the sender's `key`, and never the text."""
    MESSAGE_IGNORED = "message.ignored"
    """A message could not be used. It has `sent_at` and `reason`."""
    CALL_ALLOWED = "call.allowed"
    """An allowance let a call run. It has `call_id`, `tool`, `risk`, `arguments`, the terms in `allowance`, and the
    facts.
    """
    CALL_AMENDED = "call.amended"
    """An approver changed a call. It has `call_id`, `amends`, `approval_id`, `tool`, `approver`, `arguments` and
    `original`.
    """
    ALLOWANCE_SUSPENDED = "allowance.suspended"
    """A sampled call was denied. It has `tool`, `by` and `approval_id`."""
    ALLOWANCE_RESTORED = "allowance.restored"
    """An operator restored an allowance. It has `agent`, `tool`, `by` and `comment`."""
    CALL_STARTED = "call.started"
    """A call that changes state was claimed. It has `call_id`, `tool`, `risk`, `arguments` and `attempt`."""
    CALL_FINISHED = "call.finished"
    """A call has its outcome, whether or not it ran. It has `call_id`, `tool`, `risk`, `arguments`, `triggered_by`,
    `outcome`, `result` and the approval's fields. It has `repeats` if it got an earlier call's result, `allowance` and
    the decision `allowed` if it ran unasked, and `superseded_by` if it was amended.
    """
    CALL_UNKNOWN = "call.unknown"
    """A call's outcome cannot be known. It has the fields of `call.finished`."""
    CALL_RESOLVED = "call.resolved"
    """An unknown call was settled. It has the fields of `call.finished`, and `resolved_by`."""
    CALL_CONTRADICTED = "call.contradicted"
    """A late result went against that finding. It has the fields of `call.finished`, and `contradicts`."""
    DENIAL_ADDED = "denial.added"
    """A standing denial was added. It has `agent`, `tool`, `by` and `reason`, and `approval_id` after a `deny_always`.
    """
    DENIAL_LIFTED = "denial.lifted"
    """A standing denial was lifted. It has `agent`, `tool`, `by` and `reason`."""
    KEY_ADDED = "key.added"
    """A signing key was registered. It has `key`, `approver`, `by` and `groups`."""
    KEY_REVOKED = "key.revoked"
    """A signing key was revoked. It has `key`, `approver` and `by`."""
    GUARDRAIL_ACTED = "guardrail.acted"
    """A guardrail masked, blocked or routed. It has `guardrail`, `action`, `source`, `turn`, `tool` and `reason`."""
    CONTEXT_COMPACTED = "context.compacted"
    """The conversation was compacted. It has `cause`, `summarised`, `tokens_before` and `tokens_after`."""
    TOKEN_ISSUED = "token.issued"
    """An inbox token was issued. It has its id in `token`, `approver`, `by`, `groups` and `expires_at`."""
    TOKEN_REVOKED = "token.revoked"
    """An inbox token was revoked. It has `token`, `approver` and `by`."""
    SESSION_STARTED = "session.started"
    """Someone signed in to the inbox. It has `approver`, `tenants`, `method` and `token`."""
    SESSION_REFUSED = "session.refused"
    """A sign-in was refused. It has `method` and `reason`, and `approver`, `tenants` and `token` if they are known. So
    that a stranger cannot fill the store, each inbox records at most 10 refusals a minute that name somebody and 10
    that do not, and counts the rest in `left_out`.
    """
    SESSION_ENDED = "session.ended"
    """Someone signed out, or was signed out. It has `approver` and `tenants`, and either `method` and `token` or
    `sessions` and `by`.
    """
    SKILL_REMOVED = "skill.removed"
    """A saved skill was removed. It has `agent`, `skill` and `by`."""
    MEMORY_SAVED = "memory.saved"
    """A memory was saved. It has its id in `memory` and its `kind`, and never its text."""
    MEMORY_DELETED = "memory.deleted"
    """A memory was deleted. It has `memory`, and `by` and `comment` if a person deleted it."""
    STORE_RESTORED = "store.restored"
    """The store was found to have gone back in time. It has `known_until`, `effects` and `incomplete`."""
    STORE_ACKNOWLEDGED = "store.acknowledged"
    """An operator acknowledged a restore. It has `known_until`, `by` and `reason`."""
    STORE_ADOPTED = "store.adopted"
    """An operator moved a task queue to this store. It has `task_queue`, `namespace`, `by` and `reason`."""
    PIN_ACCEPTED = "pin.accepted"
    """An operator accepted a changed definition. It has `agent`, `pin`, `sha256`, `was`, `by` and `reason`."""


NOTICED = frozenset(
    {
        Event.APPROVAL_OPENED,
        Event.APPROVAL_REMINDED,
        Event.APPROVAL_ESCALATED,
        Event.APPROVAL_CLOSED,
        Event.APPROVAL_REOPENED,
        Event.CALL_UNKNOWN,
        Event.CALL_CONTRADICTED,
    }
)
"""The events that people get a notice of."""


class AuditRecord(Frozen):
    """One line of the audit log. Each event adds its own fields, all of them masked, which `details` holds.

    Attributes:
        seq: Its place in its chain, from 1.
        at: When it was written.
        event: What happened, such as `approval.closed`.
        run: The run's key in the store, or `store` for a change that belongs to no run.
        workflow_id: The run's workflow id.
        agent: The agent's name.
        previous: The hash of the record before it.
        hash: Its own hash.
        erasable: The names of the fields that erasure removes.
        salt: Makes the seal unguessable. Erasure removes it too.
        seal: A hash of the erasable fields, which `hash` covers in their place.
    """

    model_config = ConfigDict(extra="allow")

    seq: int
    at: datetime
    event: str
    run: str
    workflow_id: str
    agent: str
    previous: str
    hash: str
    erasable: tuple[str, ...] = Field(default=(), exclude_if=not_)
    salt: str = Field(default="", exclude_if=not_)
    seal: str = Field(default="", exclude_if=not_)

    @property
    def details(self) -> JsonObject:
        """The fields that its event adds."""
        return self.model_extra or {}
