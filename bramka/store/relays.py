"""Telling the runs above a sub-agent's of its approvals and effects, so that whoever follows one of them sees those."""

from bramka.core.base.data import JsonObject
from bramka.core.base.runs import Run
from bramka.core.records.audit import Event
from bramka.store import audit, rechecks, runs
from bramka.store.database import Tx

_WITHOUT_CONTENT = ("tool", "call_id", "approval_id", "expires_at", "is_question", "decision", "outcome", "repeats")


def append(tx: Tx, run: Run, event: Event, /, **details: object) -> None:
    """Add a record to a run's chain, and a note of it to each ancestor's."""
    audit.append(tx, run, event, **details)
    about: JsonObject = {name: details[name] for name in _WITHOUT_CONTENT if name in details}
    # A restore may have lost an ancestor.
    above = [found for ancestor in run.ancestors if (found := runs.get(tx, ancestor.run))]
    for ancestor in above:
        audit.append(tx, ancestor, Event.RUN_RELAYED, of=event, sub_agent=run.agent, sub_run=run.workflow_id, **about)
    if event.startswith("approval."):
        rechecks.add(tx, (ancestor.id for ancestor in above))
