"""The command that shows a run, step by step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from bramka.core.base.data import JsonObject
from bramka.core.base.errors import NotFound
from bramka.workers.cli import shell
from bramka.workers.cli.records import Under, of_one_customer

if TYPE_CHECKING:
    from bramka.core.gate.allowing import AllowanceTerms
    from bramka.core.records.card import Card
    from bramka.store import Tx
    from bramka.workers.timeline import Moment, Timeline

commands = typer.Typer()


class _Call(NamedTuple):
    """What a timeline does not say of a call."""

    card: Card
    allowed: AllowanceTerms | None

    def as_json(self) -> JsonObject:
        terms = {"allowance": self.allowed.on_record()} if self.allowed else {}
        return self.card.model_dump(exclude_defaults=True) | terms


@commands.command(rich_help_panel=shell.RECORDS)
def show(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The run's workflow id.")] = None,
    tenant: shell.OfTenants = None,
    under: Under = None,
    as_json: shell.AsJson = False,
) -> None:
    """Show a run as observation, plan, tool and result.

    Everything is masked, and long texts are cut at 4,000 characters. Effects from before a reset come last. A
    sub-agent's steps follow the call that started it, and in JSON they have its `agent` and `workflow_id`. If a
    workflow id was reused, it shows the latest run. With `--under` and no run, it shows every run that matches.
    """
    from bramka.store import Store, listing

    if run is None and not under:
        raise typer.BadParameter("give a run, or --under NAME=VALUE.")
    viewer, name = shell.viewer(tenant), run and run.strip()

    async def show_each(store: Store) -> None:
        if under:
            found = await store.read(of_one_customer, viewer, under, name)
        else:
            found = await store.read(listing.newest, viewer, 1, name=name)
        if not found:
            which = " ".join(filter(None, [name and repr(name), *(f"under {key}" for key in under or ())]))
            raise NotFound(f"There is no run {which} in the store. Check that, and BRAMKA_STORE.")
        named = {one.workflow_id for one in found}
        found = [one for one in found if one.delegated_by not in named]  # It is shown within its parent.
        for one in found:
            shown, calls = await store.read(_read, one.run)
            if as_json:
                _print_json(shown, calls, one.model_dump(include={"tenant", "context"}))
            else:
                _print_timeline(shown, calls)
                if one is not found[-1]:
                    shell.say("")

    shell.with_store(show_each)


def _read(tx: Tx, run: str) -> tuple[Timeline, dict[str, _Call]]:
    from bramka.core.records.card import Card
    from bramka.store import calls, secrets
    from bramka.workers import timeline

    shown = timeline.read(tx, run)
    whole = timeline.flattened(shown.but(moments=[*shown.moments, *shown.before_reset]))
    proposed = (one for _, one in whole if one.kind is timeline.Kind.TOOL)
    found = {}
    for call in (calls.get(tx, one.id) for one in proposed if one.risk != "read"):
        # Masked again: the run may have learnt since that a value is sensitive.
        masker = secrets.masker(tx, call.run)
        card = {name: masker.json(value) for name, value in Card.of_call(call).model_dump(mode="json").items()}
        found[call.id] = _Call(Card.model_validate(card), call.allowed)
    return shown, found


def _beside(moment: Moment, calls: dict[str, _Call]) -> _Call | None:
    return calls.get(moment.id) if moment.kind == "tool" else None


def _print_json(shown: Timeline, calls: dict[str, _Call], about: JsonObject) -> None:
    from bramka.workers.timeline import flattened

    for moments, undone in [(shown.moments, False), (shown.before_reset, True)]:
        for run, moment in flattened(shown.but(moments=moments)):
            more = call.as_json() if (call := _beside(moment, calls)) else {}
            whose = {"workflow_id": run.workflow_id, "agent": run.agent, **about}
            sub_run = moment.sub_run and moment.sub_run.workflow_id
            shell.print_json({**dict(moment), "sub_run": sub_run, **more, "before_reset": undone, **whose})


def _print_timeline(shown: Timeline, calls: dict[str, _Call]) -> None:
    from bramka.workers.cli import views
    from bramka.workers.timeline import flattened

    views.field("run", shell.plain(f"{shown.workflow_id} (agent {shown.agent})", keep=""))
    if shown.on_behalf_of:
        views.field("on behalf of", shell.plain(" → ".join(shown.on_behalf_of), keep=""))
    if shown.tenant:
        views.field("tenant", shell.plain(shown.tenant, keep=""))
    views.field("triggered by", shell.plain(shown.triggered_by, keep=""))
    views.field("started", shell.plain(shown.started_at))
    tokens = f"{shown.usage.input_tokens:,} in, {shown.usage.output_tokens:,} out"
    views.field("status", views.state(shown.status), f"; steps: {shown.steps}; tokens: {tokens}" if shown.steps else "")
    if shown.error:
        views.field("error", shell.plain(shown.error, keep=""))
    for moments, title in [(shown.moments, "Step"), (shown.before_reset, "Before a reset, step")]:
        step = None
        for run, moment in flattened(shown.but(moments=moments)):
            if not (margin := views.margin_of(run, shown)) and step != (step := moment.step):
                shell.say(f"\n{title} {step}" if step else "", "bold")
            views.moment(moment, margin=margin)
            if child := moment.sub_run:
                name = shell.plain(f"{child.workflow_id} ", keep="")
                views.field("run", name, views.state(child.status), margin=views.margin_of(child, shown))
            if call := _beside(moment, calls):
                views.card(call.card, margin)
                if call.allowed:
                    terms = shell.plain(f"Nobody was asked: {call.allowed.in_words()}", keep="")
                    views.field("allowed", terms, margin=margin)
    if not shown.moments:
        shell.say("\nThe store has no transcript of this run: it has taken no step, or was erased.")
