import argparse
import asyncio
import math
import os
import platform
import signal
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed import (
    allowances,
    ceiling,
    costs,
    decisions,
    in_flight,
    long_chat,
    long_run,
    parked,
    report,
    sensitive,
    startup,
    stores,
    throughput,
)

MEASUREMENTS = {
    "throughput": throughput,
    "decisions": decisions,
    "allowances": allowances,
    "long-run": long_run,
    "long-chat": long_chat,
    "stores": stores,
    "ceiling": ceiling,
    "in-flight": in_flight,
    "sensitive": sensitive,
    "costs": costs,
    "startup": startup,
    "parked": parked,
}


class Options(argparse.Namespace):
    def scaled(self, count):
        return math.ceil(count * self.scale)


def read_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Measure what Bramka costs.")
    parser.add_argument("names", nargs="*", metavar="MEASUREMENT", help=f"by default all: {', '.join(MEASUREMENTS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the runs and steps; the targets are for 1")
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="where `throughput` draws its chart")
    parser.add_argument("--no-pydantic-ai", dest="pydantic_ai", action="store_false", help="leave that contender out")
    options = parser.parse_args(namespace=Options())
    options.names = options.names or list(MEASUREMENTS)
    if unknown := [name for name in options.names if name not in MEASUREMENTS]:
        parser.error(f"there is no measurement {unknown[0]!r}. Choose from: {', '.join(MEASUREMENTS)}")
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be above 0")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    options.pydantic_ai &= "throughput" in options.names
    for module, wanted in {"pydantic_ai": options.pydantic_ai, "matplotlib": options.chart}.items():
        if wanted and not find_spec(module):
            parser.error(f"{module} is not installed. `make bench` installs it")
    return options


async def main(options):
    packages = ["temporalio", "anthropic", *["pydantic-ai-slim"] * options.pydantic_ai]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, {versions}.")
    print(f"The model is an instant stand-in. Repeats: {options.repeats}. A figure is the median (least to most).\n")
    for name in options.names:
        print(f"## {name}\n", flush=True)
        started = time.monotonic()
        await MEASUREMENTS[name].measure(options)
        report.progress(f"{name} took {time.monotonic() - started:.0f} s")


# SIGTERM must stop the servers too.
signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
asyncio.run(main(read_options()))
