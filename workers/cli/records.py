"""Commands that read the record of runs. They need the store, and no Temporal server."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.core.base.errors import InvalidInput
from bramka.core.base.times import parse_moment
from bramka.workers.cli import shell

if TYPE_CHECKING:
    from bramka.core.base.data import JsonObject
    from bramka.core.gate.people import Viewer
    from bramka.store import Store, Tx
    from bramka.store.listing import ListedRun

commands = typer.Typer()


def moment(text: str, bare_m: bool = True) -> datetime:
    """An age, or a date or time, which is in UTC unless it says otherwise."""
    try:
        return parse_moment(text, datetime.now(UTC), bare_m=bare_m)
    except InvalidInput as error:
        raise typer.BadParameter(f"{error}.") from None


def memory_key(text: str) -> str:
    name, _, value = text.partition("=")
    if not (name.strip() and value.strip()):
        raise typer.BadParameter("give a field of the context and its value, as in customer=42.")
    return text


Since = Annotated[
    datetime | None, typer.Option(parser=moment, metavar="WHEN", help="From this time (2026-03-01T09:00) or age (7d).")
]
Until = Annotated[datetime | None, typer.Option(parser=moment, metavar="WHEN", help="Before this time or age.")]
Under = Annotated[
    list[str] | None,
    typer.Option(
        "--under", parser=memory_key, metavar="NAME=VALUE", help="Only runs with this in their context. All apply."
    ),
]
OfAgent = Annotated[str | None, typer.Option("--agent", help="Only this agent.")]


@commands.command(rich_help_panel=shell.RECORDS)
def audit(
    run: Annotated[str | None, typer.Argument(help="A workflow id or a run's key. By default, all runs.")] = None,
    agent: OfAgent = None,
    tenant: shell.OfTenants = None,
    under: Under = None,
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
    """Show, export or verify the audit log, oldest first.

    The run `store` stands for the changes that belong to no run. If a workflow id was reused, it shows the newest run
    and names the keys of the others. A time is in UTC unless it has an offset. Across runs, the order is by the
    workers' clocks.

    The default view leaves out the fields that a run's records repeat, and `--json` prints each record whole. With
    `--under` it adds the run's masked `context`, which you must leave out when you check a hash.

    `--csv` writes UTF-8 with a byte-order mark, and has the uncommon fields as JSON in `other`. A cell that starts with
    `=`, `+`, `-` or `@` gets an apostrophe in front, and control characters are spelt out.

    `--verify` finds a record that was altered, removed or moved, a chain that was cut short or removed, and content
    that is gone with no erasure on record. It names the first broken record of each chain.
    """
    from bramka.store import audit
    from bramka.workers.cli import audit_views

    if as_csv and (as_json or verify):
        raise typer.BadParameter("it goes with neither --json nor --verify.", param_hint="--csv")
    if verify and any((agent, tenant, under, tool, event, approver, since, until)):
        raise typer.BadParameter("it checks whole chains, so it takes no filter.", param_hint="--verify")
    shell.check_name(agent, tool)
    events = tuple(found for name in event or () for found in _events(name))
    viewer = shell.viewer(tenant)
    search = audit.Search(
        viewer=viewer, agent=agent, events=events, since=since, until=until, tool=tool, approver=approver
    )

    async def matching(store: Store) -> AsyncIterator[JsonObject]:
        if under:
            for one in await store.read(of_one_customer, viewer, under, run):
                async for record in audit.stream(store, replace(search, run=one.run)):
                    yield {**record, "context": one.context} if as_json else record
        else:
            key = None if run is None else await _chain(store, viewer, run)
            async for record in audit.stream(store, replace(search, run=key)):
                yield record

    async def show(store: Store) -> None:
        if verify:
            return await _verify(store, None if run is None else await _chain(store, viewer, run), as_json)
        write = shell.print_json if as_json else audit_views.csv_writer() if as_csv else audit_views.line_writer()
        found = False
        async for record in matching(store):
            write(record)
            found = True
        if not found:
            shell.say("No audit record matches.", stderr=True)
        return None

    shell.with_store(show)


@commands.command(rich_help_panel=shell.RECORDS)
def runs(
    agent: OfAgent = None,
    tenant: shell.OfTenants = None,
    under: Under = None,
    status: Annotated[str | None, typer.Option(help="Only runs with this status, such as running or failed.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 50,
    as_json: shell.AsJson = False,
) -> None:
    """List runs, newest first."""
    from bramka.core.base.runs import Status
    from bramka.store import listing

    shell.check_name(agent)
    status = status and status.strip().lower()
    if status is not None and status not in list(Status):
        raise typer.BadParameter(f"there is no such status. Choose from: {', '.join(Status)}.", param_hint="--status")
    found = shell.read(
        listing.newest,
        shell.viewer(tenant),
        limit + 1,
        under=under or (),
        agent=agent,
        status=status,
        since=since,
        until=until,
    )
    shell.print_rows(
        found[:limit],
        {
            "Workflow id": lambda run: run.workflow_id,
            "Agent": lambda run: " → ".join([*run.on_behalf_of, run.agent]),
            **({"Tenant": lambda run: run.tenant} if any(run.tenant for run in found) else {}),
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
def stats(
    agent: OfAgent = None, tenant: shell.OfTenants = None, since: Since = None, as_json: shell.AsJson = False
) -> None:
    """Steps, tokens, stops and approval fatigue, by agent.

    Percentiles are by nearest rank, and erasure changes no figure. Steps are counted in turns that have ended, and
    tokens in runs that have ended. After 20 completed turns it suggests a step limit of 1.5 times their p99, which is
    too low if many turns reach the limit.

    For each gated tool and each tenant, it counts the calls that were asked about, allowed and amended, and the time to
    decide. A tool is called rubber-stamped after 10 approvals with no denial or amendment, if nine in ten took 10
    seconds or less.
    """
    from bramka.store import stats
    from bramka.workers.cli import stats_view

    shell.check_name(agent)
    with shell.progress("Counting"):
        found = shell.read(stats.by_agent, shell.viewer(tenant), agent, since)
    for one in found:
        (shell.print_json if as_json else stats_view.show)(one)
    if not found:
        shell.say("No run matches.", stderr=True)


def of_one_customer(tx: Tx, viewer: Viewer, under: list[str], name: str | None) -> list[ListedRun]:
    """The runs under these context values, oldest first. One tenant's customer 42 is not another's."""
    from bramka.store import listing

    found = listing.newest(tx, viewer, None, under=under, name=name)
    if viewer.tenants is None and len(tenants := {run.tenant or "(none)" for run in found}) > 1:
        raise InvalidInput(
            f"Runs of {len(tenants)} tenants match, which may be different people: {', '.join(sorted(tenants)[:10])}."
            " Add --tenant, or name a run."
        )
    return found[::-1]


def _events(name: str) -> list[str]:
    from bramka.core.records.audit import Event

    if found := [event.value for event in Event if name.strip().lower() in (event, event.partition(".")[0])]:
        return found
    raise typer.BadParameter(f"there is no event {name!r}. Choose from: {', '.join(Event)}.", param_hint="--event")


async def _chain(store: Store, viewer: Viewer, name: str) -> str:
    from bramka.core.records.audit import STORE_CHAIN
    from bramka.store import listing

    if name == STORE_CHAIN:
        return name
    newest, *earlier = await store.read(listing.named, name, viewer)
    if earlier:
        keys = ", ".join(earlier[:5]) + (", …" if earlier[5:] else "")
        shell.say(f"This is the newest run with that id. For an earlier one, give its key: {keys}", stderr=True)
    return newest


async def _verify(store: Store, key: str | None, as_json: bool) -> None:
    from bramka.store import marks, verification

    chains = records = broken = 0
    with shell.progress("Verifying", None if key else await store.read(verification.count_records)) as advance:
        async for check in verification.check_all(store, key):
            chains, records, broken = chains + 1, records + check.length, broken + bool(check.broken_at)
            if as_json:
                shell.print_json(check)
            elif check.broken_at:
                name = f"{check.workflow_id} ({check.run})" if check.workflow_id else check.run
                shell.say(f"Run {name}: record {check.broken_at} is the first that is broken: {check.problem}.", "red")
            advance(check.length)
    if broken:
        shell.say(f"Broken chains: {broken:,} of {chains:,}.", stderr=as_json)
        raise typer.Exit(1)
    for restore in await store.read(marks.restores):
        lost = f"from {shell.plain(restore.known_until or 'its start')} to {shell.plain(restore.detected_at)}"
        shell.say(f"The store was restored, and lost its records {lost}.", "yellow", stderr=as_json)
        if restore.acknowledged_at is None:
            raise typer.Exit(1)
    shell.say(f"Intact. Chains: {chains:,}. Records: {records:,}.", stderr=as_json)
