"""A recorded run as the part that the outside world played in it: its messages, and its calls' results."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import inf

from bramka.activities.thinking.guarding import WITHHELD
from bramka.core.base.messages import Message, UserMessage
from bramka.core.base.runs import Status
from bramka.core.base.steps import WITHDRAW_TOOL
from bramka.core.conversation.context import starts_turn
from bramka.core.conversation.transcript import Entry
from bramka.core.definitions.results import PAGING_TOOL
from bramka.core.gate.call_record import CallState
from bramka.core.privacy import personal
from bramka.core.records.recording import RecordedCall, Recording

BUILT_IN = (PAGING_TOOL, WITHDRAW_TOOL)
"""They work on the run's own record, by ids that differ in a replay, and reach nothing outside it."""

Moment = tuple[float, float]
"""The number of a cue, and of a step after it."""
NEVER: Moment = (inf, inf)


@dataclass(frozen=True)
class Cue:
    """What set the model going: a message, or else the result of a call that was pending."""

    message: str | None
    status: str | None
    """How its turn ended. `None` if another cue came while a call waited."""


@dataclass(frozen=True, eq=False)
class Line:
    """A recorded call, and when in the conversation it came."""

    call: RecordedCall
    cue: int
    heard: Moment
    """When the model got its result."""
    taken_back: bool
    """The model itself withdrew it."""

    @property
    def took_effect(self) -> bool:
        return self.call.final.started_at is not None and self.call.final.state is not CallState.FAILED


class Script:
    """The run's latest branch, up to the end of its last finished turn.

    Attributes:
        opening: The conversation that it continued, if any.
        entries: Its own steps.
        moments: When each of them came.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        entries = list(takewhile(self._was_let_in, recording.branch(recording.head)))
        while entries and entries[-1].id not in recording.endings:
            entries.pop()
        self.opening = entries.pop(0) if entries and recording.run.continues else None
        self.entries = entries
        self.cues: list[Cue] = []
        self.moments = [self._place(entry) for entry in entries]
        self.lines = self._lines(self.moments)

    @property
    def is_chat(self) -> bool:
        return self.recording.run.chat or len(self.cues) > 1

    @property
    def briefings(self) -> list[str]:
        return [json.loads(note.text.partition("\n")[2]) for note in self._notes() if _is_briefing(note)]

    @property
    def late_results(self) -> list[Message]:
        """Those of the run that it continued, which its first step got."""
        return [note for note in self._notes() if not _is_briefing(note)]

    def _notes(self) -> list[UserMessage]:
        first = takewhile(lambda message: not starts_turn(message), self.entries[0].messages)
        return [message for message in first if isinstance(message, UserMessage)]

    def _was_let_in(self, entry: Entry) -> bool:
        """A message that a guardrail kept from the model is given to none."""
        return self.recording.endings.get(entry.id) != Status.BLOCKED or _message(entry) != WITHHELD

    def _place(self, entry: Entry) -> Moment:
        parent, message = self.recording.entries.get(entry.parent), _message(entry)
        left_waiting = parent and entry.counters.pending.keys() - parent.counters.pending.keys()
        if message is not None or left_waiting or not self.cues or entry.parent in self.recording.endings:
            self.cues.append(Cue(message and self._as_sent(message), None))
            self._step = 0
        else:
            self._step += 1
        self.cues[-1] = Cue(self.cues[-1].message, self.recording.endings.get(entry.id))
        return len(self.cues) - 1, self._step

    def _as_sent(self, message: str) -> str:
        """With its personal data back, so that today's guardrails mask it and route by it as a worker's would."""
        if self.recording.run.lineage:  # Its task is a model's words, which never held the data.
            return message
        values = self.recording.placeholders
        return personal.PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), message)

    def _lines(self, moments: Sequence[Moment]) -> list[Line]:
        places = {entry.id: place for place, entry in enumerate(self.entries)}
        calls = [call for call in self.recording.calls if call.record.entry in places]
        withdrawals = (c.record for c in calls if (c.record.tool, c.record.state) == (WITHDRAW_TOOL, CallState.DONE))
        withdrawn = {record.arguments.get("approval_id") for record in withdrawals}

        def line(call: RecordedCall) -> Line:
            place, ids = places[call.record.entry], call.ids
            later = range(place + 1, len(self.entries))
            heard = next((moments[n] for n in later if ids.isdisjoint(self.entries[n].counters.pending)), NEVER)
            taken_back = any(approval.shown.approval_id in withdrawn for approval in call.approvals)
            return Line(call, int(moments[place][0]), heard, taken_back)

        return [line(call) for call in calls if call.record.digest and call.record.tool not in BUILT_IN]


def _message(entry: Entry) -> str | None:
    return next((m.text for m in entry.messages if isinstance(m, UserMessage) and starts_turn(m)), None)


def _is_briefing(note: UserMessage) -> bool:
    return note.text.startswith("A briefing for this run")
