"""A worker's memory before, during and after one large result that is `Sensitive` as a whole. It is done once."""

import asyncio
import time
from pathlib import Path

from benchmarks.speed import report
from benchmarks.speed.contenders import Bramka
from bramka.store import marks

AFTER_SECONDS = 60


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


async def measure(options):
    size = options.scaled(5_000_000)
    async with Bramka("discreet") as bramka:
        (worker,), longest = bramka.workers, 0
        await bramka.run(1, 200_000)  # Gets past lazy imports.
        before, run = worker.memory_info().rss, asyncio.create_task(bramka.run(1, size))
        while not (await asyncio.wait([run], timeout=0.02))[0]:
            asked = time.perf_counter()
            await bramka.client._store.write(marks.add, "benchmark")
            longest = max(longest, time.perf_counter() - asked)
        await run
        grown = peak(worker) - before
        await asyncio.sleep(options.scaled(AFTER_SECONDS))
        kept = worker.memory_info().rss - before
    rows = {
        "The worker's growth at its peak, MB": grown / 1e6,
        f"{options.scaled(AFTER_SECONDS)} seconds after the run, MB": kept / 1e6,
        "Another writer's longest wait, ms": 1000 * longest,
    }
    report.table([f"One result of {size / 1e6:g} MB", ""], [[title, report.number(n)] for title, n in rows.items()])
    report.targets(report.target("The peak, in times the result's size", [grown / size], most=20))
