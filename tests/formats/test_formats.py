"""What each release stored still opens, and the runs that it left waiting still finish."""

import gzip
import json
import shutil
import subprocess

import pytest

from bramka.workers.devserver import dev_server
from tests.formats.record import FORMATS, install
from tests.processes import Deployment
from tests.servers.postgres import find_postgres


@pytest.mark.parametrize("version", sorted(FORMATS.glob("v[0-9]*")), ids=lambda folder: folder.name)
async def test_a_recorded_store_opens_and_its_waiting_runs_finish(version, store_url, tmp_path):
    def unpacked(name):
        return gzip.decompress((version / f"{name}.gz").read_bytes())

    kind = "sqlite" if store_url.startswith("sqlite") else "postgres"
    if kind == "sqlite":
        (tmp_path / "store.db").write_bytes(unpacked("store.db"))
    else:
        load = [find_postgres() / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", store_url]
        subprocess.run(load, input=unpacked("store.sql"), check=True, stdout=subprocess.DEVNULL)
    (tmp_path / "temporal.db").write_bytes(unpacked("temporal.db"))
    app = install(tmp_path)
    shutil.copy(version / "bramka.lock", tmp_path)

    async with (
        dev_server(database=tmp_path / "temporal.db") as server,
        Deployment(server.client, tmp_path, store_url, task_queue=kind) as deployment,
    ):
        client = deployment.client

        async def listed(*command):
            done = await deployment.bramka(*command, "--json")
            assert done.returncode == 0, done.stdout + done.stderr
            return [json.loads(line) for line in done.stdout.splitlines()]

        assert await listed("pin", app, "--check") == []
        for command in (["unknown"], ["denials", "list"], ["keys", "list"], ["memory", "list"], ["stats"]):
            assert len(await listed(*command)) == 1, command
        assert "[masked]" in json.dumps(await listed("show", f"{kind}-paid"))

        await deployment.worker(app)
        for approval in await client.pending():
            await client.decide(approval.approval_id, "approve", "finance-lead")
        chat = client.run(f"{kind}-waiting")
        await chat.close()
        result = await chat.result()
        assert "Refund what came broken." in result.output and result.output.endswith("Refunded to [masked].")
        assert (result.status, (await chat.state()).turns) == ("completed", 2)
        assert (await server.client.get_workflow_handle(f"{kind}-call").result())["outcome"] == "done"
        again = await client.start_call("shop", "refund", {"order": "paid", "card": "test-card-9"})
        assert (await again.result()).outcome == "refused"
        paid = sorted((tmp_path / "paid.txt").read_text().splitlines())
        assert paid == ["call 500 test-card-8", "waiting 500 test-card-7"]
        assert all(chain["broken_at"] is None for chain in await listed("audit", "--verify"))
