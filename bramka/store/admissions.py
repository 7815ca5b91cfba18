"""What admission made of each call, and finding calls by their values."""

from typing import Literal

from bramka.core.gate.admission import Admission
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.values import value_key
from bramka.store.database import Tx

Stage = Literal["proposal", "claim"]

WITH_VALUES = "SELECT call_id FROM bramka_admissions WHERE value_key = ? AND value_key <> ''"
"""The ids of the calls with a value key. Those that the first release admitted are not among them."""


def add(tx: Tx, call: CallRecord, stage: Stage, admission: Admission, values: str = "") -> None:
    """The caller masks the reason."""
    tx.execute(
        "INSERT INTO bramka_admissions (call_id, stage, run, value_key, digest, body) VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (call_id, stage) DO UPDATE SET body = excluded.body",
        *(call.id, stage, call.run, values, values and call.digest, admission),
    )


def change_values(tx: Tx, call: CallRecord, values: str) -> None:
    sql = "UPDATE bramka_admissions SET value_key = ?, digest = ? WHERE call_id = ? AND stage = 'proposal'"
    tx.execute(sql, values, call.digest, call.id)


def spellings(tx: Tx, call_id: str) -> set[str]:
    """The digests of the calls that have this one's values. It skips from one to the next, however many share each."""
    rows = tx.rows(
        "WITH RECURSIVE found (key, digest) AS ("
        " SELECT value_key, CAST('' AS TEXT) FROM bramka_admissions WHERE call_id = ? AND stage = 'proposal'"
        " UNION ALL SELECT key, ("
        "  SELECT digest FROM bramka_admissions WHERE value_key = key AND value_key <> '' AND digest > found.digest"
        "  ORDER BY digest LIMIT 1"
        " ) FROM found WHERE digest IS NOT NULL"
        ") SELECT digest FROM found WHERE digest <> ''",
        call_id,
    )
    return {digest for (digest,) in rows}


def of_call(tx: Tx, call_id: str, stage: Stage = "proposal") -> Admission | None:
    return tx.one(Admission, "SELECT body FROM bramka_admissions WHERE call_id = ? AND stage = ?", call_id, stage)


def values_of(tx: Tx, call: CallRecord) -> str:
    """A call's value key. For a call that the first release admitted, it is worked out now."""
    stored: str | None = tx.value(
        "SELECT value_key FROM bramka_admissions WHERE call_id = ? AND stage = 'proposal'", call.id
    )
    return stored or value_key(tx.key, call.tool, call.arguments, call.tenant)


def blank(tx: Tx, run: str) -> None:
    """Remove the reasons, which may quote a rule's words about a customer."""
    for call_id, stage in tx.rows(
        "SELECT call_id, stage FROM calls JOIN bramka_admissions ON call_id = id WHERE calls.run = ?", run
    ):
        if admission := of_call(tx, call_id, stage):
            sql = "UPDATE bramka_admissions SET body = ? WHERE call_id = ? AND stage = ?"
            tx.execute(sql, admission.but(reason=""), call_id, stage)
