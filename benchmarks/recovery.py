"""How long a run stands still after its worker is killed inside a tool, with default settings and a spare worker."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import TemporalServer
from tests.processes import ROOT, Deployment, eventually
from tests.records import lines

APP = ROOT / "tests/apps/payments.py"
SECONDS_IN_THE_TOOL = (0, 1, 2, 3, 4)
"""The wait runs from the last heartbeat, so the kill comes at different points between two."""


async def recover(temporal, folder, seconds_in_the_tool):
    (folder / "hold").touch()
    async with Deployment(temporal, folder) as deployment:
        deployment.quiet = True
        doomed = await deployment.worker(APP)
        run = await deployment.client.start("payments", json.dumps([{"tool": "refund", "cents": 500}]))
        (approval,) = await deployment.approvals(run)
        spare = await deployment.worker(APP)
        await deployment.client.decide(approval.approval_id, "approve", "benchmark")
        (started,) = await eventually(lambda: lines(folder, "started"))
        await asyncio.sleep(seconds_in_the_tool)
        (doomed if started["pid"] == doomed.process.pid else spare).kill()
        killed = time.monotonic()
        assert [effect.outcome for effect in (await run.result()).effects] == ["unknown"]
        return time.monotonic() - killed


async def main():
    with tempfile.TemporaryDirectory() as temporary:
        async with TemporalServer(Path(temporary)) as server:
            times = [
                await recover(server.client, Path(tempfile.mkdtemp(dir=temporary)), s) for s in SECONDS_IN_THE_TOOL
            ]
    print(f"From SIGKILL to the run's end, over {len(times)} kills, with a scripted model:")
    print(f"median {statistics.median(times):.1f} s, least {min(times):.1f} s, most {max(times):.1f} s")


if __name__ == "__main__":
    asyncio.run(main())
