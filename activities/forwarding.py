"""Decisions on a sub-agent's approvals, which may be sent to its own workflow or to any above it.

Whichever of those workflows judges one reads the others' histories first, so they count in the order of their times.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from temporalio.client import Client, WorkflowExecutionDescription

from bramka.activities import signals
from bramka.activities.not_found import describe
from bramka.core.base.runs import Run
from bramka.store import Store, Tx, approvals, decisions, runs, trees
from bramka.store.decisions import Signal

_POLL_SECONDS = 0.05


def by_owner(tx: Tx, run: Run, found: Iterable[Signal]) -> dict[str, list[Signal]]:
    """A run's signals, by the run that each is for: its own, or a sub-agent's."""
    owned = defaultdict[str, list[Signal]](list)
    for signal in found:
        gate = approvals.get(tx, signal.approval_id) if signal.name in signals.ON_APPROVALS else None
        owned[gate.run if gate and gate.root and trees.is_within(tx, gate.run, run.id) else run.id].append(signal)
    return owned


async def with_others(client: Client, store: Store, owner: Run, found: Sequence[Signal], read: Run) -> list[Signal]:
    """What the history of `read` has for a sub-agent's run, with what the other histories have, oldest first."""
    known = {gate.shown.approval_id: gate.opened_at for gate in await store.read(approvals.of_run, owner.id)}
    # A restore may have lost some of them.
    tree = [await store.read(runs.get, one) for one in (owner.id, *(above.run for above in owner.ancestors)) if known]

    async def sent_to(*skipped: str) -> list[Signal]:
        asked = [run for run in tree if run and run.id not in skipped]
        sent = [signal for run in asked for signal in await _sent_to(client, run, min(known.values()))]
        return [signal for signal in sent if signal.approval_id in known]

    merged = {signal.id: signal for signal in [*found, *await sent_to(read.id)]}
    newest = max(merged.values(), key=lambda signal: signal.at, default=None)
    if newest and newest not in found and not await store.read(decisions.judged, owner.id, newest):
        # An earlier one may have come to a history just after that was read.
        merged |= {signal.id: signal for signal in await sent_to() if signal.at <= newest.at}
    return sorted(merged.values(), key=lambda signal: signal.at)


async def _flushed(client: Client, run: Run) -> WorkflowExecutionDescription | None:
    """Wait out a workflow task that is under way, so that the history has every signal that was sent before now."""
    latest = await describe(client, run)
    since = latest and signals.held_since(latest)
    while since and latest and signals.held_since(latest) == since:
        await asyncio.sleep(_POLL_SECONDS)
        latest = await describe(client, run)
    return latest


async def _sent_to(client: Client, run: Run, since: datetime) -> list[Signal]:
    latest = await _flushed(client, run)
    return await signals.read_since(client, run.workflow_id, latest.run_id, since) if latest else []
