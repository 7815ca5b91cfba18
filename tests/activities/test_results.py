"""A result is masked before the transaction that records it, and the memory for that is given back."""

import gc
import threading
import time
import weakref

import pytest

from bramka.activities import results
from bramka.core.definitions.results import Result
from bramka.core.gate.call_record import CallState
from bramka.core.privacy.masking import Masker
from bramka.core.privacy.matching import Matcher
from bramka.store import Store, secrets
from tests.samples import admit, begin_run, proposed_call


@pytest.fixture
async def store(store_url):
    async with await Store.open(store_url, migrate=True) as store:
        yield store


@pytest.fixture
def masked_in_a_transaction(monkeypatch):
    """Has an item for each time that a store's thread indexed values or searched a text."""
    seen = []

    def noted(method):
        def noting(self, argument):
            if threading.current_thread().name.startswith("bramka-store"):
                seen.append(method.__name__)
            return method(self, argument)

        return noting

    for name in ("__init__", "spans"):
        monkeypatch.setattr(Matcher, name, noted(getattr(Matcher, name)))
    return seen


async def record(store, run, text, found):
    (call,) = await store.write(admit, run, [proposed_call(run)])
    done = {"state": CallState.DONE, "result": Result(text=text)}
    return await results.record(
        store, run, call.id, lambda now: now.but(**done), text=text, found=frozenset(found), known=Masker()
    )


@pytest.mark.parametrize("value", ["zq-991", "-".join(map(str, range(20_000)))], ids=["short", "long"])
async def test_no_transaction_masks_a_result(store, masked_in_a_transaction, value):
    run = await store.write(begin_run, "run")
    assert (await record(store, run, f"It is {value}.", [value])).preview == "It is [masked]."
    assert masked_in_a_transaction == []
    assert (await store.read(secrets.masker, run.id)).secrets == {value}


async def test_a_value_that_another_call_found_meanwhile_is_masked_too(store, masked_in_a_transaction):
    run = await store.write(begin_run, "run")
    await store.write(secrets.remember, run.id, ["zq-991"])
    assert (await record(store, run, "zq-991 and xk-402", ["xk-402"])).preview == "[masked] and [masked]"
    assert masked_in_a_transaction == []


async def test_a_result_is_recorded_though_other_calls_keep_finding_values(store, monkeypatch):
    run, others = await store.write(begin_run, "run"), iter(["aa-111", "bb-222", "cc-333"])
    monkeypatch.setattr(results, "prepare", lambda _: store.write(secrets.remember, run.id, [next(others)]))
    assert (await record(store, run, "cc-333 and xk-402", ["xk-402"])).preview == "[masked] and [masked]"


async def test_an_unused_masker_is_given_back(store):
    run = await store.write(begin_run, "run")
    await record(store, run, "zq-991", ["zq-991"])
    held = weakref.ref(await store.read(secrets.masker, run.id))
    secrets.drop_unused()
    assert held()
    with secrets._lock:
        secrets._maskers.expire(time.monotonic() + 60)
    await store.ping()  # Its thread lets go of the last answer.
    gc.collect()
    assert held() is None
    assert (await store.read(secrets.masker, run.id)).secrets == {"zq-991"}
