"""`bramka simulate`: recorded calls under today's policy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from bramka.workers.cli import shell
from bramka.workers.cli.records import OfAgent, Since, Until

if TYPE_CHECKING:
    from collections import Counter
    from datetime import datetime

    from rich.progress import Progress

    from bramka.core.gate.admission import Action
    from bramka.store import Store
    from bramka.workers.apps import App
    from bramka.workers.rehearsal.simulation import Simulated
    from bramka.workers.rehearsal.totals import ToolTotals, Totals

commands = typer.Typer()


@commands.command(rich_help_panel=shell.REVIEW)
def simulate(
    app: shell.AppTarget,
    agent: OfAgent = None,
    tenant: shell.OfTenants = None,
    since: Since = None,
    until: Until = None,
    live: Annotated[
        bool,
        typer.Option("--live", help="Enter the agents' lifespans, and let rules read your systems as they are now."),
    ] = False,
    each_call: Annotated[bool, typer.Option("--calls", help="List every call, in place of the totals.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a call that a person denied or amended would be allowed.")
    ] = False,
    as_json: shell.AsJson = False,
) -> None:
    """Put recorded calls through the policy in this code. No tool runs, and nothing is written.

    It needs only the store. Rules see each call's context, sources and earlier calls as they were. Without `--live`,
    the recorded facts are used. If a `check`, `classify`, `approval` or `offered` rule touches `deps`, its recorded
    answer stands, and if any other rule does, the call is not judged. Nor is a call of an erased run, or one that needs
    facts that were not kept. A rule that reads a clock, a global or a file gets today's answer.

    It makes these assumptions:

    - The model proposes what it proposed, whatever the new answers are.
    - Quotas are counted in recorded time, from one period before `--since`. Other agents' calls still fill the quotas
      that they share.
    - A call that would now be allowed succeeds, and spends its quota and its business key.
    - A call that would now be asked about gets its recorded verdict, or is approved if it ran unasked.
    - Standing denials, suspensions and unknown calls hold when they really did.
    """
    import gc
    from contextlib import closing

    from bramka.workers.rehearsal.simulation import Period, Simulation
    from bramka.workers.rehearsal.totals import Totals

    agents = load_app(app, agent, since, until).agents
    period = Period(viewer=shell.viewer(tenant), agent=agent, since=since, until=until)

    async def run(store: Store) -> Counter[str]:
        gc.freeze()  # Or each full collection would walk the imported modules again.
        gc.set_threshold(50_000)  # A page of runs is freed without it.
        simulation = Simulation(store, agents, period, live=live)
        with progress_bar(hidden=each_call and shell.console().is_terminal) as bar:
            task, shown = bar.add_task("Calls", total=None), 0
            async for call in simulation.calls():
                totals.add(call)
                if each_call:
                    shell.print_json(call) if as_json else shell.say(_line(call))
                if simulation.read > shown + simulation.total // 500:
                    bar.update(task, total=simulation.total, completed=(shown := simulation.read))
        return simulation.strangers

    with closing(Totals()) as totals:
        strangers = shell.with_store(run)
        if not totals.tools:
            shell.say("No recorded call matches.", stderr=True)
        elif as_json and not each_call:
            for tool in sorted(totals.tools):
                shell.print_json({"tool": tool, **totals.tools[tool].as_json()})
        elif not each_call:
            _show(totals)
    for name, count in sorted(strangers.items()):
        shell.say(f"Left out, because {app} has no agent {name}: {counted(count, 'call')}.", "yellow", stderr=True)
    if strict and any(tool.allowed_but_denied for tool in totals.tools.values()):
        raise typer.Exit(1)


def load_app(app: str, agent: str | None, since: datetime | None, until: datetime | None) -> App:
    """The app, once the options that choose among its runs are known to make sense."""
    from bramka.activities.runtime import Runtime
    from bramka.workers import apps

    if since and until and since >= until:
        raise typer.BadParameter("it must be before --until.", param_hint="--since")
    loaded = apps.load(app)
    names = Runtime(loaded.agents, None).agents  # As in a worker, two of one name are refused.
    if agent is not None and agent not in names:
        raise typer.BadParameter(f"{app} has no such agent. It has: {', '.join(names)}.", param_hint="--agent")
    return loaded


def progress_bar(hidden: bool = False) -> Progress:
    """On a terminal's stderr, and gone when it ends."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    screen = shell.console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    off = hidden or not screen.is_terminal
    return Progress(*columns, console=screen, transient=True, redirect_stdout=False, disable=off)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _show(totals: Totals) -> None:
    from bramka.core.gate.admission import Action
    from bramka.workers.rehearsal.totals import COLUMNS

    def figure(tool: ToolTotals, action: Action) -> str:
        now, then = tool.now[action], tool.recorded[action]
        return f"{now:,}" if now == then else f"{now:,} (was {then:,})"

    tools = sorted(totals.tools.items())
    shell.print_rows(
        tools,
        {
            "Tool": lambda row: row[0],
            "Calls": lambda row: f"{row[1].calls:,}",
            **{name.title(): (lambda row, action=action: figure(row[1], action)) for action, name in COLUMNS.items()},
            "Not judged": lambda row: f"{row[1].unjudged.total():,}",
            "Allowed but denied": lambda row: f"{row[1].allowed_but_denied:,}",
        },
    )
    judged, changed = sum(t.now.total() for _, t in tools), sum(t.changed for _, t in tools)
    now, then = sum(t.now[Action.ASK] for _, t in tools), sum(t.recorded[Action.ASK] for _, t in tools)
    shell.say(
        f"\nOf {counted(judged, 'call')} judged, {changed or 'none':{',' * bool(changed)}} would go another way."
        f" People would be asked about {now:,}, and were asked about {then:,}."
    )
    for name, tool in tools:
        for why, count in tool.unjudged.most_common():
            shell.say(f"Not judged: {counted(count, 'call')} of {name}. For each, {why}.", "yellow")
        for rule, count in tool.kept_answers.most_common():
            shell.say(
                f"The {rule} rule of {name} reads deps, so its recorded answer stood for {counted(count, 'call')}."
            )
    if any(tool.kept_answers or any("kept" in why for why in tool.unjudged) for _, tool in tools):
        shell.say("With --live, rules are asked about your systems as they are now.")
    if overruled := sum(tool.allowed_but_denied for _, tool in tools):
        shell.say(f"\n{counted(overruled, 'call')} that a person denied or amended would now run unasked:", "bold red")
        for call in totals.allowed_but_denied():
            shell.say(f"\n{_heading(call)}\n  A person {call.verdict} it. It would be allowed: {_reason(call)}")
    elif judged:
        shell.say("Of those judged, no call that a person denied or amended would run unasked.", "green")


def _heading(call: Simulated) -> str:
    from bramka.core.base.data import readable, visible

    run = f"run {call.workflow_id}{f' of tenant {call.tenant}' if call.tenant else ''}"
    return visible(f"{shell.plain(call.at)}  {run}  {call.tool} {readable(call.arguments)}", keep="")


def _reason(call: Simulated) -> str:
    return shell.plain(call.reason, keep="").plain


def _line(call: Simulated) -> str:
    from bramka.workers.rehearsal.totals import COLUMNS

    was = COLUMNS[call.recorded] + (f" and {call.verdict}" if call.verdict else "")
    return f"{_heading(call)}  was {was}, now {COLUMNS[call.action] if call.action else 'not judged'}: {_reason(call)}"
