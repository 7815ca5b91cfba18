"""What admission made of each call, and finding calls by their values."""

from datetime import datetime
from typing import Literal

from bramka.core.gate.admission import Admission
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.values import value_key
from bramka.store.database import Tx

Stage = Literal["proposal", "claim"]

WITH_VALUES = "SELECT call_id FROM bramka_admissions WHERE value_key = ? AND value_key <> ''"
"""The ids of the calls with a value key. Those that the first release admitted are not among them."""


def add(tx: Tx, call: CallRecord, stage: Stage, admission: Admission, values: str = "") -> None:
    """The caller masks the reason."""
    tx.execute(
        "INSERT INTO bramka_admissions (call_id, stage, run, value_key, body, effect_at, is_unknown)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (call_id, stage) DO UPDATE SET body = excluded.body",
        *(call.id, stage, call.run, values, admission, *(_effect(call) if values else (None, False))),
    )


def follow(tx: Tx, before: CallRecord, call: CallRecord) -> None:
    """Keep the index of effects by value in step with a call."""
    if _effect(call) != _effect(before):
        sql = "UPDATE bramka_admissions SET effect_at = ?, is_unknown = ? WHERE call_id = ? AND stage = 'proposal'"
        tx.execute(sql, *_effect(call), call.id)


def _effect(call: CallRecord) -> tuple[datetime | None, bool]:
    return None if call.state is CallState.FAILED else call.started_at, call.state is CallState.UNKNOWN


def change_values(tx: Tx, call: CallRecord, values: str) -> None:
    tx.execute("UPDATE bramka_admissions SET value_key = ? WHERE call_id = ? AND stage = 'proposal'", values, call.id)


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
