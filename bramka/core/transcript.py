"""The transcript: immutable entries, one for each step, each naming its parent. A reset makes a branch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from bramka.core.calls import CallRecord, CallState
from bramka.core.data import Frozen
from bramka.core.messages import Message, Reply, Usage
from bramka.core.tools import Risk


class Tally(Frozen):
    """A run's counters, as they stand after one entry."""

    turn: int = 0
    steps: int = 0
    usage: Usage = Usage()
    turn_steps: int = 0
    reads: dict[str, int] = Field(default_factory=dict)
    """In this turn, by tool. Effects are counted in the ledger."""
    unreadable: int = 0
    """Replies in a row that could not be read."""

    def next_turn(self) -> "Tally":
        return self.but(turn=self.turn + 1, turn_steps=0, reads={}, unreadable=0)

    def replied(self, reply: Reply) -> "Tally":
        return self.but(steps=self.steps + 1, turn_steps=self.turn_steps + 1, usage=self.usage + reply.usage)

    def observed(self, calls: Sequence[CallRecord]) -> "Tally":
        ran = Counter(c.tool for c in calls if c.risk is Risk.READ and c.state in (CallState.DONE, CallState.FAILED))
        return self.but(reads=dict(ran + Counter(self.reads)))


class Entry(Frozen):
    """What one step added: the results or the message that the model was given, and its reply."""

    id: str
    parent: str
    at: datetime
    messages: tuple[Message, ...] = ()
    tally: Tally


@dataclass(frozen=True)
class Transcript:
    """One branch, from the first entry to `head`."""

    head: str = ""
    messages: tuple[Message, ...] = ()
    tally: Tally = field(default_factory=Tally)
    turn_entries: frozenset[str] = frozenset()
    size: int = 1
    """Roughly, in bytes."""

    def then(self, entry: Entry, size: int) -> "Transcript":
        earlier = self.turn_entries if entry.tally.turn == self.tally.turn else frozenset()
        return Transcript(entry.id, self.messages + entry.messages, entry.tally, earlier | {entry.id}, self.size + size)
