"""A result is masked before the transaction that records it, and the memory for that is given back."""

import asyncio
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
from bramka.store import audit, ledger, secrets
from tests.samples import admit, begin_run, proposed_call

LONG = "-".join(map(str, range(20_000)))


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


@pytest.mark.parametrize("value", ["zq-991", LONG], ids=["short", "long"])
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
    monkeypatch.setattr(secrets, "prepare", lambda _: store.write(secrets.remember, run.id, [next(others)]))
    assert (await record(store, run, "cc-333 and xk-402", ["xk-402"])).preview == "[masked] and [masked]"


async def test_a_write_that_finds_many_values_not_indexed_starts_again_once_they_are(store, masked_in_a_transaction):
    run = await store.write(begin_run, "run")
    (call,) = await store.write(admit, run, [proposed_call(run)])
    await store.write(secrets.remember, run.id, [f"{LONG}-{store.id}", "zq-991"])
    denied = await store.write(ledger.change, run, call.id, lambda now: now.ended(CallState.DENIED, "Not zq-991."))
    assert denied.preview == "Not [masked]." and "__init__" not in masked_in_a_transaction
    records = await store.read(audit.rows, audit.Search(run=run.id))
    assert [audit.parse(row)["event"] for row in records].count("call.finished") == 1


async def test_indexing_many_values_holds_up_no_other_run(monkeypatch):
    entered, released, index = threading.Event(), threading.Event(), Matcher.__init__

    def slowly(self, values):
        if threading.current_thread() is not threading.main_thread():
            entered.set()
            assert released.wait(10)
        index(self, values)

    monkeypatch.setattr(Matcher, "__init__", slowly)
    large = asyncio.create_task(secrets.prepare(Masker(frozenset({LONG}))))
    await asyncio.to_thread(entered.wait)
    assert Masker(frozenset({"zq-991"})).text("zq-991") == "[masked]"
    released.set()
    await large


async def test_a_result_needs_no_thread_of_the_loops_pool(store, monkeypatch):
    run = await store.write(begin_run, "run")
    with monkeypatch.context() as patch:
        patch.delattr(asyncio.BaseEventLoop, "run_in_executor")
        assert (await record(store, run, LONG, [LONG])).preview == "[masked]"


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
