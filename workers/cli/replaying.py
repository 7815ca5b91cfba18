"""`bramka replay`: recorded runs under today's prompts and models."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.workers.cli import shell
from bramka.workers.cli.records import OfAgent, Since, Until
from bramka.workers.cli.simulating import counted, load_app, progress_bar

if TYPE_CHECKING:
    from bramka.core.records.recording import Label
    from bramka.store import Store
    from bramka.store.recordings import Selection
    from bramka.workers.apps import App
    from bramka.workers.rehearsal.replay import Plan
    from bramka.workers.rehearsal.results import RunResult, Summary

commands = typer.Typer()


def _threshold(text: str) -> str:
    if not re.fullmatch(r"\d{1,9}|(100|\d\d?(\.\d+)?) ?%", text := text.strip()):
        raise typer.BadParameter("give a number of runs, such as 3, or a share of them, such as 5%.")
    return text


def _dollars(text: str) -> float:
    if not (found := re.fullmatch(r"\$?(\d{1,9}(\.\d*)?|\.\d+)", text.strip())) or not float(found[1]):
        raise typer.BadParameter("give US dollars above zero, such as 2.50.")
    return float(found[1])


@commands.command(rich_help_panel=shell.REVIEW)
def replay(
    app: shell.AppTarget,
    agent: OfAgent = None,
    tenant: shell.OfTenants = None,
    since: Since = None,
    until: Until = None,
    verdict: Annotated[
        list[str] | None, typer.Option(help="Only runs with a call that got this, such as denied. Repeatable.")
    ] = None,
    run: Annotated[list[str] | None, typer.Option(help="Only this run, by its workflow id. Repeatable.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many runs, oldest first.")] = None,
    max_cost: Annotated[
        float | None, typer.Option(parser=_dollars, metavar="USD", help="Stop once the models have cost this much.")
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, max=64, help="How many runs to replay at a time.")] = 4,
    max_worse: Annotated[
        str, typer.Option(parser=_threshold, metavar="N|N%", help="Exit with 1 if more runs than this are worse.")
    ] = "0",
    strict: Annotated[bool, typer.Option("--strict", help="Count proposing what was denied as worse too.")] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Enter the agents' lifespans, for instructions that read deps.")
    ] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Forget an unfinished replay's progress.")] = False,
    save_test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Replay nothing. Write the one --run as a masked test.")
    ] = None,
    as_json: shell.AsJson = False,
) -> None:
    """Put recorded runs to the prompts and models in this code, with recorded results. No tool runs.

    It needs no Temporal server and only reads the store. A recorded result answers a call of the same tool with the
    same values, and a run diverges at a call that has none. A chat gets its recorded messages whatever the agent
    answers. Schemas, `offered` rules and guardrails are today's, and other rules are not asked. A run is skipped if it
    was erased, or if the agent now lacks a guardrail that it had. The words of answers are not compared. It counts
    these findings:

    - `proposed_approved` and `avoided_denied` agree with what approvers decided.
    - `proposed_denied` proposes what was denied or amended, which is worse only with `--strict`.
    - `dropped_approved` and `dropped_unasked` leave out an effect, and `new` proposes one that has no recorded result.
      Each makes the run worse.
    - `unreached` is a decided call that comes after the run diverged.

    It also exits with 1 if a replay failed, no run could be replayed, or it reached `--max-cost`, which steps under way
    can exceed. After an interruption, run it again in the same folder. It keeps its progress, with no content, in
    `.bramka/`, and starts afresh if your code has changed.
    """
    from bramka.core.base.errors import DefinitionError
    from bramka.store.recordings import Selection
    from bramka.workers.rehearsal.replay import Plan
    from bramka.workers.rehearsal.results import Outcome, Summary

    if save_test and len(run or ()) != 1:
        raise typer.BadParameter("name one run, with --run.", param_hint="--save-test")
    verdicts, loaded = _verdicts(verdict), load_app(app, agent, since, until)
    if not (names := [one.name for one in loaded.agents if one.model and agent in (None, one.name)]):
        raise DefinitionError(f"{f'Agent {agent!r} has no' if agent else f'No agent of {app} has a'} model to replay.")
    selection = Selection(viewer=shell.viewer(tenant), agents=names, names=run or (), since=since, until=until)
    if save_test:
        return _save(app, loaded, selection, save_test)
    plan = Plan(selection=selection, verdicts=verdicts, limit=limit, at_once=at_once, max_cost=max_cost, live=live)
    summary = Summary(strict)
    try:
        finished = shell.with_store(lambda store: _replay(store, loaded, plan, summary, restart, as_json))
    except KeyboardInterrupt:
        shell.say("Interrupted. Run the same command again to go on.", stderr=True)
        raise typer.Exit(130) from None
    allowed = float(max_worse.rstrip("% ")) * (summary.runs / 100 if "%" in max_worse else 1)
    if summary.outcomes[Outcome.FAILED]:
        shell.say("Some runs failed. Run the same command again to retry only those.", "red", stderr=True)
    elif finished and not summary.runs:
        shell.say("No recorded run that matches could be replayed.", "red", stderr=True)
    elif summary.worse > allowed:
        shell.say(f"Worse in {counted(summary.worse, 'run')}, and --max-worse is {max_worse}.", "red", stderr=True)
    if not (finished and summary.runs) or summary.worse > allowed:
        raise typer.Exit(1)
    return None


def _verdicts(given: list[str] | None) -> list[Label]:
    from bramka.core.records.recording import Label

    spellings = {"approve": Label.APPROVED, "deny": Label.DENIED, "amend": Label.AMENDED} | {o.value: o for o in Label}
    words = [word.lower() for word in shell.listed(given)]
    if given and not (words and spellings.keys() >= set(words)):
        raise typer.BadParameter(f"choose from: {', '.join(Label)}.", param_hint="--verdict")
    return [spellings[word] for word in words]


async def _replay(store: Store, app: App, plan: Plan, summary: Summary, restart: bool, as_json: bool) -> bool:
    """Say whether every run was replayed."""
    from bramka.core.base.ids import fingerprint
    from bramka.workers.cli import replay_view
    from bramka.workers.rehearsal.progress import ProgressFile, code_under
    from bramka.workers.rehearsal.replay import Replay
    from bramka.workers.rehearsal.results import Outcome

    total, code = await _count(store, plan.selection), code_under([app.lock_path.parent, Path.cwd().resolve()])
    noted: list[RunResult] = []

    def report(result: RunResult | None) -> None:
        bar.advance(task)
        if result:
            summary.add(result)
            if as_json:
                shell.print_json({"type": "run", **dict(result), "worse": result.is_worse(summary.strict)})
            elif replay_view.is_notable(result):
                noted.append(result)

    agents = [agent for agent in app.agents if agent.name in (plan.selection.agents or ())]
    async with Replay.prepared(store, agents, plan) as replay:
        progress, finished = ProgressFile(fingerprint(await replay.name(), code), restart), False
        if progress.runs:
            shell.say(f"Going on from {progress.path}, which has {counted(progress.runs, 'run')}.", stderr=True)
        try:
            with progress_bar(hidden=as_json and shell.console().is_terminal) as bar:
                task = bar.add_task("Runs", total=total)
                await replay.run(progress, report)
            finished = not (replay.over_budget or summary.outcomes[Outcome.FAILED])
        finally:
            progress.close(finished)
    if as_json:
        shell.print_json({"type": "total", **summary.as_json(), "finished": finished})
    elif summary.outcomes:
        replay_view.show(summary, noted, agents)
    if replay.over_budget:
        spent = f"Stopped at --max-cost, with ${progress.spent:,.4f} spent and some runs left."
        shell.say(f"{spent} Run it again with a higher one to go on.", "red", stderr=True)
    return finished


async def _count(store: Store, selection: Selection) -> int:
    """Raises `NotFound` for a run that was named and is not selected."""
    from dataclasses import replace

    from bramka.core.base.errors import NotFound
    from bramka.store import recordings

    for name in selection.names:
        if not await store.read(recordings.count_runs, replace(selection, names=[name])):
            raise NotFound(f"No run {name!r} of this app's agents matches. Check the id, the options and BRAMKA_STORE.")
    return await store.read(recordings.count_runs, selection)


def _save(target: str, app: App, selection: Selection, file: Path) -> None:
    from bramka.store import recordings
    from bramka.workers.rehearsal import saving

    async def save(store: Store) -> list[str]:
        await _count(store, selection)
        *_, latest = [recording async for recording in recordings.stream(store, selection)]
        return await saving.save(store, latest, target, app, file.expanduser())

    for caveat in shell.with_store(save):
        shell.say(caveat, "yellow", stderr=True)
    shell.say(f"Wrote {file}. Read it before you commit it: masking does not find names or addresses.", stderr=True)
