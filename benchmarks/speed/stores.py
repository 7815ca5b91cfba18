"""SQLite against PostgreSQL, and one worker against two."""

from contextlib import nullcontext
from itertools import product

from benchmarks.speed import report
from benchmarks.speed.contenders import Bramka
from benchmarks.speed.throughput import Workload, open_connections, timed
from tests.servers.postgres import HOW_TO_GET_IT, PostgresServer, find_postgres


async def measure(options):
    workload, samples = Workload(options.scaled(25), 10, 2_000, options.scaled(25)), report.Samples()
    with PostgresServer(flushing=True) if find_postgres() else nullcontext() as postgres:
        setups = list(product(["SQLite", "PostgreSQL"] if postgres else ["SQLite"], [1, 2]))
        for repeat, (store, workers) in product(range(options.repeats), setups):
            report.progress(f"{store} with {workers} worker{'s' * (workers > 1)}, repeat {repeat + 1}")
            url = postgres.new_database() if store == "PostgreSQL" else None
            async with Bramka(store=url, workers=workers) as bramka:
                await open_connections(bramka, options)
                before = postgres.cpu_seconds() if url else 0
                samples.add(store, workers, **await timed(bramka, workload))
                spent = postgres.cpu_seconds() - before if url else 0
                samples.add(store, workers, database=1000 * spent / (workload.runs * workload.steps))
    print(f"{workload}.{'' if postgres else f' {HOW_TO_GET_IT}'}\n")
    rows = [
        [*setup, *(report.spread(samples[*setup, key]) for key in ("speed", "worker", "database"))] for setup in setups
    ]
    report.table(["Store", "Workers", "Steps a second", "CPU of the workers, ms a step", "Of PostgreSQL"], rows)
