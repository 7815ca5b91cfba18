"""The worker's CPU for a late step against an early one, with compaction on."""

from statistics import median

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
    steps, samples = max(10, options.scaled(1_000)), report.Samples()
    # A fifth of the run holds whole cycles of compaction, and a continue-as-new.
    late = (steps - steps // 5, steps)
    for repeat in range(options.repeats):
        report.progress(f"a run of {steps:,} steps, repeat {repeat + 1}")
        async with Bramka("compacting") as bramka:
            await warm_up(bramka, options)
            cpu = await cpu_at_each_read(bramka, steps)
            # Ten steps are too few to time once, so short runs follow on the same worker.
            short = [await cpu_at_each_read(bramka, EARLY[1]) for _ in range(options.scaled(5))]
        samples.add(early=median(mean_between(one, *EARLY) for one in short), late=mean_between(cpu, *late))
    spans = {"early": EARLY, "late": late}
    rows = [[f"{first + 1:,} to {last:,}", report.spread(samples[key,])] for key, (first, last) in spans.items()]
    report.table(["Steps", "The worker's CPU, ms a step"], rows)
    report.targets(report.target("Late / early", report.ratios(samples["late",], samples["early",]), most=1.5))
