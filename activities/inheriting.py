"""What a sub-agent's run takes from its parent. It all comes from the store, so no model or caller can change it."""

from typing import NamedTuple

from temporalio import activity

from bramka.activities.runtime import Runtime
from bramka.activities.validation import context_digest
from bramka.core.base import ids
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import InvalidInput
from bramka.core.base.limits import Limits
from bramka.core.base.runs import Ancestor, Lineage, Run
from bramka.core.base.steps import Begin
from bramka.core.conversation.manifest import Manifest
from bramka.core.conversation.transcript import Counters
from bramka.core.gate.call_record import CallRecord
from bramka.core.records.audit import Event
from bramka.store import Tx, accounts, audit, calls, runs, transcripts, trees


class Parent(NamedTuple):
    run: Run
    call: CallRecord
    """The one that delegates."""
    manifest: Manifest
    counters: Counters
    limits: Limits
    context: JsonObject
    """With the fields of the root's that the parent's own model leaves out."""

    def request(self, sent: Begin) -> Begin:
        run = self.run
        sent = sent.but(tenant=run.tenant, starter=run.starter, triggered_by=run.triggered_by, context=self.context)
        return sent.but(task=self.call.arguments["task"], limits=self.limits.model_dump(mode="json"))

    def child(self, run: Run, key: bytes) -> Run:
        parent, above = self.run, self.run.lineage
        link = Ancestor(run=parent.id, workflow_id=parent.workflow_id, agent=parent.agent, call=self.call.id)
        lineage = Lineage(
            ancestors=(*parent.ancestors, link),
            turn=self.call.turn,
            depth=above.depth if above else ids.depth(self.call.entry),
            context_digest=context_digest(key, parent),
            per_turn=self.manifest.bounding(above.per_turn if above else {}),
            checks=tuple(sorted({*self.manifest.required_checks, *(above.checks if above else ())})),
            carried=above.carried if above else (*self.counters.carried, *self.counters.pending),
            personal_data=self.counters.personal_data,
            notifies_as=run.agent if run.channels else above.notifies_as if above else parent.agent,
        )
        return run.but(
            lineage=lineage, channels=run.channels or parent.channels, previews=run.previews and parent.previews
        )


async def parent_of(runtime: Runtime, request: Begin) -> Parent | None:
    """Raises `InvalidInput` unless the run is the very one that its parent started for the call."""
    return (
        await runtime.store.read(_parent, request, activity.info().workflow_id or "") if request.delegated_by else None
    )


def attach(tx: Tx, run: Run) -> None:
    """Call this just before a new sub-agent's run is recorded."""
    call = calls.get(tx, run.ancestors[-1].call)
    if not call.state.open or trees.child_of(tx, call.id):
        raise InvalidInput(f"Nothing ran: run {run.ancestors[-1].workflow_id} does not wait for this sub-agent.")
    about = {"call_id": call.id, "tool": call.tool, "sub_agent": run.agent, "sub_run": run.workflow_id}
    audit.append(tx, runs.require(tx, call.run), Event.RUN_DELEGATED, **about)


def _parent(tx: Tx, request: Begin, workflow_id: str) -> Parent:
    refusal = InvalidInput(
        "Nothing ran: delegated_by is for a parent run to set, and this run's parent has no such call."
    )
    call = calls.find(tx, request.delegated_by or "")
    if call is None or not call.delegates or not call.arguments:
        raise refusal
    run, entry = runs.require(tx, call.run), transcripts.entry(tx, call.run, call.entry)
    manifest, account = runs.manifest(tx, call.manifest or run.manifest), accounts.of_run(tx, run.id)
    expected = (run.workflow_id, ids.child_workflow_id(run.workflow_id, call.id), manifest.tools[call.tool].agent)
    if entry is None or account is None or (request.parent_workflow, workflow_id, request.agent) != expected:
        raise refusal
    return Parent(run, call, manifest, entry.counters, account.limits, runs.require(tx, run.root).context | run.context)
