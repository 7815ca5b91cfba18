"""What quotas have spent. An amount is reserved in its admission's transaction, and counts until its call ends.

From then it stays spent for the quota's period if the call is done or unknown, and is given back otherwise.

A tenant's calls take turns from `_lock` to their commit, so what a transaction does after it sets a busy quota's rate.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import NamedTuple

from bramka.core.base.data import timestamp
from bramka.core.gate.allowing import EXACT, AllowanceTerms, QuotaShare
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.records.stats import QuotaLeft
from bramka.store.database import Tx, conditions

_COUNTING = (CallState.PROPOSED, CallState.CLAIMED, CallState.DONE, CallState.UNKNOWN)
_END = (
    "UPDATE bramka_quota_uses SET ended_at = ? WHERE call_id = ? AND NOT EXISTS"
    " (SELECT 1 FROM bramka_quota_sums AS sums WHERE sums.quota = bramka_quota_uses.quota AND since >= ?)"
)
"""Ending an open use changes no sum, unless a clock that is ahead has moved one's period past that end."""


class _Use(NamedTuple):
    terms: AllowanceTerms
    is_open: bool


class _Sum(NamedTuple):
    since: str
    used: Decimal
    is_stored: bool


def spent(tx: Tx, call: CallRecord, terms: AllowanceTerms) -> dict[str, Decimal]:
    """What each of these quotas has spent without this call.

    It holds until the transaction ends, unless the call has reserved its amount already and still has room.
    """
    if not terms.quotas:
        return {}
    now, sql = _now(tx), "SELECT quota, amount FROM bramka_quota_uses WHERE call_id = ?"
    own = {quota: Decimal(amount) for quota, amount in tx.rows(sql, call.id)} if call.allowed else {}

    def without_own(sums: Mapping[str, Decimal]) -> dict[str, Decimal]:
        return {quota: EXACT.subtract(used, own.get(quota, 0)) for quota, used in sums.items()}

    if own == {share.id: terms.amount for share in terms.quotas}:  # No other call can take that room.
        seen = without_own({share.id: kept.used for share in terms.quotas if (kept := _kept(tx, share, now))})
        if seen.keys() == own.keys() and not terms.objection(seen):
            return seen
    _lock(tx, call)
    return without_own({share.id: _sum(tx, call, share, now) for share in terms.quotas})


def follow(tx: Tx, before: CallRecord | None, call: CallRecord) -> None:
    """Keep the quotas in step with a change to a call."""
    held, holds = _use(before), _use(call)
    if held == holds:
        return
    ended_at = timestamp(_now(tx)) if holds and not holds.is_open else None
    _lock(tx, call)
    if (
        holds
        and held == (holds.terms, True)
        and tx.execute(_END, ended_at, call.id, ended_at) == len(holds.terms.quotas)
    ):
        return
    sql = "DELETE FROM bramka_quota_uses WHERE call_id = ? RETURNING quota, amount, ended_at"
    for quota, amount, then in tx.rows(sql, call.id) if held else ():
        _add(tx, quota, Decimal(amount).copy_negate(), then)
    if holds:
        for share in holds.terms.quotas:
            sql = "INSERT INTO bramka_quota_uses (call_id, quota, amount, ended_at) VALUES (?, ?, ?, ?)"
            tx.execute(sql, call.id, share.id, str(holds.terms.amount), ended_at)
            _add(tx, share.id, holds.terms.amount, ended_at)


def usage(tx: Tx, tenant: str | None = None) -> list[QuotaLeft]:
    """Every quota that has been asked about, or only those of one tenant."""
    where, parameters = conditions({"tenant = ?": tenant})
    found: dict[tuple[str, str, str], QuotaLeft] = {}
    now = _now(tx)
    sql = f"SELECT quota, seconds, since, spent, tenant, name, total FROM bramka_quota_sums WHERE {where}"
    for quota, seconds, since, then, whose, name, total in tx.rows(f"{sql} ORDER BY tenant, name", *parameters):
        per = timedelta(seconds=float(seconds))
        used = EXACT.subtract(Decimal(then), _ended(tx, quota, since, timestamp(now - per)))
        left = max(Decimal(0), EXACT.subtract(Decimal(total), used))
        one = QuotaLeft(tenant=whose or None, name=name, per=per, shares=bool(used), spent=used, total=total, left=left)
        if other := found.get((whose, name, seconds)):
            fullest = min(one, other, key=lambda share: share.left)
            one = fullest.but(shares=one.shares + other.shares, spent=EXACT.add(one.spent, other.spent))
        found[whose, name, seconds] = one
    return list(found.values())


def advance(tx: Tx, by: timedelta) -> None:
    """Move the time that quotas see. Only a test's harness does."""
    sql = "INSERT INTO settings (name, value) VALUES ('quota time', ?)"
    tx.execute(f"{sql} ON CONFLICT (name) DO UPDATE SET value = excluded.value", str((_shift(tx) + by).total_seconds()))


def _use(call: CallRecord | None) -> _Use | None:
    if call and call.allowed and call.allowed.quotas and call.state in _COUNTING:
        return _Use(call.allowed, call.state.open)
    return None


def _lock(tx: Tx, call: CallRecord) -> None:
    """One lock for all of a tenant's quotas, so that calls with several cannot deadlock."""
    tx.lock(f"quotas of {call.tenant}")


def _kept(tx: Tx, share: QuotaShare, now: datetime) -> _Sum | None:
    """The stored sum, less the uses that have left its period since it was written."""
    sql = "SELECT since, spent, total FROM bramka_quota_sums WHERE quota = ? AND seconds = ?"
    for before, then, total in tx.rows(sql, share.id, str(share.per.total_seconds())):
        aged = _ended(tx, share.id, before, since := max(before, timestamp(now - share.per)))
        return _Sum(since, EXACT.subtract(Decimal(then), aged), is_stored=not aged and Decimal(total) == share.total)
    return None


def _sum(tx: Tx, call: CallRecord, share: QuotaShare, now: datetime) -> Decimal:
    """Each use is added once and taken off once, so this does not slow as the uses grow."""
    seconds, since = str(share.per.total_seconds()), timestamp(now - share.per)
    if kept := _kept(tx, share, now):
        since, used, is_stored = kept
        if is_stored:
            return used
    else:
        sql = "SELECT amount FROM bramka_quota_uses WHERE quota = ? AND (ended_at IS NULL OR ended_at > ?)"
        used = _total(tx.rows(sql, share.id, since))
    tx.execute(
        "INSERT INTO bramka_quota_sums (quota, seconds, since, spent, tenant, name, total) VALUES (?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (quota, seconds)"
        " DO UPDATE SET since = excluded.since, spent = excluded.spent, total = excluded.total",
        *(share.id, seconds, since, str(used), call.tenant or "", share.name, str(share.total)),
    )
    return used


def _add(tx: Tx, quota: str, amount: Decimal, ended_at: str | None) -> None:
    """To each sum whose period the use lies in. Tools may count one quota over different periods."""
    for seconds, since, used in tx.rows("SELECT seconds, since, spent FROM bramka_quota_sums WHERE quota = ?", quota):
        if ended_at is None or ended_at > since:
            sql = "UPDATE bramka_quota_sums SET spent = ? WHERE quota = ? AND seconds = ?"
            tx.execute(sql, str(EXACT.add(Decimal(used), amount)), quota, seconds)


def _ended(tx: Tx, quota: str, after: str, until: str) -> Decimal:
    sql = "SELECT amount FROM bramka_quota_uses WHERE quota = ? AND ended_at > ? AND ended_at <= ?"
    return _total(tx.rows(sql, quota, after, until))


def _total(rows: Iterable[tuple[str]]) -> Decimal:
    return reduce(EXACT.add, (Decimal(amount) for (amount,) in rows), Decimal(0))


def _now(tx: Tx) -> datetime:
    return tx.now() + _shift(tx)


def _shift(tx: Tx) -> timedelta:
    return timedelta(seconds=float(tx.value("SELECT value FROM settings WHERE name = 'quota time'") or 0))
