"""Real `bramka` processes, and waiting for what they do."""

import asyncio
import inspect
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).parent.parent
BRAMKA = [sys.executable, "-m", "bramka.workers.cli"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def eventually(check, seconds=60):
    """Wait until `check()`, sync or async, gives something true, and give that."""
    deadline = time.monotonic() + seconds
    while True:
        value = check()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        await asyncio.sleep(0.05)


class Deployment:
    """One task queue and one store, with any number of worker processes."""

    def __init__(self, temporal, folder, store=None, task_queue=None):
        self.temporal, self.folder = temporal, Path(folder)
        self.store = store or f"sqlite:///{self.folder}/store.db"
        self.task_queue = task_queue or f"test-{uuid.uuid4().hex[:12]}"
        self.workers = []
        self.quiet = False
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "TEMPORAL_", "OTEL_"))}
        self.env = {
            **inherited,
            "TEMPORAL_ADDRESS": temporal.service_client.config.target_host,
            "TEMPORAL_CONFIG_FILE": str(self.folder / "no-profiles.toml"),
            "BRAMKA_STORE": self.store,
            "TEST_FOLDER": str(self.folder),
        }

    async def __aenter__(self):
        from bramka.client import Client

        self.client = await Client.connect(self.temporal, store=self.store, task_queue=self.task_queue)
        return self

    async def __aexit__(self, *_):
        for worker in self.workers:
            worker.kill()
            if not self.quiet:
                print(worker.log)  # pytest shows it if the test failed.
        await self.client.close()

    async def worker(self, app, **env):
        """Start `bramka worker app`, and wait until it serves."""
        worker = WorkerProcess(self, app, env)
        self.workers.append(worker)
        await eventually(lambda: "Serving" in worker.log or worker.process.poll() is not None)
        assert "Serving" in worker.log, worker.log
        return worker

    async def bramka(self, *arguments, input="", **env):
        """Run a command to its end."""
        options = {"env": {**self.env, **env}, "cwd": self.folder, "input": input, "capture_output": True}
        return await asyncio.to_thread(subprocess.run, [*BRAMKA, *map(str, arguments)], text=True, **options)

    async def approvals(self, run, count=1):
        """Wait until the run has this many approvals open, and give them."""

        async def enough():
            pending = await run.pending()
            return pending if len(pending) >= count else None

        return await eventually(enough)


class WorkerProcess:
    def __init__(self, deployment, app, env):
        self._log = deployment.folder / f"worker-{len(deployment.workers)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*BRAMKA, "worker", str(app), "--task-queue", deployment.task_queue],
                env={**deployment.env, **env},
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def stop(self):
        """SIGTERM. Gives the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return await asyncio.to_thread(self.process.wait)
