"""All that a run's workflow remembers. Continue-as-new carries it over whole."""

from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field

from bramka.core.base.steps import Cursor, Ending, PlannedCall, Proposal
from bramka.core.base.wire import PendingApproval


class Parked(BaseModel):
    """A step whose calls wait while its chat goes on."""

    entry: str
    calls: list[PlannedCall]


class Progress(BaseModel):
    run: str = ""
    agent: str = ""
    tenant: str | None = None
    searchable: bool = False
    tenant_searchable: bool = False

    head: str = ""
    steps: int = 0
    calls: list[PlannedCall] = Field(default_factory=list)
    """The calls of this step that are still to be carried out, in order."""
    parked: list[Parked] = Field(default_factory=list)
    resumed: str = ""
    """The entry of the parked step that `calls` now holds."""
    news: bool = False
    """A parked call may have ended since the model was last asked."""
    open: dict[str, PendingApproval] = Field(default_factory=dict)
    wake_at: dict[str, datetime] = Field(default_factory=dict)
    approved: list[str] = Field(default_factory=list)
    asked: bool = False
    delegations: dict[str, bool] = Field(default_factory=dict)
    """For each call that has been handed to a sub-agent, whether that is still at work."""
    below: dict[str, PendingApproval] = Field(default_factory=dict)
    """The open approvals of those sub-agents, and of theirs, by id."""
    has_effects: bool = False
    quick: bool = False
    """It has had a quick read, so its history may hold local activities."""
    unread: list[Cursor] = Field(default_factory=list)
    """Earlier executions whose last signals have not been judged."""

    in_turn: bool = False
    message: str | None = None
    """The message that starts this turn, until the model has it."""
    answering: bool = False
    """The model has a message, and has neither answered it nor come to a call that waits."""
    turns: int = 0
    output: Any = ""

    chat: bool = False
    messages: list[str] = Field(default_factory=list)
    closing: bool = False
    idle: timedelta = timedelta(0)
    idle_until: datetime | None = None

    @property
    def all_calls(self) -> list[PlannedCall]:
        return [*(call for step in self.parked for call in step.calls), *self.calls]

    @property
    def all_open(self) -> list[PendingApproval]:
        return [*self.below.values(), *self.open.values()]

    @property
    def at_work(self) -> tuple[str, ...]:
        return tuple(call for call, is_at_work in self.delegations.items() if is_at_work)

    def waits(self, call: PlannedCall) -> bool:
        return call.id in self.open or self.delegations.get(call.id, False)

    def ready(self) -> Parked | None:
        """The oldest parked step that can go on."""
        return next((step for step in self.parked if not self.waits(step.calls[0])), None)

    def park(self) -> None:
        self.parked.append(Parked(entry=self.resumed or self.head, calls=self.calls))
        self.calls, self.in_turn, self.resumed = [], False, ""

    def resume(self, step: Parked) -> None:
        self.parked.remove(step)
        self.calls, self.resumed, self.asked, self.news = step.calls, step.entry, True, True

    def start_turn(self) -> None:
        """For the next message, or else for the news."""
        self.in_turn, self.idle_until, self.answering = True, None, bool(self.messages)
        self.message = self.messages.pop(0) if self.messages else None

    def take(self, proposal: Proposal) -> None:
        self.head, self.calls, self.steps = proposal.entry, list(proposal.calls), self.steps + (not proposal.no_news)
        self.message, self.asked, self.news, self.resumed = None, False, False, ""
        self.approved = [call.id for call in self.all_calls if call.id in self.approved]
        self.quick = self.quick or any(call.quick for call in self.calls)
        self.in_turn = self.in_turn and not proposal.no_news

    def end_turn(self, ending: Ending) -> str:
        self.in_turn, self.answering, self.turns, self.output = False, False, self.turns + 1, ending.output
        return ending.status
