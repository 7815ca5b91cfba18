"""From a person's decision to the first line of the tool, against a bare activity's round trip."""

import time
from statistics import median, quantiles

from benchmarks.speed import report
from benchmarks.speed.contenders import Bramka, Floor, at_once


async def approve(bramka, run, approval):
    """Milliseconds from the call to `Client.decide` until the tool starts."""
    decided = time.time()
    await bramka.client.decide(approval.approval_id, "approve", "benchmark")
    assert [effect.outcome for effect in (await run.result()).effects] == ["done"]
    return 1000 * (float((bramka.folder / "paid").read_text()) - decided)


async def round_trip(steps):
    async with Floor() as floor:
        await floor.run(steps // 4, 0)
        started = time.perf_counter()
        await floor.run(steps, 0)
        return 1000 * (time.perf_counter() - started) / (2 * steps)


async def measure(options):
    count, samples = max(2, options.scaled(100)), report.Samples()
    for repeat in range(options.repeats):
        report.progress(f"decisions, repeat {repeat + 1}")
        async with Bramka() as bramka:
            await approve(bramka, *await bramka.park())
            waits = [await approve(bramka, *parked) for parked in await at_once(10, count, bramka.park)]
        samples.add(
            p50=median(waits), p99=quantiles(waits, n=100, method="inclusive")[98], bare=await round_trip(count)
        )
    figures = {"p50": "Decision to effect, p50", "p99": "Decision to effect, p99", "bare": "A bare activity, mean"}
    report.table(
        [f"{count} approvals, one at a time", "ms"], [[t, report.spread(samples[k,])] for k, t in figures.items()]
    )
    report.targets(report.target("p50 / a bare activity", report.ratios(samples["p50",], samples["bare",]), most=4))
