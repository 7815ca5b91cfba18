"""The transcript: immutable entries, one for each step, each naming its parent. A reset makes a branch."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from operator import not_
from typing import Annotated

from pydantic import Field

from bramka.core.base.data import stored_as
from bramka.core.base.messages import Message, Reply, Stop, Usage, UserMessage
from bramka.core.base.stored import Stored
from bramka.core.conversation.context import starts_turn


class Counters(Stored):
    """A run's counters, as they stand after one entry."""

    turn: int = 0
    steps: int = 0
    usage: Usage = Usage()
    turn_steps: int = 0
    reads: dict[str, int] = Field(default_factory=dict)
    """In this turn, by tool. Effects are counted in the ledger."""
    unreadable: int = 0
    """Replies in a row that could not be read."""
    corrections: int = 0
    """Answers in this turn that went back for their form."""
    reflections: int = 0
    """Drafts in this turn that a reflection sent back."""
    trail: tuple[str, ...] = ()
    """A hash of each of this turn's latest steps, to notice circling."""

    seconds: float = 0
    """Working time."""
    cost: float | None = None
    """In US dollars. Counted only under a money budget."""
    personal_data: bool = False
    """The privacy router has found some."""

    size: int = 0
    """The tokens in a request made now."""
    manifest: Annotated[str, Field(exclude_if=not_)] = ""
    """What the model is offered in this turn, where functions of the context decide that."""
    updated: Annotated[str, Field(exclude_if=not_)] = ""
    """The manifest that a chat has taken up in place of the one that it began with."""
    version: Annotated[str, Field(exclude_if=not_)] = ""
    """Of the code that it last took up."""
    base: int = 0
    """The depth of the latest entry with a `restart`."""
    overflows: int = 0
    """Requests in a row that were too long for the model."""
    must_compact: Annotated[bool, stored_as("cramped")] = False
    """The last of them has not been answered with a compaction yet."""

    heard: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """The ids of the messages that the model has been given, and has not answered."""
    pending: Annotated[dict[str, str], Field(exclude_if=not_)] = Field(default_factory=dict)
    """The calls whose result the model knows only as pending, each with the message that led to it."""
    carried: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """The calls that were pending as this turn began."""
    in_tree: Annotated[bool, Field(exclude_if=not_)] = False
    """It is a sub-agent's, or may have some, so the store holds what it spends against the others'."""

    def next_turn(self) -> "Counters":
        return self.resumed().but(turn=self.turn + 1, reads={})

    def resumed(self) -> "Counters":
        """For the answer to a late result. Only a message gives the model's calls new room."""
        return self.but(turn_steps=0, unreadable=0, corrections=0, reflections=0, trail=())

    @property
    def answered(self) -> tuple[str, ...]:
        """The messages that a turn answers by ending now. One whose call is pending gets a later answer."""
        return tuple(message for message in self.heard if message not in self.pending.values())

    def replied(self, reply: Reply) -> "Counters":
        return self.but(
            steps=self.steps + 1,
            turn_steps=self.turn_steps + 1,
            unreadable=self.unreadable + 1 if reply.stop is Stop.UNREADABLE else 0,
            overflows=self.overflows if reply.stop is Stop.CONTEXT_FULL else 0,
        )

    def observed(self, reads: Iterable[str], seconds: float) -> "Counters":
        """After a step's calls. `reads` has the tool of each read that ran."""
        return self.but(reads=dict(Counter(reads) + Counter(self.reads)), seconds=self.seconds + seconds)


class Retained(Stored):
    """What outlasts the messages that a model is no longer given."""

    task: str = ""
    message: str = ""
    """The one that started the current turn."""
    summary: str = ""
    recent: str = ""
    """The latest steps, as the last compaction retold them."""

    def after(self, message: Message) -> "Retained":
        if isinstance(message, UserMessage) and starts_turn(message):
            return self.but(task=self.task or message.text, message=message.text)
        return self


class Restart(Stored):
    """All that the model is given after a compaction, or once the window has moved. No earlier entry is needed."""

    retained: Annotated[Retained, stored_as("gist")]
    messages: tuple[Message, ...]


class Entry(Stored):
    """What one step added: the results or the message that the model was given, and its reply."""

    id: str
    parent: str
    at: datetime
    messages: tuple[Message, ...] = ()
    counters: Annotated[Counters, stored_as("tally")]
    restart: Restart | None = None


@dataclass(frozen=True)
class Transcript:
    """One branch, as the model is given it: from the latest restart to `head`."""

    head: str = ""
    messages: tuple[Message, ...] = ()
    counters: Counters = field(default_factory=Counters)
    retained: Retained = field(default_factory=Retained)
    turn_entries: Container[str] = ()
    """Holds the id of an entry of this turn if it lies on this branch. The store answers that when it admits calls."""
    size: int = 1
    """Roughly, in bytes."""

    def then(self, entry: Entry, size: int) -> "Transcript":
        if entry.restart:
            return Transcript(entry.id, entry.restart.messages, entry.counters, entry.restart.retained, size=size)
        retained = reduce(Retained.after, entry.messages, self.retained)
        return Transcript(entry.id, self.messages + entry.messages, entry.counters, retained, size=self.size + size)
