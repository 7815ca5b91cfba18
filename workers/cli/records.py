"""Commands that read the record of runs, and erase their content. They need the store, and no Temporal server."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.workers.cli import shell

if TYPE_CHECKING:
    from bramka.activities.store import Store

commands = typer.Typer()

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(text: str) -> datetime:
    """An age, or a date or time, which is in UTC unless it says otherwise."""
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"(\d+) ?([smhdw])", text.strip(), re.IGNORECASE):
            if age[2] == "M":
                raise typer.BadParameter(f"{text!r} could be minutes or months. Use m for minutes, or d for days.")
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2].lower()]: int(age[1])})
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    raise typer.BadParameter(f"{text!r} is neither an age, such as 90m, 12h or 30d, nor a time, such as 2026-03-01.")


Since = Annotated[
    datetime | None, typer.Option(parser=_moment, metavar="WHEN", help="From this time (2026-03-01T09:00) or age (7d).")
]
Until = Annotated[datetime | None, typer.Option(parser=_moment, metavar="WHEN", help="Before this time or age.")]
OfAgent = Annotated[str | None, typer.Option("--agent", help="Only this agent.")]


@commands.command(rich_help_panel=shell.RECORDS)
def audit(
    run: Annotated[str | None, typer.Argument(help="A workflow id or a run's key. By default, all runs.")] = None,
    agent: OfAgent = None,
    tool: Annotated[str | None, typer.Option(help="Only records about this tool.")] = None,
    event: Annotated[
        list[str] | None, typer.Option(help="Only this event (call.finished) or family (call). Repeatable.")
    ] = None,
    approver: Annotated[str | None, typer.Option(help="Only records that name this approver.")] = None,
    since: Since = None,
    until: Until = None,
    as_json: shell.AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe in a spreadsheet.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Check the hash chains. Exit 1 if one is broken.")] = False,
) -> None:
    """Show, export or verify the audit log, oldest first."""
    from bramka.activities.store import audit
    from bramka.workers.cli import audit_views

    if as_csv and (as_json or verify):
        raise typer.BadParameter("it goes with neither --json nor --verify.", param_hint="--csv")
    if verify and any((agent, tool, event, approver, since, until)):
        raise typer.BadParameter("it checks whole chains, so it takes no filter.", param_hint="--verify")
    events = tuple(found for name in event or () for found in _events(name))

    async def show(store: Store) -> None:
        key = None if run is None else await _chain(store, run)
        if verify:
            return await _verify(store, key, as_json)
        search = audit.Search(
            run=key, agent=agent, events=events, since=since, until=until, tool=tool, approver=approver
        )
        write = shell.print_json if as_json else audit_views.csv_writer() if as_csv else audit_views.line_writer()
        found = False
        async for record in audit.stream(store, search):
            write(record)
            found = True
        if not found:
            shell.say("No audit record matches.", stderr=True)
        return None

    shell.with_store(show)


@commands.command(rich_help_panel=shell.RECORDS)
def runs(
    agent: OfAgent = None,
    status: Annotated[str | None, typer.Option(help="Only runs with this status, such as running or failed.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 50,
    as_json: shell.AsJson = False,
) -> None:
    """List runs, newest first."""
    from bramka.activities.store import listing
    from bramka.core.runs import Status

    status = status and status.strip().lower()
    if status is not None and status not in list(Status):
        raise typer.BadParameter(f"there is no such status. Choose from: {', '.join(Status)}.", param_hint="--status")
    found = shell.read(listing.newest, limit + 1, agent=agent, status=status, since=since, until=until)
    shell.print_rows(
        found[:limit],
        {
            "Workflow id": lambda run: run.workflow_id,
            "Agent": lambda run: run.agent,
            "Status": lambda run: "waiting" if run.waiting else f"{run.status}{', erased' if run.erased_at else ''}",
            "Started": lambda run: run.started_at,
            "Took": lambda run: (
                run.ended_at and timedelta(seconds=round((run.ended_at - run.started_at).total_seconds()))
            ),
            "Effects": lambda run: f"{run.effects} ({run.unknown} unknown)" if run.unknown else run.effects,
            "Triggered by": lambda run: run.triggered_by,
        },
        as_json=as_json,
        empty="No run matches.",
    )
    if len(found) > limit:
        shell.say(f"These are the newest {limit}. For more, use --limit or --until.", stderr=True)


@commands.command(rich_help_panel=shell.RECORDS)
def stats(agent: OfAgent = None, since: Since = None, as_json: shell.AsJson = False) -> None:
    """Steps, tokens, stops and approval fatigue, by agent."""
    from bramka.activities.store import stats
    from bramka.workers.cli import stats_view

    found = shell.read(stats.by_agent, agent, since)
    for one in found:
        (shell.print_json if as_json else stats_view.show)(one)
    if not found:
        shell.say("No run matches.", stderr=True)


def _events(name: str) -> list[str]:
    from bramka.core.audit import Event

    if found := [event.value for event in Event if name.strip().lower() in (event, event.partition(".")[0])]:
        return found
    raise typer.BadParameter(f"there is no event {name!r}. Choose from: {', '.join(Event)}.", param_hint="--event")


async def _chain(store: Store, name: str) -> str:
    from bramka.activities.store import listing
    from bramka.core.audit import STORE_CHAIN

    if name == STORE_CHAIN:
        return name
    newest, *earlier = await store.read(listing.named, name)
    if earlier:
        keys = ", ".join(earlier[:5]) + (", …" if earlier[5:] else "")
        shell.say(f"This is the newest run with that id. For an earlier one, give its key: {keys}", stderr=True)
    return newest


async def _verify(store: Store, key: str | None, as_json: bool) -> None:
    from bramka.activities.store import verifying

    chains = records = broken = 0
    async for check in verifying.check_all(store, key):
        chains, records, broken = chains + 1, records + check.length, broken + bool(check.broken_at)
        if as_json:
            shell.print_json(check)
        elif check.broken_at:
            name = f"{check.workflow_id} ({check.run})" if check.workflow_id else check.run
            shell.say(f"Run {name}: record {check.broken_at} is the first that is broken: {check.problem}.", "red")
    if broken:
        shell.say(f"Broken chains: {broken:,} of {chains:,}.", stderr=as_json)
        raise typer.Exit(1)
    shell.say(f"Intact. Chains: {chains:,}. Records: {records:,}.", stderr=as_json)
