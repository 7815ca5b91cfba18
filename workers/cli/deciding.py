"""Commands for what waits on a person: approvals, and calls whose outcome is unknown."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from bramka.core.base.data import JsonObject, json_object, json_value, readable, repair_text
from bramka.core.base.errors import InvalidInput
from bramka.core.base.wire import PendingApproval, Receipt, ReceiptStatus, Verdict
from bramka.workers.cli import shell

commands = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL", help="The approval's id, from `bramka pending`.")]
Limit = Annotated[int, typer.Option("--limit", min=1, max=10_000, help="How many to list.")]

NOT_COUNTED, QUEUED = 1, 3
"""Exit codes. Typer has 2 for a wrong command line."""


@commands.command(rich_help_panel=shell.DECIDE)
def pending(
    limit: Limit = 20,
    after: Annotated[str | None, typer.Option(metavar="APPROVAL", help="The last one of the page before.")] = None,
    tenant: shell.OfTenants = None,
    as_json: shell.AsJson = False,
) -> None:
    """List the approvals and questions that wait, by deadline.

    Under a call's arguments come its facts and the source of each value. Alerts, facts that have changed, a customer's
    later messages and doubtful values come first, in red.
    """
    from bramka.store import Tx, visible
    from bramka.workers.cli import views

    viewer = shell.viewer(tenant)

    def page(tx: Tx) -> list[PendingApproval]:
        last = visible.approval(tx, viewer, after.strip()).shown if after else None
        cursor = (last.expires_at, last.approval_id) if last else None
        return [gate.shown for gate in visible.pending(tx, viewer, limit + 1, cursor)]

    found = shell.read(page)
    for approval in found[:limit]:
        (shell.print_json if as_json else views.approval)(approval)
    if len(found) > limit:
        same = "".join(f" --tenant {shlex.quote(name)}" for name in viewer.tenants or ())
        shell.say(f"There are more: bramka pending{same} --after {found[limit - 1].approval_id}", stderr=True)
    if not (found or as_json):
        shell.say("No approval is waiting.", stderr=True)


@commands.command(rich_help_panel=shell.DECIDE)
def approve(
    approval: ApprovalId,
    comment: shell.Comment = "",
    by: shell.By = None,
    key: shell.KeyFile = None,
    as_json: shell.AsJson = False,
) -> None:
    """Approve one call, and print the receipt.

    The model gets the comment. Exits with 0 if the decision counted, 1 if it did not, and 3 if it is queued.
    """
    _decide(approval, Verdict.APPROVE, comment, by, key, as_json)


@commands.command(rich_help_panel=shell.DECIDE)
def deny(
    approval: ApprovalId,
    comment: shell.Comment = "",
    always: Annotated[
        bool, typer.Option("--always", help="Deny this agent this tool in all of its tenant's runs.")
    ] = False,
    by: shell.By = None,
    key: shell.KeyFile = None,
    as_json: shell.AsJson = False,
) -> None:
    """Deny one call, and print the receipt.

    The model gets the comment. Exits with 0 if the decision counted, 1 if it did not, and 3 if it is queued.
    """
    _decide(approval, Verdict.DENY_ALWAYS if always else Verdict.DENY, comment, by, key, as_json)


@commands.command(rich_help_panel=shell.DECIDE)
def amend(
    approval: ApprovalId,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUE", help="An editable argument and its new value.", show_default=False),
    ] = None,
    exact: Annotated[
        str | None, typer.Option("--arguments", metavar="JSON", help="The changes as one object, with exact types.")
    ] = None,
    comment: shell.Comment = "",
    by: shell.By = None,
    key: shell.KeyFile = None,
    as_json: shell.AsJson = False,
) -> None:
    """Correct one call's arguments, and approve it.

    A value is text where the argument is text now, and otherwise JSON. Exits with 0 if the amendment counted, 1 if it
    did not, which leaves the approval as it was, and 3 if it is queued.
    """
    from bramka.store import approvals

    if bool(changes) == (exact is not None):
        raise typer.BadParameter("give either NAME=VALUE, as in cents=2450, or --arguments JSON.")
    try:
        if exact is None:
            typed = _pairs(changes or [])
            gate = shell.with_store(lambda store: store.read(approvals.require, approval.strip()), served=False)
            arguments = {name: _as_value(text, gate.shown.arguments.get(name)) for name, text in typed.items()}
        else:
            arguments = json_object(exact)
    except InvalidInput as error:
        raise typer.BadParameter(f"it is {error}.", param_hint="--arguments" if exact else "NAME=VALUE") from None
    _decide(approval, Verdict.AMEND, comment, by, key, as_json, arguments)


@commands.command(rich_help_panel=shell.DECIDE)
def answer(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="The question's id, from `bramka pending`.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your answer, which the model gets.")],
    by: shell.By = None,
    key: shell.KeyFile = None,
    as_json: shell.AsJson = False,
) -> None:
    """Answer an agent's question.

    To decline, use `bramka deny`. Exits with 0 if the answer counted, 1 if it did not, and 3 if it is queued.
    """
    if not text.strip():
        raise typer.BadParameter("it is blank. To decline the question, use `bramka deny`.", param_hint="TEXT")
    _decide(question, Verdict.ANSWER, repair_text(text), by, key, as_json)


@commands.command(rich_help_panel=shell.DECIDE)
def withdraw(
    approval: ApprovalId,
    reason: Annotated[
        str, typer.Option("--reason", "--comment", callback=repair_text, help="Why, for the model and the record.")
    ] = "",
    by: shell.By = None,
    as_json: shell.AsJson = False,
) -> None:
    """Take back a call that has not started.

    It may be approved already, and you need no right to decide it. Exits with 0 if it is withdrawn, 1 if not, as when
    it has started, and 3 if that is queued for a worker to judge.
    """
    from bramka.client.client import Client
    from bramka.store import Store, approvals

    name = shell.who(by)

    async def send(client: Client, store: Store) -> Receipt:
        shown = (await store.read(approvals.require, approval.strip())).shown
        return await client.run(shown.workflow_id).withdraw(shown.approval_id, reason=reason or None, by=name)

    _report(shell.with_client(send), as_json)


@commands.command(rich_help_panel=shell.DECIDE)
def reveal(approval: ApprovalId, by: shell.By = None, key: shell.KeyFile = None, as_json: shell.AsJson = False) -> None:
    """Show an approval's masked values, on record.

    It takes what a decision on it would take, and works only while it is open.
    """
    from bramka.core.gate.people import UNLIMITED
    from bramka.store import Store, reveals
    from bramka.workers.cli import views
    from bramka.workers.cli.approver import Approver

    async def look(store: Store) -> JsonObject:
        who = await Approver.named(store, by, key)
        key_id = who.key.id if who.key else None
        return await store.write_durably(reveals.reveal, UNLIMITED, approval.strip(), who.name, key_id)

    revealed = shell.with_store(look)
    if as_json:
        shell.print_json({"arguments": revealed})
    elif not revealed:
        shell.say("No argument of this call is masked.", stderr=True)
    else:
        for name, value in revealed.items():
            views.field("argument", shell.plain(name, keep=""), ": ", shell.plain(readable(value), "bold"))


@commands.command(rich_help_panel=shell.DECIDE)
def unknown(limit: Limit = 20, tenant: shell.OfTenants = None, as_json: shell.AsJson = False) -> None:
    """List the calls that may or may not have happened."""
    from bramka.store import Tx, runs, visible
    from bramka.workers.cli import views

    viewer = shell.viewer(tenant)

    def oldest(tx: Tx) -> list[JsonObject]:
        return [
            {
                "call_id": call.id,
                "workflow_id": runs.require(tx, call.run).workflow_id,
                "agent": call.agent,
                "tenant": call.tenant,
                "tool": call.tool,
                "arguments": call.shown,
                "started_at": call.started_at,
                "running_until": call.running_until(tx.now()),
                "result": call.preview,
            }
            for call in visible.unknown(tx, viewer, limit + 1)
        ]

    found = shell.read(oldest)
    for call in found[:limit]:
        if as_json:
            shell.print_json(call)
            continue
        for name, value in call.items():
            if value is None:
                continue
            views.field(name.replace("_", " "), shell.plain(value, "bold" if name == "call_id" else "", keep=""))
        shell.say("")
    if len(found) > limit:
        shell.say("There are more: raise --limit.", stderr=True)
    if not as_json:
        advice = "Check the outside system, then: bramka resolve CALL done|failed"
        shell.say(advice if found else "No outcome is unknown.", stderr=True)


@commands.command(rich_help_panel=shell.DECIDE)
def resolve(
    call: Annotated[str, typer.Argument(metavar="CALL", help="The call's id, from `bramka unknown`.")],
    outcome: Annotated[str, typer.Argument(metavar="OUTCOME", help="`done` if it happened, `failed` if it did not.")],
    comment: shell.Comment = "",
    by: shell.By = None,
) -> None:
    """Record what you found out about an unknown call."""
    from bramka.store import ledger

    if (outcome := outcome.strip().lower()) not in ("done", "failed"):
        raise typer.BadParameter("give `done` if the call happened, or `failed` if it did not.", param_hint="OUTCOME")
    resolved = shell.write(ledger.resolve, call.strip(), outcome == "done", shell.who(by), comment)
    shell.say(f"Call {resolved.id} ({resolved.tool}) is on record as {resolved.state}.")


def _pairs(changes: list[str]) -> dict[str, str]:
    typed: dict[str, str] = {}
    for change in map(repair_text, changes):
        name, equals, text = change.partition("=")
        if not (equals and (name := name.strip())):
            raise InvalidInput("not a name and its value, as in cents=2450")  # The value may be sensitive.
        if name in typed:
            raise InvalidInput(f"given twice for {name!r}")
        typed[name] = text
    return typed


def _as_value(text: str, present: object) -> object:
    """What is not JSON stays text, for the tool's own schema to take or refuse."""
    if not isinstance(present, str):
        with suppress(InvalidInput):
            return json_value(text)
    return text


def _decide(
    approval: str,
    verdict: Verdict,
    comment: str,
    by: str | None,
    key: Path | None,
    as_json: bool,
    arguments: JsonObject | None = None,
) -> None:
    from bramka.client.client import Client
    from bramka.store import Store
    from bramka.workers.cli.approver import Approver

    async def send(client: Client, store: Store) -> Receipt:
        approver = await Approver.named(store, by, key)
        return await approver.decide(client, approval.strip(), verdict, comment, arguments)

    _report(shell.with_client(send), as_json)


def _report(receipt: Receipt, as_json: bool) -> None:
    from bramka.workers.cli import views

    (shell.print_json if as_json else views.receipt)(receipt)
    if not receipt.counted:
        raise typer.Exit(QUEUED if receipt.status is ReceiptStatus.QUEUED else NOT_COUNTED)
