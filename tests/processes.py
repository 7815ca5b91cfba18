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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests import forks

ROOT = Path(__file__).parent.parent
BRAMKA = [sys.executable, "-m", forks.MODULE]
OUTSIDE_DATA = "Needs data that is not in the checkout."
"""Start a skip's reason with this, and CI lists the test as left out. Any other skip fails there."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def create_store(url):
    """As `bramka migrate` does."""
    from bramka.store import Store

    await (await Store.open(url, migrate=True)).close()
    return url


async def eventually(check, seconds=60):
    """Wait until `check()`, sync or async, gives something true, and give that."""
    started = time.monotonic()
    while True:
        value = check()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        waited = time.monotonic() - started
        assert waited < seconds, f"still false after {seconds} s: {check}"
        # A check may cost a query, and would take the processor from what it waits for.
        await asyncio.sleep(min(0.04 + waited / 8, 0.25))


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading), os.fdopen(writing, "w")


class Deployment:
    """One task queue and one store, with any number of worker processes."""

    def __init__(self, temporal, folder, store=None, task_queue=None):
        self.temporal, self.folder = temporal, Path(folder)
        self.store = store or f"sqlite:///{self.folder}/store.db"
        self.task_queue = task_queue or f"test-{uuid.uuid4().hex[:12]}"
        self.workers = []
        self.quiet = False
        self.forking = True
        """Turn it off to measure a process, or to see what one imports."""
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

        await create_store(self.store)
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
        return await asyncio.to_thread(self._run, arguments, input, env)

    def _run(self, arguments, input, env):
        (stdin, feed), (out, stdout), (err, stderr) = _pipe(), _pipe(), _pipe()
        with stdin, stdout, stderr:
            process = self.spawn(arguments, env, cwd=self.folder, stdin=stdin, stdout=stdout, stderr=stderr)
        with out, err, ThreadPoolExecutor(2) as threads:
            output = threads.map(lambda stream: stream.read(), (out, err))
            with suppress(BrokenPipeError), feed:
                feed.write(input)
            return subprocess.CompletedProcess(arguments, process.wait(), *output)

    def spawn(self, arguments, env, **options):
        """Start a command. `options` are its `cwd`, and an open file for each of its three streams."""
        arguments, env = list(map(str, arguments)), {name: str(value) for name, value in (self.env | env).items()}
        if self.forking and forks.can_fork(env):
            return forks.Fork(arguments, env=env, **options)
        return subprocess.Popen([*BRAMKA, *arguments], env=env, **options)

    async def approvals(self, run, count=1):
        """Wait until the run has this many approvals open, and give them."""

        async def enough():
            pending = await run.pending()
            return pending if len(pending) >= count else None

        return await eventually(enough)


class WorkerProcess:
    def __init__(self, deployment, app, env):
        self._log = deployment.folder / f"worker-{len(deployment.workers)}.log"
        arguments = ["worker", app, "--task-queue", deployment.task_queue]
        with self._log.open("w") as log, open(os.devnull) as nothing:
            self.process = deployment.spawn(arguments, env, cwd=ROOT, stdin=nothing, stdout=log, stderr=log)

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
