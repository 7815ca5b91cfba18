"""A run that starts with an ended run's conversation."""

from bramka.core.base import ids
from bramka.core.base.data import canonical
from bramka.core.base.errors import InvalidInput, NotFound
from bramka.core.base.messages import Message, Observation, Observations, Reply
from bramka.core.base.runs import Run
from bramka.core.base.steps import Proposal
from bramka.core.conversation import context
from bramka.core.conversation.transcript import Counters, Entry
from bramka.store import answers, calls, erased, guarded, runs, secrets, transcripts
from bramka.store.database import Tx

_FOLLOWS = "The outcome follows in a later message."


def source(tx: Tx, run: Run, workflow_id: str) -> str:
    """The run that `run` may continue under this id. Raises `NotFound` or `InvalidInput`."""
    own = "workflow_id = ? AND namespace = ? AND id <> ? ORDER BY started_at DESC LIMIT 1"
    row = next(iter(runs.rows(tx, own, workflow_id, run.namespace, run.id)), None)
    # Another tenant's run is not even said to exist.
    if row is None or row.run.tenant != run.tenant or row.run.workflow_type != run.workflow_type:
        raise InvalidInput(f"There is no run {workflow_id!r} to continue.")
    if row.run.lineage:
        raise InvalidInput(f"Run {workflow_id!r} is a sub-agent's. Continue {row.run.ancestors[0].workflow_id!r}.")
    if row.ended_at is None:  # It may have been terminated a moment ago, so this error is tried again.
        raise NotFound(f"There is no ended run {workflow_id!r} to continue: it is still going.")
    if erased.is_erased(tx, row.run.id):
        raise InvalidInput(f"Run {workflow_id!r} was erased, so it cannot be continued.")
    if (row.run.agent, canonical(row.run.context)) != (run.agent, canonical(run.context)):
        raise InvalidInput(f"Run {workflow_id!r} can be continued only with the same agent and context.")
    return row.run.id


def first_entry(run: Run) -> str:
    return ids.entry_id("", run.id) if run.continues else ""


def copy(tx: Tx, run: Run, earlier: str, size: int) -> None:
    """Give a new run what the earlier one's model last had, and the values that are masked in it.

    `size` is the tokens of the new run's instructions and tools.
    """
    tx.execute("INSERT INTO bramka_continuations (run, continues) VALUES (?, ?)", run.id, earlier)
    secrets.remember(tx, run.id, secrets.masker(tx, earlier).secrets)
    answers.add_own(tx, run.id, answers.own_of(tx, earlier))
    guarded.copy_placeholders(tx, earlier, run.id)
    before = transcripts.load(tx, earlier, runs.latest(tx, earlier).head)
    # Signed thinking is bound to the instructions and tools that the earlier run had.
    messages: list[Message] = [m.but(native=None) if isinstance(m, Reply) else m for m in before.messages]
    # Results that the model never got pass the guardrails in the first step, as late results do.
    if unheard := calls.of_step(tx, earlier, before.head):
        results = (Observation(id=call.provider_id, tool=call.tool, text=_FOLLOWS) for call in unheard)
        messages.append(Observations(results=tuple(results)))
    counters = Counters(
        size=size + sum(map(context.message_tokens, messages)),
        personal_data=before.counters.personal_data,
        pending=dict.fromkeys([*before.counters.pending, *(call.id for call in unheard)], ""),
    )
    entry = Entry(id=first_entry(run), parent="", at=tx.now(), messages=tuple(messages), counters=counters)
    transcripts.append(tx, run.id, entry, Proposal(entry=entry.id))


def of_run(tx: Tx, run: str) -> list[str]:
    """The runs that hold a copy of this one's conversation, at first hand."""
    return [one for (one,) in tx.rows("SELECT run FROM bramka_continuations WHERE continues = ?", run)]
