"""Steps a second and history bytes a step, for each contender in turn."""

import time
from dataclasses import dataclass

from benchmarks.speed import report
from benchmarks.speed.contenders import BareLoop, Bramka, Floor, PydanticAI, at_once, cpu_seconds


@dataclass(frozen=True)
class Workload:
    runs: int
    steps: int
    size: int
    at_once: int

    def __str__(self):
        together = f", {self.at_once} at a time" if self.runs > 1 else ""
        return f"{self.runs} run{'s' * (self.runs > 1)} of {self.steps} reads, {self.size // 1000} KB each{together}"


def many_runs(options):
    return Workload(options.scaled(50), 10, 2_000, options.scaled(25))


def one_run(options):
    return Workload(1, options.scaled(100), 4_000, 1)


async def warm_up(contender, options):
    """Gets past lazy imports, such as the model catalogue that a long transcript needs."""
    await contender.run(options.scaled(30), 4_000)
    await open_connections(contender, options)


async def open_connections(contender, options):
    await at_once(options.scaled(10), options.scaled(10), lambda: contender.run(2, 2_000))


async def timed(contender, workload):
    parts = {"worker": contender.workers, "server": [contender.server], "model": [contender.model]}
    before = {name: cpu_seconds(*processes) for name, processes in parts.items()}
    started = time.perf_counter()
    ids = await at_once(workload.at_once, workload.runs, lambda: contender.run(workload.steps, workload.size))
    seconds, steps = time.perf_counter() - started, workload.runs * workload.steps
    figures = {name: 1000 * (cpu_seconds(*processes) - before[name]) / steps for name, processes in parts.items()}
    history = sum(event.ByteSize() for event in await contender.history(ids[0]))
    return figures | {"speed": steps / seconds, "history": history / workload.steps}


async def measure(options):
    kinds = [kind for kind in (Floor, BareLoop, PydanticAI, Bramka) if kind is not PydanticAI or options.pydantic_ai]
    many, one = many_runs(options), one_run(options)
    samples = report.Samples()
    for repeat in range(options.repeats):
        turn = repeat % len(kinds)
        for kind in kinds[turn:] + kinds[:turn]:
            report.progress(f"{kind.name}, repeat {repeat + 1}")
            async with kind() as contender:
                await warm_up(contender, options)
                for workload in (one, many):
                    samples.add(workload, kind.name, **await timed(contender, workload))

    names = [kind.name for kind in kinds]
    figures = {"speed": "Steps a second", "history": "History, bytes a step"}
    figures |= {part: f"CPU of the {part}, ms a step" for part in ("worker", "server", "model")}
    for workload in (many, one):
        rows = [[title, *(report.spread(samples[workload, n, key]) for n in names)] for key, title in figures.items()]
        report.table([str(workload), *names], rows)
    for other in filter(names.__contains__, ["Bramka", "pydantic-ai"]):
        ratios = (report.ratios(samples[w, BareLoop.name, "speed"], samples[w, other, "speed"]) for w in (many, one))
        print(f"The bare loop / {other}: {' for many runs, and '.join(map(report.spread, ratios))} for one.\n")
    goals = [("Many runs", many, "pydantic-ai", 2.5), ("Many runs", many, Floor.name, 0.8)]
    goals += [("One run", one, "pydantic-ai", 3), ("One run", one, Floor.name, 0.85)]
    report.targets(
        *(
            report.target(
                f"{title}: Bramka / {other}",
                report.ratios(samples[workload, "Bramka", "speed"], samples[workload, other, "speed"]),
                least=least,
            )
            for title, workload, other, least in goals
            if other in names
        ),
        report.target("One run: history, bytes a step", samples[one, "Bramka", "history"], most=3_500),
    )
    if options.chart:
        from benchmarks.speed import chart

        panels = [(many, "speed"), (one, "speed"), (one, "history")]
        chart.draw(options.chart, [(figures[key], str(w), {n: samples[w, n, key] for n in names}) for w, key in panels])
