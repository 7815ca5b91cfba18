"""Commands for the review before launch."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.workers.cli import shell

if TYPE_CHECKING:
    from bramka.activities.pinning import Listings
    from bramka.core.records.review import Evidence, Finding
    from bramka.workers.apps import App

commands = typer.Typer()

_MARGIN = 14
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_LEVEL_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "unanswered": "bold red", "error": "bold red"}


@commands.command(rich_help_panel=shell.REVIEW)
def pin(
    app: shell.AppTarget,
    check: Annotated[bool, typer.Option("--check", help="Write nothing. Exit with 1 if anything differs.")] = False,
    as_json: shell.AsJson = False,
) -> None:
    """Pin MCP tools, prompts and skills in bramka.lock.

    It starts the app's servers, and writes the lock beside the app. If a listed tool is missing or unusable, it writes
    nothing. A folder has one lock, so for several apps in one folder, pin a module that imports all of their agents. A
    worker reads the lock once, from beside the app, beside the modules that define its agents, or in the working
    folder. With no lock, `bramka dev` takes whatever the source offers.

    The lock is JSON with sorted keys, `{"version": 1, "pins": {NAME: {"definition", "sha256"}}}`. It holds each
    definition whole, so that a review shows the words that changed, and binary or long files by their hash. `sha256` is
    the hash of `definition` as JSON with sorted keys, no spaces and ASCII escapes. Line ends and a byte-order mark
    change nothing.

    A pin covers what a server says about a tool and not what the tool does, so pin the server's version in its command.
    Results and resources are not pinned, and a description that varies with the date cannot stay pinned.
    """
    from bramka.activities import pinning
    from bramka.core.base.errors import SetupError
    from bramka.core.definitions.lock import changes
    from bramka.workers import apps

    loaded = apps.load(app)
    path, listings = loaded.lock_path, _survey(loaded)
    current = pinning.pins_of(listings)
    problems = dict.fromkeys(
        why for kits in listings.values() for listing in kits.values() for why in listing.withheld.values()
    )
    try:
        pinned = pinning.read_pins(path) if path.exists() else {}
    except SetupError:
        if check:
            raise
        shell.say(f"{path} cannot be read, so every definition counts as new.", stderr=True)
        pinned = {}
    found = changes(pinned, current)
    for change in found:
        if as_json:
            shell.print_json(change)
            continue
        shell.say(f"{change.change}: {change.name}", "bold")
        if change.change == "changed" or (check and change.change == "added"):
            print_diff(change.diff)
    if problems:
        raise SetupError(" ".join([*problems, *["Nothing was written."] * (not check)]))
    if check and found:
        raise SetupError(
            f"{path} is {'out of date' if path.exists() else 'missing'}. Review this, then run `bramka pin`."
        )
    if not check:
        pinning.write_lock(path, current)
    shell.say(f"{'Nothing differs from' if check else 'Wrote'} {path}. Definitions: {len(current)}.", stderr=True)


@commands.command(rich_help_panel=shell.REVIEW)
def check(
    app: shell.AppTarget,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for a warning too.")] = False,
    open_runs: Annotated[
        bool, typer.Option("--open-runs", help="Instead, say what this code would do to the runs that are open.")
    ] = False,
    as_json: shell.AsJson = False,
) -> None:
    """Review each agent before launch.

    Exits with 1 if a question is unanswered, or if a listed tool would be withheld. With --open-runs, it exits with 1
    if a run or an approval would be stranded.

    It starts the app's MCP servers and reads the store if there is one. It calls no tool and no model, and needs no
    Temporal server. It warns in these cases:

    - One turn in ten reaches the step limit, or the agent has more than 20 tools.
    - A policy names no approver or group, or an allowance has no quota.
    - A credential has a grant that no tool needs, lacks one that a tool needs, or was reviewed over a year ago.
    - One tool reads outside text while one can send data out without approval. It knows only of outside text that comes
      through tools, so also count a customer's message in the task.
    - There is something to pin, and no lock.

    A JSON finding has `agent`, `topic`, `level`, `tools` and `text`. With `--open-runs` it enters your lifespan in
    order to ask your rules, and each line has `workflow_id`, `agent`, `tenant`, `approval_id`, `tool`, `fate`,
    `stranded` and `detail`.
    """
    from bramka.core.records.review import review
    from bramka.workers import apps

    loaded = apps.load(app)
    if open_runs:
        from bramka.workers.cli.open_runs import report

        raise typer.Exit(int(report(loaded, as_json)))
    listings, evidence = _survey(loaded), _evidence(loaded)
    findings = [finding for agent in loaded.agents for finding in review(agent, listings, evidence[agent.name])]
    if as_json:
        for finding in findings:
            shell.print_json(finding)
    else:
        _print_review(findings)
    if any(finding.level.fails(strict) for finding in findings):
        raise typer.Exit(1)


def print_diff(lines: list[str]) -> None:
    for line in lines:
        shell.say(f"  {line}", _DIFF_STYLES.get(line[0], ""))


def _survey(app: App) -> Listings:
    import asyncio

    from bramka.activities import pinning
    from bramka.core.base.errors import SetupError

    try:
        return asyncio.run(pinning.survey(app.agents))
    except SetupError as error:
        for printed in getattr(error, "__notes__", ()):
            shell.say(f"The server printed:\n{printed}", stderr=True)
        raise


def _evidence(app: App) -> dict[str, Evidence]:
    from datetime import date

    from bramka.activities import pinning
    from bramka.core.records.review import Evidence
    from bramka.core.records.stats import QuotaLeft
    from bramka.store import quotas, stats, suspensions
    from bramka.store.store import sqlite_path

    path = sqlite_path()
    lock = app.lock_path if app.lock_path.exists() else pinning.find_lock(app.agents)
    pinned = pinning.read_pins(lock) if lock else None
    names = [agent.name for agent in app.agents]
    used: list[QuotaLeft] = []
    suspended: list[suspensions.Suspension] = []
    # A review must not be what creates the store.
    if path and not path.exists():
        records = dict.fromkeys(names, stats.TrackRecord(turns=0, steps=None, suggested_steps=None, tools={}))
    else:
        records, used, suspended = shell.with_store(
            lambda store: store.read(
                lambda tx: ({n: stats.track_record(tx, n) for n in names}, quotas.usage(tx), suspensions.standing(tx))
            ),
            served=False,
        )
    return {
        name: Evidence(
            today=date.today(),
            store=f"the SQLite store {path}" if path else "the PostgreSQL store",
            turns=record.turns,
            steps=record.steps,
            suggested_steps=record.suggested_steps,
            calls=record.tools,
            pinned=pinned,
            quotas=used,
            suspended=[(one.tool, one.tenant) for one in suspended if one.agent == name],
        )
        for name, record in records.items()
    }


def _print_review(findings: list[Finding]) -> None:
    from rich.text import Text

    from bramka.core.records.review import TOPICS

    console = shell.console()
    for agent, of_agent in groupby(findings, lambda finding: finding.agent):
        shell.say(f"Agent {agent}", "bold underline")
        for topic, of_topic in groupby(of_agent, lambda finding: finding.topic):
            shell.say(f"\n{TOPICS[topic]}", "bold")
            for finding in of_topic:
                tools = shell.plain(f"{', '.join(finding.tools)}: " if finding.tools else "", "bold", keep="")
                text = Text.assemble(tools, shell.plain(finding.text, keep=""))
                margin = f"  {finding.level}"
                for line in text.wrap(console, max(console.width - _MARGIN, 20)):
                    line.rstrip()
                    console.print(Text.assemble((margin.ljust(_MARGIN), _LEVEL_STYLES[finding.level]), line))
                    margin = ""
        shell.say("")
    counts = Counter(finding.level.value for finding in findings)
    shell.say(f"Unanswered: {counts['unanswered']}. Errors: {counts['error']}. Warnings: {counts['warning']}.", "bold")
