"""Gated calls through two workers, while everything around them breaks."""

import asyncio
import tempfile
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path

from temporalio.worker import Replayer

from benchmarks.chaos import judge
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.storm import Storm
from benchmarks.cluster import TemporalServer
from bramka.store.store import retry_outages
from bramka.worker import BramkaPlugin
from tests.processes import Deployment, eventually
from tests.records import lines
from tests.servers.postgres import PostgresServer

CALM_SECONDS = 150
"""How long after the last fault a run may stay open before it counts as stuck."""


async def chaos(calls, seed, at_once=25, on="postgres", pause=2):
    """Gives what was done, and the lists of violations. `pause` is the mean time between two faults, in seconds."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        PostgresServer() if on == "postgres" else nullcontext() as postgres,
    ):
        folder = Path(temporary)
        async with (
            TemporalServer(folder) as server,
            Deployment(server.client, folder, postgres and postgres.new_database()) as deployment,
        ):
            storm, store = Storm(seed, deployment), deployment.client._store
            faults = Faults(seed, storm, deployment, server, postgres, pause)
            hanging = await _weather(storm, faults, store, calls, at_once)
            endings = {name: await storm.ending(name) for name in storm.started if name not in hanging}
            audit, judged = await store.read(judge.read_store)
            effects, gated = lines(folder, "bank"), storm.gated_calls()
            failed = {name for name, (completed, _, _) in endings.items() if not completed}
            results = {name: (at, result) for name, (_, at, result) in endings.items() if result}
            approved = judge.approvals_of(effects, storm.sent, faults.restored)
            replayed, broken = await _replay(server.client)
            violations = {
                "without approval": judge.without_approval(approved),
                "on changed facts": judge.on_changed_facts(approved),
                "quotas passed": judge.quotas_passed(approved),
                "twice": judge.twice(effects),
                "stuck runs": sorted(hanging | failed - _may_fail(storm, faults)),
                "missing from the audit": judge.missing_from_audit(effects, storm.sent, audit, judged, faults.restored),
                "false records": judge.false_records(effects, audit, results),
                "histories that do not replay": broken,
            }
            deployment.quiet = not any(violations.values())
    ended = Counter(
        f"calls that ended {record['outcome']}"
        for record in audit
        if "outcome" in record and record.get("risk", "read") != "read"
    )
    done = {"gated calls": gated, "runs": len(storm.started), "starts that repeated a key": len(storm.repeats)}
    done |= {"approvals": len(storm.approvals), "decisions sent": len(storm.sent)}
    done |= {"queries answered": storm.queries, "histories replayed": replayed}
    done |= {"requests that reached the bank": len(effects), **faults.made, **dict(sorted(ended.items()))}
    done |= {
        "effects that ran unasked": sum(by == [] for _, by in approved),
        "calls that found a quota full": sum("has no room" in record.get("why_asked", "") for record in audit),
        "sub-agents' runs": sum(record["event"] == "run.delegated" for record in audit),
        "calls amended": sum(record["event"] == "call.amended" for record in audit),
        "messages in chats": sum(record["event"] == "message.received" for record in audit),
        "calls withdrawn": sum(record["event"] == "approval.withdrawn" for record in audit),
        "approvals voided by changed facts": sum("changed" in record for record in audit),
        "effects put back": sum(record["event"] == "run.recovered" for record in audit),
        "runs failed": len(failed),
    }
    return done, violations


async def _replay(temporal):
    """How many histories there are, and those that fail. Such a run goes on only while one worker has it cached."""
    histories = temporal.list_workflows("WorkflowType = 'AgentRun'").map_histories()
    count, broken = 0, []
    async with Replayer(workflows=[], plugins=[BramkaPlugin([])]).workflow_replay_iterator(histories) as results:
        async for result in results:
            count += 1
            if result.replay_failure:
                broken.append(f"{result.history.workflow_id} {result.history.run_id}: {result.replay_failure}")
    return count, broken


def _may_fail(storm, faults):
    """Runs whose steps a restore may have lost, and those that share a key with such a run or a terminated one."""
    names = faults.restored | faults.not_revived
    harmed = {storm.repeats.get(name, name) for name in names | faults.terminated}
    shared = {name for pair in storm.repeats.items() if pair[1] in harmed for name in pair}
    return names | shared


async def _weather(storm, faults, store, calls, at_once):
    """Gives the runs that did not end."""

    def enough():
        return storm.gated_calls() >= calls and faults.rounds > 0

    async def unfinished():
        going = {name for name in storm.started if await storm.is_open(name)}
        return going | await retry_outages(lambda: store.read(judge.left_open))

    async def calm():
        await asyncio.sleep(1)
        return not storm.going and not await unfinished()

    await faults.start_workers()
    works = [storm.decide(), faults.operate(), *(storm.drive(enough) for _ in range(at_once))]
    works += map(storm.query, range(at_once // 2))
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await faults.break_things(enough)
        with suppress(AssertionError):
            await eventually(calm, CALM_SECONDS)
        await storm.decided()
        for task in filter(asyncio.Task.done, tasks):
            task.result()  # A driver that crashed must not pass for calm.
        return await unfinished()
    finally:
        for task in tasks:
            task.cancel()
