"""Commands that serve agents."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bramka.core.base.data import visible
from bramka.core.base.errors import SetupError
from bramka.core.records.notices import INBOX_PORT
from bramka.workers.cli import shell

if TYPE_CHECKING:
    from temporalio.client import Client

    from bramka.workers.apps import App


commands = typer.Typer()

LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    typer.Option(envvar="BRAMKA_LOG_LEVEL", case_sensitive=False, help="For Bramka's own log, on stderr."),
]


@commands.command(rich_help_panel=shell.RUN)
def dev(
    app: shell.AppTarget,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Temporal's port.")] = 7233,
    ui_port: Annotated[int, typer.Option(min=1, max=65535, help="The Temporal UI's port.")] = 8233,
    inbox_port: Annotated[int, typer.Option(min=1, max=65535, help="The inbox's port.")] = INBOX_PORT,
    task_queue: shell.TaskQueue = "bramka",
    log_level: LogLevel = "info",
) -> None:
    """Start a local Temporal, its UI, a worker and the inbox.

    Runs are kept between starts, in a folder beside the store. To start afresh, delete both. Everything listens on
    loopback, and the inbox needs the extra `bramka[inbox]`. Your code is not reloaded, so restart the command after a
    change. If a call is under way, stopping can take some 20 seconds, and its result is kept.
    """
    from contextlib import AsyncExitStack

    from bramka.activities import binding
    from bramka.client import connection
    from bramka.store import Store
    from bramka.store.store import sqlite_path
    from bramka.workers import apps
    from bramka.workers.devserver import dev_server
    from bramka.workers.exporting import exporting

    async def serve(store: Store) -> None:
        beside = sqlite_path() or Path.home() / ".bramka/pg"
        state = beside.with_name(f"{beside.name}-temporal") / "temporal.db"
        async with AsyncExitStack() as stack:
            server = await stack.enter_async_context(dev_server(database=state, port=port, ui_port=ui_port))
            shell.say(f"Temporal     {'' if port == 7233 else 'TEMPORAL_ADDRESS='}127.0.0.1:{port}")
            shell.say(f"Temporal UI  http://127.0.0.1:{ui_port}")
            try:
                from bramka.workers.inbox.server import for_development

                link = await stack.enter_async_context(for_development(server.client, loaded.agents, port=inbox_port))
            except SetupError as error:
                link = f"not started. {error}"
            shell.say(f"Inbox        {link}")
            shell.say(f"Store        {store.database.name}")
            await binding.bind(server.client, store, task_queue, adopt=True)  # The server is this command's own.
            await _serve(server.client, loaded, task_queue, developing=True)

    loaded = apps.load(app)
    _start_logging(log_level)
    connection.forward_logs("ERROR")  # Ctrl-C stops the server too, which is nothing to warn about.
    with exporting():
        shell.with_store(serve, migrate=True)


@commands.command(rich_help_panel=shell.RUN)
def worker(
    app: shell.AppTarget,
    task_queue: shell.TaskQueue = "bramka",
    health: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Answer GET /healthz and /readyz here. By default on 127.0.0.1."),
    ] = None,
    log_level: LogLevel = "info",
) -> None:
    """Serve every agent in a file or module.

    SIGTERM or Ctrl-C lets the calls under way finish. A second one stops at once.

    It prints a line that starts with `Serving` when it is ready, and logs to stderr. It creates or migrates the store
    if its role may.

    `/healthz` answers 200 while the worker's event loop does. `/readyz` answers 200 if the worker is serving, and
    Temporal and the store each answer within 2 seconds. It answers 503, with the reason, if not, if the store takes no
    writes, or if a SQLite store's disk has under 1 MB free.
    """
    import asyncio

    from bramka.client import connection
    from bramka.workers import apps
    from bramka.workers.exporting import exporting

    async def serve() -> None:
        await _serve(await connection.connect(), loaded, task_queue, health)

    loaded = apps.load(app)
    _start_logging(log_level)
    connection.forward_logs("WARN")
    with exporting():
        asyncio.run(serve())


@commands.command("search-attributes", rich_help_panel=shell.REVIEW)
def search_attributes() -> None:
    """Register the attributes that find runs in Temporal.

    There are four, of type `Keyword`: `BramkaAgent`, `BramkaTenant`, `BramkaWaitingTool`, and `BramkaPhase`, which is
    `working`, `waiting` or `idle`. A terminated run keeps its last phase, so find waiting runs with `BramkaPhase =
    'waiting' AND ExecutionStatus = 'Running'`.

    Runs work without them, and look for them once, as they start. Do not remove them while runs are open, because
    Temporal stalls a run that sets an attribute that it does not know.
    """
    import asyncio

    from bramka.activities.search_attributes import register
    from bramka.client import connection

    async def add() -> list[str]:
        with connection.explained():
            return await register(await connection.connect())

    connection.forward_logs("ERROR")
    added = asyncio.run(add())
    shell.say(f"Registered {', '.join(added)}." if added else "They are registered already.")


async def _serve(
    temporal: Client, app: App, task_queue: str, health: str | None = None, developing: bool = False
) -> None:
    import asyncio

    from bramka.activities.pinning import find_lock
    from bramka.client import connection
    from bramka.workers import heap
    from bramka.workers.worker import running_apart, until_stopped

    lock = app.lock_path if app.lock_path.exists() else find_lock(app.agents)
    with connection.explained():
        await connection.check_namespace(temporal)
        async with running_apart(
            temporal, app.agents, task_queue=task_queue, lock=lock, health=health, developing=developing
        ) as task:
            tending = asyncio.create_task(heap.tend())
            stopped = asyncio.create_task(until_stopped(task))
            await asyncio.sleep(0)  # Whoever reads the next line may send SIGTERM at once.
            shell.say(f"Serving {', '.join(agent.name for agent in app.agents)} on task queue {task_queue}.")
            await stopped
            tending.cancel()
            if not task.done():
                shell.say("Stopping, once the calls under way have finished.", stderr=True)


class _Visible(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """An activity's own account of its failure needs no traceback."""
        from temporalio.exceptions import ApplicationError

        return str(ei[1]) if isinstance(ei[1], ApplicationError) else super().formatException(ei)

    def format(self, record: logging.LogRecord) -> str:
        """Further lines are indented, so that none can pass for a record of its own."""
        return visible(super().format(record)).replace("\n", "\n    ")


def _start_logging(level: str) -> None:
    """An app that has set up logging keeps it. Libraries stay at warnings: below that they log unmasked requests."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Visible("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("bramka").setLevel(level.upper())
