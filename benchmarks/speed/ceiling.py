"""The most that a store and its witness take, with no run and no model: their own writes, as fast as they go."""

import tempfile
import time
import uuid
from contextlib import nullcontext
from datetime import timedelta
from itertools import product
from pathlib import Path

import psycopg

from benchmarks.cluster import TemporalServer
from benchmarks.speed import report, script
from benchmarks.speed.allowances import TERMS
from benchmarks.speed.contenders import at_once
from bramka import Risk
from bramka.activities.witness import Witness
from bramka.core.base.messages import UserMessage
from bramka.core.base.steps import Proposal
from bramka.core.conversation.transcript import Counters, Entry, Transcript
from bramka.core.definitions.results import Result
from bramka.core.gate.admission import Candidate
from bramka.core.gate.call_record import CallState
from bramka.core.gate.ledger import Attempt
from bramka.core.gate.marks import Mark
from bramka.store import Store, ledger, runs, transcripts
from tests.samples import begin_run, policy_of, proposed_call
from tests.servers.postgres import PostgresServer, find_postgres

PAGE = script.page(1, 1, 2_000, False)
STEPS, AT_ONCE = 10, 8
LOADS = {"Reads": None, "Allowed calls, a tenant for each run": "spread", "Allowed calls, all on one quota": "busy"}


def record_step(tx, run, call, policy):
    entry = Entry(id=call.entry, parent="", at=tx.now(), messages=(UserMessage(text=PAGE),), counters=Counters())
    (admitted,) = ledger.admit(tx, run, [Candidate(call, policy, call.digest)], Transcript())
    assert admitted.state.open and not admitted.asked
    runs.advance(tx, run.id, entry.id, run.first_execution)
    transcripts.append(tx, run.id, entry, Proposal(entry=entry.id))


async def one_run(store, quota):
    run = await store.write(begin_run, uuid.uuid4().hex)
    tenant = run.id if quota == "spread" else None
    terms = TERMS.but(quotas=(TERMS.quotas[0].but(id=tenant or "q"),))
    for step in range(STEPS):
        call = proposed_call(run, f"{step + 1}-entry", risk=Risk.CRITICAL if quota else Risk.READ, tenant=tenant)
        policy = policy_of(call, allowance=terms if quota else None)
        await store.write(record_step, run, call, policy)
        if quota:
            attempt = Attempt(id=call.id, policy=policy, timeout=timedelta(minutes=1))
            claimed = await store.write_durably(ledger.claim, run, call.id, attempt, store.now())
            assert claimed.state is CallState.CLAIMED
        done = {"state": CallState.DONE, "result": Result(text=PAGE)}
        await store.write_durably(ledger.change, run, call.id, lambda call, done=done: call.but(**done))


async def timed(url, postgres, quota, count):
    async with await Store.open(url, migrate=True) as store:
        store.clock.observe(store.now())  # A worker does not ask the database for the time.
        await at_once(AT_ONCE, count, lambda: one_run(store, quota))
        if postgres:  # As autovacuum does within a minute. Until then, plans that were made for empty tables scan them.
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("ANALYZE")
        before, own, started = postgres.cpu_seconds() if postgres else 0, time.process_time(), time.perf_counter()
        await at_once(AT_ONCE, count, lambda: one_run(store, quota))
        seconds, steps = time.perf_counter() - started, count * STEPS
        spent = postgres.cpu_seconds() - before if postgres else 0
    return {
        "speed": steps / seconds,
        "own": 1000 * (time.process_time() - own) / steps,
        "database": 1000 * spent / steps,
    }


async def marks_a_second(count):
    """Each effect reads the end of one workflow's history, and sends it a signal."""

    async def effect():
        await witness.latest()
        await witness.record(Mark(id=uuid.uuid4().hex))

    with tempfile.TemporaryDirectory() as folder:
        async with (
            TemporalServer(Path(folder)) as server,
            await Store.open(f"sqlite:///{folder}/store.db", migrate=True) as store,
        ):
            witness = Witness(server.client, store)
            await effect()
            started = time.perf_counter()
            await at_once(AT_ONCE, count, effect)
            return count / (time.perf_counter() - started)


async def measure(options):
    samples, count = report.Samples(), options.scaled(60)
    with PostgresServer(flushing=True) if find_postgres() else nullcontext() as postgres:
        setups = list(product(["SQLite", "PostgreSQL"] if postgres else ["SQLite"], LOADS))
        for repeat, (store, load) in product(range(options.repeats), setups):
            report.progress(f"{load} on {store}, repeat {repeat + 1}")
            with tempfile.TemporaryDirectory() as folder:
                server = postgres if store == "PostgreSQL" else None
                url = server.new_database() if server else f"sqlite:///{folder}/store.db"
                samples.add(store, load, **await timed(url, server, LOADS[load], count))
    rows = [
        [*setup, *(report.spread(samples[*setup, key]) for key in ("speed", "own", "database"))] for setup in setups
    ]
    report.table(["Store", "Load", "Steps a second", "CPU of the client, ms a step", "Of PostgreSQL"], rows)
    speeds = [await marks_a_second(count * STEPS) for _ in range(options.repeats)]
    report.table(["Temporal", "Effects a second"], [["`BramkaWitness`", report.spread(speeds)]])
