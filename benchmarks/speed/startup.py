"""How long the command line takes to answer."""

import subprocess
import sys
import time

from benchmarks.speed import report
from tests.processes import BRAMKA, ROOT

COMMANDS = {"`bramka --help`": [*BRAMKA, "--help"], "Python, doing nothing": [sys.executable, "-c", ""]}


async def measure(options):
    samples = report.Samples()
    subprocess.run([*BRAMKA, "--help"], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)  # Compiles the bytecode.
    for _ in range(3 * options.repeats):
        for title, command in COMMANDS.items():
            started = time.perf_counter()
            subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
            samples.add(title, ms=1000 * (time.perf_counter() - started))
    report.table(["Command", "ms"], [[title, report.spread(samples[title, "ms"])] for title in COMMANDS])
