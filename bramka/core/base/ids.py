"""Bramka's own ids. Providers repeat theirs, and workflow ids get reused."""

import hashlib
import hmac
from datetime import datetime
from functools import lru_cache

from bramka.core.base.data import canonical, timestamp


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()


def keyed(key: bytes, *parts: object) -> str:
    """A hash that only the store's key can reproduce, so a card number cannot be guessed from it."""
    digest = _started(key).copy()
    digest.update(canonical(parts).encode())
    return digest.hexdigest()


@lru_cache(maxsize=16)
def _started(key: bytes) -> hmac.HMAC:
    """Setting one up takes longer than hashing an id."""
    return hmac.new(key, digestmod="sha256")


def run_key(namespace: str, workflow_id: str, first_execution_run_id: str) -> str:
    return fingerprint(namespace, workflow_id, first_execution_run_id)[:24]


def entry_id(parent: str, writer: str) -> str:
    """An entry's depth, then a hash of who wrote it: a retried activity gets the same id, a reset another."""
    return f"{depth(parent) + 1}-{fingerprint(parent, writer)[:12]}"


def depth(entry: str) -> int:
    return int(entry.partition("-")[0] or 0)


def call_id(key: bytes, run: str, entry: str, position: int, digest: str) -> str:
    return "c_" + keyed(key, run, entry, position, digest)[:20]


def approval_id(call: str) -> str:
    """The id of a call's first approval. Workers of the first release know it only by this id."""
    return "a_" + call.removeprefix("c_")


def numbered_approval_id(call: str, number: int, deadline: datetime) -> str:
    """A later one goes by its deadline too. If a restore loses it, no decision on it can count for its replacement."""
    return approval_id(call) if number == 1 else "a_" + fingerprint(call, number, timestamp(deadline))[:20]


def keyed_in(tenant: str | None, key: bytes, *parts: object) -> str:
    """`keyed`, and different for each tenant. With no tenant it is what it was before there were any."""
    return keyed(key, *parts) if tenant is None else keyed(key, {"tenant": tenant}, *parts)


def child_workflow_id(parent: str, call: str) -> str:
    """The workflow id of the sub-agent's run that a call starts."""
    return f"{parent[:120]}-{call}"
