"""Marks: what Temporal is told of the store's progress, so that it can tell when the store has gone back in time."""

import uuid
from collections.abc import Sequence
from datetime import datetime

from pydantic import Field

from bramka.core.base.runs import Run
from bramka.core.base.stored import Stored
from bramka.core.gate.approval_record import ApprovalRecord, Vote
from bramka.core.gate.call_record import CallRecord

_OF_A_CALL = (
    *("id", "run", "entry", "turn", "position", "agent", "tenant", "tool", "risk", "digest", "context_digest", "once"),
    *("limit", "state", "started_at", "tries", "attempt_id", "quiet_at", "allowed"),
)


def _without_content(run: Run) -> Run:
    return run.but(context={}, triggered_by="not known", starter="", trace={})


class Claim(Stored):
    """All that the ledger needs to bar a call's repetition, and none of its content."""

    run: Run
    root: Run | None = None
    """If `run` is a sub-agent's, the run that holds the start's key."""
    call: CallRecord
    replaces: tuple[str, ...] = ()
    """The calls that were amended to make it."""
    value_key: str
    votes: tuple[Vote, ...] = ()
    execution: str
    activity_id: str
    """With `execution`, where Temporal's history has the outcome."""

    @classmethod
    def of(
        cls,
        run: Run,
        call: CallRecord,
        value_key: str,
        approval: ApprovalRecord | None,
        where: tuple[str, str],
        root: Run | None,
        replaces: Sequence[str],
    ) -> "Claim":
        return cls(
            run=_without_content(run),
            root=root and _without_content(root),
            call=CallRecord(**{name: getattr(call, name) for name in _OF_A_CALL}),
            replaces=tuple(replaces),
            value_key=value_key,
            votes=tuple(vote.but(comment="") for vote in approval.votes) if approval else (),
            execution=where[0],
            activity_id=where[1],
        )


class Withdrawn(Stored):
    """That a call was taken back. A model's withdrawal is in no history, and a signal may name a lost approval."""

    run: str
    approval_id: str
    """Its first, from before any amendment."""
    by_model: bool = False


class AskedAgain(Stored):
    """That a call lost the consent it had. Someone may deny its new approval before any workflow has heard of it."""

    call_ids: tuple[str, ...]
    """Those that were amended to make it, and then its own."""
    approval_id: str


class Mark(Stored):
    """It is committed to the store first, and sent to Temporal second."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    claim: Claim | None = None
    """The effect that is about to start."""
    asked_again: tuple[AskedAgain, ...] = ()
    withdrawn: tuple[Withdrawn, ...] = ()
    refused: tuple[str, ...] = ()
    """The ids of signals whose amendments did not count. Only a worker with the tool could tell that again."""
    previous: str | None = None
    """The execution of the witness that holds the marks before this one."""


class Restore(Stored):
    """One time that the store was found to have gone back."""

    id: str
    detected_at: datetime
    known_until: datetime | None
    """The time of the last audit record that it still had."""
    effects: int = 0
    """How many effects it had lost."""
    incomplete: bool = False
    """It had lost more than that, and Temporal's retention has removed the record of them."""
    acknowledged_by: str | None = None
    acknowledged_at: datetime | None = None
    reason: str = ""
