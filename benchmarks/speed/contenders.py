"""Each contender as real processes on a fresh Temporal server, behind one method: `run(pages, size)`."""

import asyncio
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from benchmarks.cluster import TemporalServer
from benchmarks.speed import script
from bramka.workers.worker import WORKFLOW_POLLS
from tests.processes import ROOT, Deployment, eventually, free_port

PATIENCE_SECONDS = 300
"""For one run. Temporal retries a broken contender for ever."""


class Contender:
    name: str

    async def __aenter__(self):
        async with AsyncExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bramka-bench-")))
            server = await self._stack.enter_async_context(TemporalServer(self.folder))
            self.temporal, self.server = server.client, psutil.Process(server._process.pid)
            port = free_port()
            self.env = {
                "TEMPORAL_ADDRESS": self.temporal.service_client.config.target_host,
                "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
                "ANTHROPIC_API_KEY": "loopback",
                "BENCH_FOLDER": str(self.folder),
                "BENCH_POLLS": str(WORKFLOW_POLLS),  # They would speed up any worker, so all get as many as ours.
            }
            self.model = await self._serve("model", port)
            self.workers = await self._start_workers()
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def run(self, pages, size):
        """One run to its end, with its answer checked. Gives its workflow id."""
        workflow_id = uuid.uuid4().hex
        async with asyncio.timeout(PATIENCE_SECONDS):
            await self._run(workflow_id, pages, size)
        return workflow_id

    async def history(self, workflow_id):
        """The run's events, through every continue-as-new."""
        handle = self.temporal.get_workflow_handle(workflow_id)
        execution, events = (await handle.describe()).raw_info.first_run_id, []
        while execution:
            events += (await self.temporal.get_workflow_handle(workflow_id, run_id=execution).fetch_history()).events
            execution = events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        return events

    async def _serve(self, module, *arguments):
        log = self.folder / f"{module}.log"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "TEMPORAL_", "OTEL_"))}
        with log.open("w") as output:
            command = [sys.executable, "-m", f"benchmarks.speed.{module}", *map(str, arguments)]
            process = subprocess.Popen(command, env=inherited | self.env, cwd=ROOT, stdout=output, stderr=output)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        await eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return psutil.Process(process.pid)


class Floor(Contender):
    name = "Empty workflow"

    async def _start_workers(self):
        return [await self._serve("floor_worker")]

    async def _run(self, workflow_id, pages, size):
        assert await self.temporal.execute_workflow("Floor", pages, id=workflow_id, task_queue="floor") == pages


class BareLoop(Contender):
    name = "Bare loop"

    async def _start_workers(self):
        return [await self._serve("bare_worker")]

    async def _run(self, workflow_id, pages, size):
        output = await self.temporal.execute_workflow(
            "Bare", script.task(pages, size), id=workflow_id, task_queue="bare"
        )
        assert output == script.answer(pages), output


class PydanticAI(Contender):
    name = "pydantic-ai"

    async def _start_workers(self):
        return [await self._serve("pydantic_worker")]

    async def _run(self, workflow_id, pages, size):
        task = script.task(pages, size)
        output = await self.temporal.execute_workflow("Reader", task, id=workflow_id, task_queue="pydantic-ai")
        assert output == script.answer(pages), output


class Bramka(Contender):
    name = "Bramka"

    def __init__(self, agent="reader", store=None, workers=1):
        self._agent, self._store, self._count = agent, store, workers

    async def _start_workers(self):
        deployment = await self._stack.enter_async_context(Deployment(self.temporal, self.folder, self._store))
        deployment.quiet, deployment.forking, self.client = True, False, deployment.client
        workers = [await deployment.worker("benchmarks.speed.bramka_app", **self.env) for _ in range(self._count)]
        return [psutil.Process(worker.process.pid) for worker in workers]

    async def _run(self, workflow_id, pages, size):
        result = await (await self.client.start(self._agent, script.task(pages, size), id=workflow_id)).result()
        assert (result.status, result.output, result.steps) == ("completed", script.answer(pages), pages + 1), result

    async def park(self, pages=0, size=0):
        """Start a run, and wait until it waits for a person. Gives the run and its approval."""
        run = await self.client.start("payer", script.task(pages, size, pay=True))
        (approval,) = await eventually(run.pending, PATIENCE_SECONDS)
        return run, approval


def cpu_seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


async def at_once(limit, count, work):
    """Await `work()` `count` times, `limit` at a time, and give the results."""
    turns, results = iter(range(count)), []

    async def sender():
        for _ in turns:
            results.append(await work())

    async with asyncio.TaskGroup() as senders:
        for _ in range(limit):
            senders.create_task(sender())
    return results
