"""The commands that go through a whole store, at two sizes: their time, their memory, and how long a writer waits.

The runs are written straight into the store, and Temporal has no history of them, as after its retention.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
import uuid
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

from benchmarks.cluster import TemporalServer
from benchmarks.speed import report
from bramka.activities import binding
from bramka.core.definitions.results import Result
from bramka.core.gate.call_record import CallState
from bramka.store import calls, marks, runs
from bramka.store.store import retry_outages
from tests.processes import BRAMKA, Deployment
from tests.recorded import begin
from tests.samples import proposed_call
from tests.servers.postgres import PostgresServer

CALLS = 9
RECORDS_IN_A_RUN = 2 + 2 * CALLS
CUSTOMERS = 1_000
COMMANDS = [
    ["audit", "--verify"],
    ["stats"],
    ["erase", "--under", "customer=7", "--yes"],
    ["prune", "--older-than", "1d", "--yes"],
]


def fill(tx, numbers):
    for number in numbers:
        run = begin(tx, f"run-{number}", context={"customer": number % CUSTOMERS}, execution=str(uuid.uuid4()))
        for position in range(CALLS):
            arguments = {"order": f"A-{number}", "cents": position}
            call = proposed_call(run, arguments=arguments, shown=arguments, position=position)
            call = calls.insert(tx, run, call.but(state=CallState.CLAIMED, started_at=tx.now()))
            calls.save(tx, run, call, call.but(state=CallState.DONE, result=Result(text="It is on its way. " * 5)))
        runs.end(tx, run, "completed", run.first_execution)
        tx.execute("UPDATE runs SET ended_at = ? WHERE id = ?", tx.now() - timedelta(days=100), run.id)


async def timed(deployment, command):
    """Seconds, seconds of CPU, megabytes at the peak, and the longest that another writer waited meanwhile."""
    store, started, longest = deployment.client._store, time.monotonic(), 0
    process = subprocess.Popen(
        [*BRAMKA, *command], env=deployment.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak, status = 0, Path(f"/proc/{process.pid}/status")
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        # The kernel's own figure for a child would include this process's memory at the fork.
        peak = max([peak, *(int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line)])
        asked = time.monotonic()
        await retry_outages(lambda: store.write(marks.add, "benchmark"))
        longest = max(longest, time.monotonic() - asked)
        await asyncio.sleep(0.1)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, command
    return time.monotonic() - started, ended[2].ru_utime + ended[2].ru_stime, peak / 1024, longest


async def measure(records, on):
    with (
        tempfile.TemporaryDirectory() as folder,
        PostgresServer(flushing=True) if on == "postgres" else nullcontext() as postgres,
    ):
        async with (
            TemporalServer(Path(folder)) as server,
            Deployment(server.client, folder, postgres and postgres.new_database()) as deployment,
        ):
            store, count = deployment.client._store, max(8, records // RECORDS_IN_A_RUN)
            await binding.bind(server.client, store, deployment.task_queue)
            store.clock.observe(store.now())
            for start in range(0, count, 100):
                await store.write(fill, range(start, min(count, start + 100)))
            size = sum(file.stat().st_size for file in Path(folder).glob("store.db*"))
            if postgres:
                size = await store.read(lambda tx: tx.value("SELECT pg_database_size(current_database())"))
            title = f"{count * RECORDS_IN_A_RUN:,} records in {count:,} runs, {size / 1e6:,.0f} MB"
            rows = []
            for command in COMMANDS:
                rows.append([f"`{' '.join(command[:2])}`", *map(report.number, await timed(deployment, command))])
                report.progress(" ".join(rows[-1]))
    report.table([title, "Seconds", "Seconds of CPU", "Peak memory, MB", "A writer's longest wait, s"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.records", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000], help="numbers of audit records")
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    options = parser.parse_args()
    for size in options.sizes:
        asyncio.run(measure(size, options.store))
