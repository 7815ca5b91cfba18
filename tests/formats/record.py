"""Writes what this version stores into a new folder: `python -m tests.formats.record v2`.

That is a store of each kind, a `bramka.lock`, and a Temporal dev server's database with the histories of waiting runs.
"""

import asyncio
import gzip
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from temporalio.client import Client

from bramka.workers import apps, worker
from bramka.workers.devserver import dev_server
from tests.processes import Deployment
from tests.servers.postgres import PostgresServer, find_postgres

FORMATS = Path(__file__).parent


def install(folder):
    """A copy of the app, as a user would deploy it."""
    shutil.copytree(FORMATS / "skills", folder / "skills")
    return Path(shutil.copy(FORMATS / "app.py", folder))


async def fill(temporal, kind, url, folder):
    async with Deployment(temporal, folder, url, task_queue=kind) as deployment:
        assert (await deployment.bramka("pin", folder / "app.py")).returncode == 0
        os.environ["TEST_FOLDER"] = str(folder)
        app, client = apps.load(str(folder / "app.py")), deployment.client
        async with worker.running(temporal, app.agents, task_queue=kind, store=url, lock=app.lock_path):
            for order in ("paid", "lost", "waiting"):
                task = f"{order} for buyer@example.com"
                start = {"id": f"{kind}-{order}", "context": {"customer": 7}, "chat": order == "waiting"}
                run = await client.start("shop", task, triggered_by="ticket 7", **start)
                (approval,) = await deployment.approvals(run)
                if order != "waiting":
                    await client.decide(approval.approval_id, "approve", "finance-lead")
                    await run.result()
            await run.send("unread")
            arguments = {"order": "call", "card": "test-card-8"}
            await deployment.approvals(await client.start_call("shop", "refund", arguments, id=f"{kind}-call"))
            for command in (
                ["denials", "add", "other-agent", "*", "--by", "operator"],
                ["keys", "new", "finance-lead", folder / f"{kind}.pem", "--by", "operator"],
            ):
                done = await deployment.bramka(*command)
                assert done.returncode == 0, done.stderr


def keep_sqlite(source, target):
    with closing(sqlite3.connect(source)) as database:
        database.execute("VACUUM INTO ?", [f"{source}.copy"])
    target.write_bytes(gzip.compress(Path(f"{source}.copy").read_bytes(), mtime=0))


async def main(version):
    target = FORMATS / version
    target.mkdir()
    with tempfile.TemporaryDirectory() as temporary, PostgresServer() as postgres:
        folder, postgres_url = Path(temporary), postgres.new_database()
        os.chdir(install(folder).parent)  # The server writes its database's path into it.
        async with dev_server(database=Path("temporal.db")) as server:
            temporal = await Client.connect(server.client.service_client.config.target_host, identity="worker")
            await fill(temporal, "sqlite", f"sqlite:///{folder}/store.db", folder)
            await fill(temporal, "postgres", postgres_url, folder)
        keep_sqlite(folder / "temporal.db", target / "temporal.db.gz")
        keep_sqlite(folder / "store.db", target / "store.db.gz")
        dump = subprocess.check_output([find_postgres() / "pg_dump", "--no-owner", postgres_url])
        (target / "store.sql.gz").write_bytes(gzip.compress(dump, mtime=0))
        shutil.copy(folder / "bramka.lock", target)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
