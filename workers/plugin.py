"""The way into any Temporal worker, ours included."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerConfig, WorkerTuner, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from bramka.activities.capacity import SLOTS
from bramka.activities.pinning import find_lock, read_lock
from bramka.activities.registry import activities
from bramka.activities.runtime import Runtime
from bramka.core.base.errors import SetupError
from bramka.core.definitions.agent import Agent
from bramka.store.current import using_store
from bramka.toolkits.activity import on_worker
from bramka.workers import notifier, reconciler
from bramka.workers.queries import EvictingRunner, evictor
from bramka.workers.rate_limits import RateLimits
from bramka.workers.slots import SDK_SLOTS, SharedSlots
from bramka.workflows import WORKFLOWS
from bramka.workflows.versioned import VERSIONED_WORKFLOWS

SERVICES: list[Callable[[Runtime, Client], Coroutine[Any, Any, None]]] = [reconciler.serve, notifier.serve]
"""Run beside the worker for as long as it does."""


class BramkaPlugin(SimplePlugin):
    """Adds Bramka's workflows and activities to a worker. Its converter, codec and interceptors stay as they are.

    Give each worker a plugin of its own. It passes `bramka` and `pydantic` through your workflow sandbox, and runs
    Bramka's background tasks beside the worker. Your converter must handle plain JSON, as Temporal's default and
    pydantic converters do.

    With worker versioning, Bramka's workflows are `AUTO_UPGRADE` whatever the worker's default is, because any later
    build can replay them. Spans and metrics go to your process's global OpenTelemetry providers, and join the caller's
    trace if your worker has Temporal's tracing interceptor or plugin.

    Args:
        agents: The agents to serve.
        store: The store's URL. By default `BRAMKA_STORE`. The worker creates or migrates it.
        lock: The path of a `bramka.lock` to enforce. By default the one beside the module that defines an agent, or
            else in the working folder. With none there, or with `False`, the store pins each definition as first seen.

    Raises:
        DefinitionError: Two agents have one name.
        SetupError: The lock cannot be read, or the agents are beside different locks. When the worker runs: a model
            lacks its key, another store serves the task queue, or the store's runs are on another Temporal server.

    Example:
        >>> def worker(client, agent):
        ...     return Worker(client, task_queue="bramka", plugins=[BramkaPlugin([agent])])
    """

    def __init__(
        self, agents: Sequence[Agent], *, store: str | None = None, lock: Path | str | Literal[False] | None = None
    ) -> None:
        lock = lock if lock is False else lock or find_lock(agents)
        self.runtime = Runtime(agents, store, read_lock(Path(lock)) if lock else None)
        self._serving = asyncio.Lock()
        self._evict: Callable[[str], None]
        super().__init__(
            "bramka",
            workflows=WORKFLOWS,
            activities=activities(self.runtime),
            workflow_runner=_pass_through,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Temporal calls this, with the worker's `config`."""
        has_activities = bool(config.get("activities"))
        config = super().configure_worker(config)
        if (deployment := config.get("deployment_config")) and deployment.use_worker_versioning:
            theirs = [kind for kind in config.get("workflows", ()) if kind not in WORKFLOWS]
            config["workflows"] = [*theirs, *VERSIONED_WORKFLOWS]
        config["unsandboxed_workflow_runner"] = EvictingRunner(
            config["unsandboxed_workflow_runner"], (*WORKFLOWS, *VERSIONED_WORKFLOWS), lambda run: self._evict(run)
        )
        self.runtime.heartbeat_throttle = config["max_heartbeat_throttle_interval"]
        self._configure_slots(config, shared=has_activities)
        return config

    def _configure_slots(self, config: WorkerConfig, shared: bool) -> None:
        """What the user has chosen stays, and their own activities get no more slots than the SDK would give them."""
        if config.get("tuner"):
            return
        if slots := config.get("max_concurrent_activities"):
            self.runtime.capacity.slots = slots
        elif not shared:
            config["max_concurrent_activities"] = SLOTS
        else:
            config["tuner"] = WorkerTuner.create_composite(
                activity_supplier=SharedSlots(SLOTS + SDK_SLOTS),
                workflow_supplier=FixedSizeSlotSupplier(config.get("max_concurrent_workflow_tasks") or SDK_SLOTS),
                local_activity_supplier=FixedSizeSlotSupplier(
                    config.get("max_concurrent_local_activities") or SDK_SLOTS
                ),
                nexus_supplier=FixedSizeSlotSupplier(config.get("max_concurrent_nexus_tasks") or SDK_SLOTS),
            )
            config["max_concurrent_workflow_tasks"] = config["max_concurrent_local_activities"] = None
            config["max_concurrent_nexus_tasks"] = None

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        # The first of two workers to stop would close the store and the models under the other.
        if self._serving.locked():
            raise SetupError("One BramkaPlugin serves one Worker. Give each its own, and do not give it to the Client.")
        _allow_sockets()
        self._evict = evictor(worker)
        with on_worker(worker.client, worker.task_queue):
            async with self._serving, self.runtime.open(worker.client, worker.task_queue):
                with using_store(self.runtime.store):
                    tasks = [asyncio.create_task(service(self.runtime, worker.client)) for service in SERVICES]
                rate_limits = RateLimits(worker.client)
                self.runtime.turn = rate_limits.wait
                try:
                    await next(worker)
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks)
                    await rate_limits.aclose()


def _allow_sockets() -> None:
    """Each model call in flight holds one, and many systems start a process with a limit of 256 or 1,024 files."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 3 * SLOTS if hard == resource.RLIM_INFINITY else min(3 * SLOTS, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _pass_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    runner = runner or SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("bramka", "pydantic"))
    return runner
