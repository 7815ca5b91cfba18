"""Commands that start a run."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from bramka.core.base.data import JsonObject, json_object
from bramka.core.base.errors import InvalidInput, RunFailed
from bramka.core.base.limits import Limits
from bramka.workers.cli import shell

commands = typer.Typer()

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The name of an agent that a worker serves.")]
Context = Annotated[str | None, typer.Option(metavar="JSON", help="Trusted data for tools and rules.")]
ContinueFrom = Annotated[str | None, typer.Option(metavar="RUN", help="Start with this ended run's conversation.")]
ForTenant = Annotated[str | None, typer.Option(help="Whose run it is.")]
TighterLimits = Annotated[str | None, typer.Option(metavar="JSON", help='Tighter limits, such as {"steps": 5}.')]
TriggeredBy = Annotated[str | None, typer.Option(help="Who or what the run is for. By default you.")]
WorkflowId = Annotated[str | None, typer.Option("--id", help="The run's workflow id. By default a new one.")]

INTERRUPTED = 130


@commands.command(rich_help_panel=shell.RUN)
def run(
    agent: AgentName,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What the agent is to do.")],
    tenant: ForTenant = None,
    context: Context = None,
    limits: TighterLimits = None,
    triggered_by: TriggeredBy = None,
    workflow_id: WorkflowId = None,
    continue_from: ContinueFrom = None,
    run_key: Annotated[
        str | None, typer.Option("--run-key", help="A later run with this agent and key joins the first.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the run's id, and leave it going.")] = False,
    by: shell.By = None,
    key: shell.KeyFile = None,
    task_queue: shell.TaskQueue = "bramka",
    as_json: shell.AsJson = False,
) -> None:
    """Give an agent a task, and decide its calls here.

    Progress and questions go to stderr, and the answer to stdout. Ctrl-C cancels the run.

    At each approval, type `y`, `n`, or `n` and a comment. At the end of the input nothing is decided, and the approval
    waits for someone else. An answer that comes too late is not applied to the next approval. A pipe's answers are
    taken in order, so `yes | bramka run` approves every call unseen, unless the policy needs signed decisions.

    It exits with 0 if the run's status is `completed`, even if a call was denied, with 130 after Ctrl-C, and otherwise
    with 1. In a pipe the answer is exact, in UTF-8, and a structured one is JSON. `--json` prints the whole result.
    """
    start = {
        "agent": agent,
        "task": task,
        "id": workflow_id,
        "tenant": tenant,
        "continue_from": continue_from,
        "key": run_key,
        **_start_options(context, limits),
    }
    _follow(start, triggered_by, by, key, task_queue, detach=detach, as_json=as_json)


@commands.command(rich_help_panel=shell.RUN)
def chat(
    agent: AgentName,
    tenant: ForTenant = None,
    context: Context = None,
    limits: TighterLimits = None,
    triggered_by: TriggeredBy = None,
    workflow_id: WorkflowId = None,
    continue_from: ContinueFrom = None,
    by: shell.By = None,
    key: shell.KeyFile = None,
    task_queue: shell.TaskQueue = "bramka",
) -> None:
    """Talk with an agent, and decide its calls here.

    Each line is a message, also while a call waits. Ctrl-D ends the chat, and Ctrl-C cancels it.

    At an approval's prompt, a line that is neither yes nor no is sent as a message. From a pipe, a line is read once
    the last one has been answered.
    """
    start = {
        "agent": agent,
        "task": "",
        "chat": True,
        "id": workflow_id,
        "tenant": tenant,
        "continue_from": continue_from,
        **_start_options(context, limits),
    }
    _follow(start, triggered_by, by, key, task_queue)


@commands.command(rich_help_panel=shell.RUN)
def resume(run: shell.RunId) -> None:
    """Have a failed run go on from the step that failed.

    Fix the cause first. Nothing that the run had done is done again.
    """
    shell.with_client(lambda client, _: client.run(run.strip()).resume())
    shell.say(f"Run {run.strip()} goes on. Follow it with: bramka show {run.strip()}")


def _start_options(context: str | None, limits: str | None) -> JsonObject:
    tighter = _option("--limits", limits)
    try:
        parsed = None if tighter is None else Limits.from_outside(tighter)
    except InvalidInput as error:
        raise InvalidInput(f"--limits: {error}. The limits are: {', '.join(Limits.model_fields)}.") from None
    return {"context": _option("--context", context), "limits": parsed}


def _option(flag: str, text: str | None) -> JsonObject | None:
    if text is None:
        return None
    try:
        return json_object(text)
    except InvalidInput as error:
        raise InvalidInput(f"{flag} is {error}. Put one object in single quotes.") from None


def _follow(
    start: dict[str, Any],
    triggered_by: str | None,
    by: str | None,
    key: Path | None,
    task_queue: str,
    *,
    detach: bool = False,
    as_json: bool = False,
) -> None:
    import asyncio

    from bramka.client.client import Client
    from bramka.core.base.wire import Outcome, RunResult
    from bramka.store import Store, deployment
    from bramka.workers.cli import served, views
    from bramka.workers.cli.approver import Approver
    from bramka.workers.cli.chatting import Chat
    from bramka.workers.cli.following import Follower

    async def follow(client: Client, store: Store) -> int:
        approver = await Approver.named(store, by, key)
        if any(one.task_queue == task_queue for one in await store.read(deployment.serving)):
            await served.check_name(store, start["agent"])
        client.user = approver.name
        run = await client.start(**start, triggered_by=triggered_by or approver.name)
        if detach:
            shell.print_json({"workflow_id": run.id}) if as_json else shell.say(run.id)
            return 0
        shell.say(f"Run {run.id}", "dim", stderr=True)
        follower = Follower(client, store, run, approver)
        try:
            await follower.begun()
            await (Chat(run, follower).converse() if start.get("chat") else follower.turn())
            return report(await follower.result)
        except RunFailed as failure:
            if result := failure.result:
                shell.print_json(result) if as_json else views.effects(result.effects)
            raise
        except asyncio.CancelledError:
            await run.cancel()
            shell.say(f"\nCancelled. A call that has started will finish: bramka show {run.id}", "yellow", stderr=True)
            return INTERRUPTED

    def report(result: RunResult) -> int:
        if as_json:
            shell.print_json(result)
        elif result.output not in (None, "") and not start.get("chat"):
            shell.print_answer(result.output)
        if any(effect.outcome is Outcome.UNKNOWN for effect in result.effects):
            shell.say("The outcome of a call is unknown. See `bramka unknown`.", "red", stderr=True)
        if result.status != "completed":
            shell.say(f"The run stopped: {result.status}.", "red", stderr=True)
        return int(result.status != "completed")

    raise typer.Exit(shell.with_client(follow, task_queue))
