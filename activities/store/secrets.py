"""The sensitive values that a run has met."""

import json
from collections.abc import Iterable

from bramka.activities.store.database import Tx
from bramka.core.ids import fingerprint
from bramka.core.masking import Masker


def remember(tx: Tx, run: str, values: Iterable[str]) -> None:
    for value in values:
        sql = "INSERT INTO secrets VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, run, fingerprint(run, value), json.dumps(value))


def masker(tx: Tx, run: str) -> Masker:
    return Masker(frozenset(json.loads(body) for (body,) in tx.rows("SELECT body FROM secrets WHERE run = ?", run)))
