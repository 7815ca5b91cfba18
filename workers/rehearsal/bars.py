"""When standing denials and suspended allowances were in force, by the audit log."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from itertools import product

from bramka.core.gate.call_record import NO_TENANT, CallRecord, Denial
from bramka.core.gate.people import Viewer
from bramka.core.records.audit import STORE_CHAIN, Event
from bramka.store import Tx, audit

_DENIALS = (Event.DENIAL_ADDED, Event.DENIAL_LIFTED)
_SUSPENSIONS = (Event.ALLOWANCE_SUSPENDED, Event.ALLOWANCE_RESTORED)

_Key = tuple[str, str, str | None]
"""An agent, a tool and a tenant."""


class Bars:
    """People set and lift these, so a simulation takes them as they were."""

    def __init__(self, tx: Tx, viewer: Viewer) -> None:
        self._denials: dict[_Key, list[tuple[datetime, bool]]] = defaultdict(list)
        self._suspensions: dict[_Key, list[tuple[datetime, bool]]] = defaultdict(list)
        # A denial of all tenants stops this viewer's calls too, and nothing of it is shown.
        for record in map(audit.parse, audit.rows(tx, audit.Search(run=STORE_CHAIN, events=_DENIALS))):
            key = record["agent"], record["tool"], record.get("tenant")
            self._denials[key].append((datetime.fromisoformat(record["at"]), record["event"] == Event.DENIAL_ADDED))
        for record in map(audit.parse, audit.rows(tx, audit.Search(viewer=viewer, events=_SUSPENSIONS))):
            key, begins = (record["agent"], record["tool"], record.get("tenant")), record["event"] == _SUSPENSIONS[0]
            self._suspensions[key].append((datetime.fromisoformat(record["at"]), begins))

    def denial(self, call: CallRecord, at: datetime) -> Denial | None:
        if not self._denials:
            return None
        for key in product((call.agent, *call.on_behalf_of, "*"), (call.tool, "*"), (None, call.tenant or NO_TENANT)):
            if key in self._denials and _in_force(self._denials[key], at):
                return Denial(agent=key[0], tool=key[1], tenant=key[2], by="", reason="", at=at)
        return None

    def suspended(self, call: CallRecord, at: datetime) -> bool:
        keys = ((agent, call.tool, call.tenant) for agent in (call.agent, *call.on_behalf_of))
        return bool(self._suspensions) and any(_in_force(self._suspensions.get(key, []), at) for key in keys)


def _in_force(changes: list[tuple[datetime, bool]], at: datetime) -> bool:
    count = bisect_right(changes, (at, True))
    return count > 0 and changes[count - 1][1]
