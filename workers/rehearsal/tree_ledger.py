"""What the earlier steps of a run, and of the other runs of its tree, would have left in the ledger."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from bramka.core.base.ids import depth
from bramka.core.base.runs import Run
from bramka.core.gate.call_record import CallRecord, CallState


class Fate(NamedTuple):
    """What would have come of a state-changing call."""

    call: CallRecord
    values: str
    settled_at: datetime

    def as_of(self, moment: datetime) -> CallRecord:
        return self.call if self.settled_at <= moment else self.call.but(state=CallState.PROPOSED, started_at=None)


class TreeLedger:
    """A turn is the root's.

    Attributes:
        effects: By turn and tool.
        by_id: The same, by their recorded ids.
        turned_down: When a call of each tool was first turned down.
        unstarted: The recorded ids of the calls to sub-agents that would be refused.
    """

    def __init__(self, approvals: Mapping[str, int]) -> None:
        """`approvals` has each run's limit on requests for a decision."""
        self.effects: dict[tuple[int, str], list[Fate]] = defaultdict(list)
        self.by_id: dict[str, Fate] = {}
        self.turned_down: dict[str, datetime] = {}
        self.unstarted: set[str] = set()
        self._approvals = approvals
        self._asked: Counter[tuple[str, int]] = Counter()
        self._reads: dict[tuple[int, str], dict[str, list[int]]] = defaultdict(dict)
        self._below: dict[str, list[Fate]] = defaultdict(list)

    def add_effect(self, run: Run, ids: set[str], fate: Fate) -> None:
        self.by_id |= dict.fromkeys(ids, fate)
        for ancestor in run.ancestors:
            self._below[ancestor.call].append(fate)

    def carried(self, call_id: str, turn: int) -> list[Fate]:
        """A pending call, or else the effects that its sub-agent had in other turns."""
        below = (fate for fate in self._below.get(call_id, ()) if fate.call.turn != turn)
        return [fate] if (fate := self.by_id.get(call_id)) else list(below)

    def add_read(self, call: CallRecord) -> None:
        self._reads[call.turn, call.tool].setdefault(call.run, []).append(depth(call.entry))

    def reads(self, call: CallRecord) -> int:
        """How many of its tool have run in its turn."""
        by_run, level = self._reads[call.turn, call.tool], depth(call.entry)
        while (own := by_run.get(call.run)) and own[-1] >= level:  # A reset has undone them.
            own.pop()
        return sum(map(len, by_run.values()))

    def add_asked(self, run: Run, turn: int, count: int) -> None:
        for one in _line(run):
            self._asked[one, turn] += count

    def asked(self, run: Run, turn: int) -> int:
        """As many of the run's own limit as leaves it no more room than any run above it has."""
        return max(self._asked[one, turn] + self._approvals[run.id] - self._approvals[one] for one in _line(run))


def _line(run: Run) -> list[str]:
    return [*(ancestor.run for ancestor in run.ancestors), run.id]
