"""Commands that serve agents."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def worker(
    app: Annotated[str, typer.Argument(help="A Python file or module that defines agents.")],
    task_queue: Annotated[str, typer.Option(help="The Temporal task queue.")] = "bramka",
) -> None:
    """Serve every agent in a file or module."""
    import asyncio

    from bramka.workers import apps, connection, worker

    async def serve() -> None:
        lock = loaded.lock_path if loaded.lock_path.exists() else None
        async with worker.running(await connection.connect(), loaded.agents, task_queue=task_queue, lock=lock) as task:
            print(f"Serving {', '.join(a.name for a in loaded.agents)} on task queue {task_queue}.", flush=True)
            await worker.until_stopped(task)

    loaded = apps.load(app)
    asyncio.run(serve())
