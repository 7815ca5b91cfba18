"""One transcript entry in the making."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bramka.activities.runtime import ActiveRun
from bramka.core.base import ids
from bramka.core.base.data import JsonObject
from bramka.core.base.limits import Limits
from bramka.core.base.messages import Message
from bramka.core.base.runs import Status
from bramka.core.conversation import context
from bramka.core.conversation.transcript import Counters, Entry, Restart, Retained, Transcript
from bramka.core.definitions.agent import Agent
from bramka.core.gate.call_record import CallRecord
from bramka.core.privacy.guardrails import Guardrail, inherited
from bramka.core.privacy.masking import Masker
from bramka.core.records.audit import Event
from bramka.store import Store


@dataclass(kw_only=True)
class Step:
    """Nothing here is in the store until the step is recorded, in one transaction."""

    active: ActiveRun
    store: Store
    id: str
    before: Transcript
    limits: Limits
    masker: Masker
    counters: Counters
    retained: Retained
    seen: list[Message]
    """What the model is given."""
    finished: Sequence[CallRecord] = ()
    """The calls of the step before. In a chat, some may still be open."""
    late: Sequence[CallRecord] = ()
    """The calls that the model knows as pending, and that have ended."""
    approvals: Mapping[str, str] = field(default_factory=dict)
    """For each open or late call, the id of the approval by which the model knows it."""
    message: str | None = None
    """The id of the message that it gives the model."""

    untrusted: Sequence[str] = ()
    """The tools of the tree's other agents whose results can hold what a stranger wrote."""

    messages: list[Message] = field(default_factory=list)
    """What this step adds to the transcript."""
    rationale: str = ""
    events: list[tuple[Event, JsonObject]] = field(default_factory=list)
    placeholders: dict[str, str] = field(default_factory=dict)
    guarded: dict[str, str] = field(default_factory=dict)
    """The results that guardrails changed, by call id."""

    status: Status | None = None
    output: Any = ""
    unmasked_output: Any = None
    """Of a typed output, which is masked as it is validated."""
    detail: str = ""
    answered: Sequence[str] = ()
    """The ids of the messages that its end answers."""
    _started: float = field(default_factory=time.monotonic)

    @property
    def agent(self) -> Agent:
        return self.active.live.agent

    @property
    def guardrails(self) -> Sequence[Guardrail]:
        """The agent's own, and those that keep a sub-agent from seeing personal data which its parent could not."""
        above = inherited(lineage.checks, self.agent.required_checks) if (lineage := self.active.run.lineage) else ()
        return [*self.agent.guardrails, *above]

    @property
    def unmet_checks(self) -> set[str]:
        """Those of the runs above a sub-agent that it does not have itself."""
        lineage = self.active.run.lineage
        return set(lineage.checks).difference(self.agent.required_checks) if lineage else set()

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.seen.append(message)
        self.retained = self.retained.after(message)
        self.count(size=self.counters.size + context.message_tokens(message))

    def restart(self, messages: list[Message]) -> None:
        """From now on the model gets these in place of everything so far."""
        self.seen = messages
        size = self.active.offered.tokens + sum(map(context.message_tokens, messages))
        self.count(size=size, base=ids.depth(self.id))

    def count(self, **changes: object) -> None:
        self.counters = self.counters.but(**changes)

    def clocked(self) -> Counters:
        """The counters, with this step's time so far."""
        return self.counters.but(seconds=self.counters.seconds + time.monotonic() - self._started)

    async def pause(self, seconds: float) -> None:
        """Wait for another run, which is no working time."""
        await asyncio.sleep(seconds)
        self._started += seconds

    def end(self, status: Status, detail: str = "", output: Any = "") -> None:
        self.status, self.detail, self.output = status, detail, output

    def entry(self) -> Entry:
        restart = (
            Restart(retained=self.retained, messages=tuple(self.seen))
            if self.counters.base == ids.depth(self.id)
            else None
        )
        return Entry(
            id=self.id,
            parent=self.before.head,
            at=self.store.now(),
            messages=tuple(self.messages),
            counters=self.clocked(),
            restart=restart,
        )
