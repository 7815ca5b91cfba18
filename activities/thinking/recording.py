"""Writing a step to the store: its entry, calls and audit records, in one transaction."""

from collections.abc import Sequence
from dataclasses import replace

from bramka.activities.thinking.step import Step
from bramka.activities.validation import CallValidator
from bramka.core.base.data import clip_bytes, clip_utf8
from bramka.core.base.ids import depth
from bramka.core.base.runs import Status
from bramka.core.base.steps import Ending, Proposal
from bramka.core.base.wire import MAX_OUTPUT_BYTES, Outcome
from bramka.core.conversation import own_values
from bramka.core.conversation.transcript import Entry
from bramka.core.gate.admission import Candidate
from bramka.core.privacy.masking import WITHHELD_UNCHECKED, Masker
from bramka.core.records.audit import Event
from bramka.store import (
    Tx,
    accounts,
    answers,
    audit,
    drafts,
    guarded,
    heard,
    ledger,
    runs,
    secrets,
    sub_answers,
    transcripts,
    trees,
)


def record(
    tx: Tx, step: Step, entry: Entry, calls: Sequence[Candidate], validator: CallValidator, stored: Masker, by: str
) -> tuple[Proposal, int]:
    """Gives a size of 0 if another attempt at this activity wrote the entry first. Its reply is the one that counts."""
    run, masker = step.active.run, validator.masker
    trees.lock(tx, run)
    if done := transcripts.proposal(tx, run.id, entry.id):
        accounts.release(tx, run)
        return done, 0
    if entry.counters.in_tree:
        untrusted = step.active.live.reading_outside_text()
        accounts.charge(tx, run, step.limits, step.before.counters, entry.counters, untrusted)
    learnt = masker.secrets - stored.secrets
    secrets.remember(tx, run.id, learnt)
    remark = step.rationale.strip() if (run.chat or run.stream) and not step.status else ""
    quoted = (learnt or step.status or remark) and not run.lineage  # A sub-agent's task is not the customer's words.
    written = own_values.written_by_customer(step.seen, step.retained.task) if quoted else ""
    answers.add_own(tx, run.id, own_values.own(learnt, written))
    if step.counters.updated != step.before.counters.updated:
        runs.save_manifest(tx, step.counters.updated, step.active.manifest)
    if step.active.turn_manifest and step.counters.manifest != step.before.counters.manifest:
        runs.save_turn_manifest(tx, run.id, step.active.turn_manifest)
    guarded.save(tx, run.id, step.placeholders, step.guarded)
    for event, details in step.events:
        audit.append(tx, run, event, **details)
    if step.agent.stream:
        drafts.clear(tx, run.id)
    if step.message and step.message != transcripts.TASK:
        heard.mark_read(tx, run, step.message, depth(entry.id))
    if remark:
        answers.save_remark(tx, run.id, entry.id, remark, masker, written)
        audit.append(tx, run, Event.REPLY_WRITTEN, entry=entry.id)
    for told in [*step.finished, *step.late]:
        if told.changes_state and told.state.outcome is Outcome.UNKNOWN:
            ledger.note(tx, run, told.id, lambda call: call.but(told_unknown=True))
    before = replace(step.before, counters=step.counters, turn_entries=transcripts.Ancestors(tx, run.id, entry.parent))
    proposal = validator.proposal(entry.id, step.rationale, ledger.admit(tx, run, calls, before))
    if step.status:
        output = step.output
        if run.lineage and not (run.previews and step.agent.previews):  # To its parent it is a tool's result.
            output = ""
        elif run.lineage:  # Its parent's guardrails have not seen it yet.
            output = WITHHELD_UNCHECKED if masker.hidden.whole_results else masker.for_results.json(output)
        if isinstance(output, str):
            output = clip_bytes(
                clip_utf8(masker.preview(output, MAX_OUTPUT_BYTES), MAX_OUTPUT_BYTES), 3 * MAX_OUTPUT_BYTES
            )
        if step.status is Status.COMPLETED:
            whole = step.output if step.unmasked_output is None else step.unmasked_output
            if run.lineage:
                sub_answers.save(tx, run.id, whole)
            else:
                answers.save(tx, run.id, entry.id, whole, output, masker, written)
        proposal = proposal.but(ending=Ending(status=step.status, output=output))
        about = {
            "turn": step.counters.turn,
            "entry": entry.id,
            "answers": step.answered,
            "steps": step.counters.turn_steps,
            "detail": masker.preview(step.detail, 2_000),
        }
        about |= step.counters.model_dump(include={"cost", "reflections"}, exclude_defaults=True)
        audit.append(tx, run, Event.TURN_ENDED, status=step.status, **about)
    runs.advance(tx, run.id, entry.id, by)
    return proposal, transcripts.append(tx, run.id, entry, proposal)
