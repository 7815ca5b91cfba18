import argparse
import asyncio
import logging
import signal
import sys

from temporalio.runtime import Runtime, TelemetryConfig

from benchmarks.chaos import chaos

parser = argparse.ArgumentParser(
    prog="python -m benchmarks.chaos", description="Break everything, and count the promises broken."
)
parser.add_argument("--calls", type=int, default=1_000, help="how many gated calls, at least")
parser.add_argument("--at-once", type=int, default=25, help="how many runs go at once")
parser.add_argument("--pause", type=float, default=2, help="the mean seconds between two faults")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--store", choices=["postgres", "sqlite"], default="postgres")
options = parser.parse_args()

# The faults make this process's own clients complain, and SIGTERM must stop the servers too.
logging.getLogger("psycopg").setLevel(logging.ERROR)
Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
signal.signal(signal.SIGTERM, signal.default_int_handler)

done, violations = asyncio.run(chaos(options.calls, options.seed, options.at_once, options.store, options.pause))
print(f"Seed {options.seed}, on {options.store}, with a scripted model.\n\n| What | Count |\n|---|---|")
for name, number in done.items():
    print(f"| {name} | {number} |")
for name, found in violations.items():
    print(f"| **{name}** | **{len(found)}** |")
for name, found in violations.items():
    for one in found[:10]:
        print(f"{name}: {one}", file=sys.stderr)
sys.exit(any(violations.values()))
