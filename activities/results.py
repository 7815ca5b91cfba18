"""Recording what a tool returned. Masking grows with a run's sensitive values, so it is done before the transaction."""

from collections.abc import Callable
from functools import partial

from bramka.core.base.runs import Run
from bramka.core.gate.call_record import CallRecord
from bramka.core.privacy.masking import Masker
from bramka.store import Store, Tx, calls, ledger, secrets, trees
from bramka.store.store import retry_outages

_TRIES = 3
"""After so many, each outdated by another call's values, the transaction does the masking."""


async def record(
    store: Store,
    run: Run,
    call_id: str,
    rule: Callable[[CallRecord], CallRecord],
    *,
    text: str,
    found: frozenset[str],
    known: Masker,
    durably: bool = True,
) -> CallRecord:
    """Apply a rule that gives a call a result with this `text`, in which the sensitive values `found` are."""

    def unless_outdated(tx: Tx, known: Masker, preview: calls.Preview) -> CallRecord | None:
        trees.lock(tx, run)
        if not secrets.replace(tx, run.id, known, preview.masker):
            return None
        return ledger.change(tx, run, call_id, rule, preview=preview)

    write = store.write_durably if durably else store.write
    for _ in range(_TRIES if found or known.secrets else 0):
        await secrets.prepare(masker := known.knowing(found))
        preview = await secrets.off_loop(masker, partial(calls.preview_of, text, masker))
        if recorded := await retry_outages(partial(write, unless_outdated, known, preview)):
            return recorded
        known = await retry_outages(partial(store.read, secrets.masker, run.id))
    return await retry_outages(partial(write, ledger.change, run, call_id, rule, found))
