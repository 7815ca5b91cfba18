"""The worker's CPU for a late step against an early one, with compaction on."""

from benchmarks.speed import report
from benchmarks.speed.contenders import Bramka
from benchmarks.speed.throughput import warm_up

SIZE = 2_000
EARLY = (5, 15)


async def cpu_at_each_read(bramka, steps):
    """The worker's CPU time so far, in ms, by step."""
    notes = bramka.folder / "cpu"
    notes.unlink(missing_ok=True)
    await bramka.run(steps, SIZE)
    return {step: 1000 * float(line) for step, line in enumerate(notes.read_text().split(), 1)}


def mean_between(cpu, first, last):
    return (cpu[last] - cpu[first]) / (last - first)


async def measure(options):
    steps = max(10, options.scaled(1_000))
    span = (steps - steps // 5, steps)  # Whole cycles of compaction, and a continue-as-new.
    report.progress(f"a run of {steps:,} steps")
    async with Bramka("compacting") as bramka:
        await warm_up(bramka, options)
        late = mean_between(await cpu_at_each_read(bramka, steps), *span)
        # Ten steps are too few to time once, so short runs follow on the same worker.
        short = [await cpu_at_each_read(bramka, EARLY[1]) for _ in range(3 * options.repeats)]
    early = [mean_between(cpu, *EARLY) for cpu in short]
    rows = [[f"{first + 1:,} to {last:,}", report.spread(ms)] for (first, last), ms in [(EARLY, early), (span, [late])]]
    report.table(["Steps", "The worker's CPU, ms a step"], rows)
    report.targets(report.target("Late / early", [late / one for one in early], most=1.5))
