"""Writing a step to the store: its entry, calls and audit records, in one transaction."""

from collections.abc import Sequence
from dataclasses import replace

from bramka.activities.store import Tx, audit, guarded, ledger, runs, secrets, transcripts
from bramka.activities.thinking.step import Step
from bramka.activities.vetting import Vetting
from bramka.core.audit import Event
from bramka.core.calls import CallRecord
from bramka.core.data import clip_bytes
from bramka.core.masking import Masker
from bramka.core.steps import Ending, Proposal
from bramka.core.transcript import Entry
from bramka.core.wire import MAX_OUTPUT_BYTES


def record(
    tx: Tx, step: Step, entry: Entry, calls: Sequence[CallRecord], vetting: Vetting, stored: Masker, by: str
) -> tuple[Proposal, int]:
    """Gives a size of 0 if another attempt at this activity wrote the entry first. Its reply is the one that counts."""
    run, masker = step.scope.run, vetting.masker
    tx.lock(run.id)
    if done := transcripts.proposal(tx, run.id, entry.id):
        return done, 0
    secrets.remember(tx, run.id, masker.secrets - stored.secrets)
    guarded.keep(tx, run.id, step.placeholders, step.guarded)
    for event, details in step.events:
        audit.append(tx, run, event, **details)
    before = replace(step.before, tally=step.tally, turn_entries=transcripts.Ancestors(tx, run.id, entry.parent))
    proposal = vetting.proposal(entry.id, step.rationale, ledger.admit(tx, run, calls, before, step.limits.approvals))
    if step.status:
        output = step.output
        if isinstance(output, str):
            output = clip_bytes(masker.preview(output, MAX_OUTPUT_BYTES), MAX_OUTPUT_BYTES)
        proposal = proposal.but(ending=Ending(status=step.status, output=output))
        about = {"turn": step.tally.turn, "steps": step.tally.turn_steps, "detail": masker.preview(step.detail, 2_000)}
        about |= step.tally.model_dump(include={"cost", "reflections"}, exclude_defaults=True)
        audit.append(tx, run, Event.TURN_ENDED, status=step.status, **about)
    runs.advance(tx, run.id, entry.id, by)
    return proposal, transcripts.append(tx, run.id, entry, proposal)
