"""One worker with thousands of model calls in flight, and what an approved payment waits meanwhile. It is done once."""

import asyncio
from statistics import median

from benchmarks.speed import report, script
from benchmarks.speed.contenders import PATIENCE_SECONDS, Bramka, at_once, cpu_seconds
from benchmarks.speed.decisions import approve
from tests.processes import eventually

SECONDS = 20


async def measure(options):
    def all_are_held():
        return log.read_text().count("Holding") >= len(runs)

    count, payments, rows = options.scaled(2_000), options.scaled(10), []
    async with Bramka() as bramka:
        (worker,), log, runs = bramka.workers, bramka.folder / "model.log", []
        parked = await at_once(5, 2 * payments + 1, bramka.park)
        await approve(bramka, *parked.pop())
        (bramka.folder / "hold").touch()
        for held in (0, count):
            while len(runs) < held:
                wave = range(min(100, held - len(runs)))
                runs += await asyncio.gather(
                    *(bramka.client.start("reader", script.HOLD + script.task(0)) for _ in wave)
                )
                await eventually(all_are_held, PATIENCE_SECONDS)
            before = cpu_seconds(worker)
            await asyncio.sleep(seconds := options.scaled(SECONDS))
            busy = 100 * (cpu_seconds(worker) - before) / seconds
            waits = [await approve(bramka, *parked.pop()) for _ in range(payments)]
            figures = median(waits), max(waits), worker.memory_info().rss / 1e6, busy
            rows.append([f"{held:,}", *map(report.number, figures)])
        (bramka.folder / "hold").unlink()
        assert {(await run.result()).status for run in runs} == {"completed"}
        repeated = log.read_text().count("Holding") - count
    titles = [
        "Model calls in flight",
        "Decision to effect, median, ms",
        "Worst",
        "The worker's memory, MB",
        "Its CPU, %",
    ]
    report.table(titles, rows)
    report.targets(report.target("Model requests that were sent again", [repeated], most=0))
