"""One transcript entry in the making."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from bramka.activities.runtime import Scope
from bramka.activities.store import Store
from bramka.core import context, ids
from bramka.core.agent import Agent
from bramka.core.audit import Event
from bramka.core.calls import CallRecord
from bramka.core.data import JsonObject
from bramka.core.limits import Limits
from bramka.core.masking import Masker
from bramka.core.messages import Message
from bramka.core.runs import Status
from bramka.core.transcript import Entry, Gist, Restart, Tally, Transcript


@dataclass(kw_only=True)
class Step:
    """Nothing here is in the store until the step is recorded, in one transaction."""

    scope: Scope
    store: Store
    id: str
    before: Transcript
    limits: Limits
    masker: Masker
    tally: Tally
    gist: Gist
    seen: list[Message]
    """What the model is given."""
    finished: Sequence[CallRecord] = ()
    """The calls of the step before."""

    messages: list[Message] = field(default_factory=list)
    """What this step adds to the transcript."""
    rationale: str = ""
    events: list[tuple[Event, JsonObject]] = field(default_factory=list)
    placeholders: dict[str, str] = field(default_factory=dict)
    guarded: dict[str, str] = field(default_factory=dict)
    """The results that guardrails changed, by call id."""

    status: Status | None = None
    output: Any = ""
    detail: str = ""
    _started: float = field(default_factory=time.monotonic)

    @property
    def agent(self) -> Agent:
        return self.scope.live.agent

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.seen.append(message)
        self.gist = self.gist.after(message)
        self.count(size=self.tally.size + context.message_tokens(message))

    def restart(self, messages: list[Message]) -> None:
        """From now on the model gets these in place of everything so far."""
        self.seen = messages
        size = self.scope.manifest.tokens + sum(map(context.message_tokens, messages))
        self.count(size=size, base=ids.depth(self.id))

    def count(self, **changes: object) -> None:
        self.tally = self.tally.but(**changes)

    def clocked(self) -> Tally:
        """The tally, with this step's time so far."""
        return self.tally.but(seconds=self.tally.seconds + time.monotonic() - self._started)

    def end(self, status: Status, detail: str = "", output: Any = "") -> None:
        self.status, self.detail, self.output = status, detail, output

    def entry(self) -> Entry:
        restart = Restart(gist=self.gist, messages=tuple(self.seen)) if self.tally.base == ids.depth(self.id) else None
        return Entry(
            id=self.id,
            parent=self.before.head,
            at=datetime.now(UTC),
            messages=tuple(self.messages),
            tally=self.clocked(),
            restart=restart,
        )
