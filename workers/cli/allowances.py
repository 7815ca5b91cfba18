"""Commands for allowances: what is left of their quotas, and those that a denied sample has suspended."""

import shlex
from collections.abc import Sequence
from typing import Annotated

import typer

from bramka.core.records.stats import QuotaLeft
from bramka.workers.cli import shell

commands = typer.Typer()
allowance_commands = typer.Typer(help="List quotas, and restore suspended allowances.", no_args_is_help=True)
commands.add_typer(allowance_commands, name="allowances", rich_help_panel=shell.DECIDE)


@allowance_commands.command("list")
def list_allowances(tenant: shell.OfTenants = None, as_json: shell.AsJson = False) -> None:
    """List what is left of each quota, and the allowances that are suspended.

    A quota is listed once a call has been weighed against it. One that is counted by a key has a share for each key,
    and what is left is that of the fullest.
    """
    from bramka.core.records.wording import span_in_words
    from bramka.store import Tx, quotas, suspensions

    names: Sequence[str | None] = shell.viewer(tenant).tenants or [None]

    def find(tx: Tx) -> tuple[list[QuotaLeft], list[suspensions.Suspension]]:
        used = [one for name in names for one in quotas.usage(tx, name)]
        return used, [one for name in names for one in suspensions.standing(tx, name)]

    used, suspended = shell.read(find)
    if as_json:
        for quota in used:
            shell.print_json({"kind": "quota", **dict(quota), "per": quota.per.total_seconds()})
        for one in suspended:
            shell.print_json({"kind": "suspension", **dict(one)})
        return
    shell.print_rows(
        used,
        {
            "Quota": lambda quota: quota.name,
            **({"Tenant": lambda quota: quota.tenant} if any(quota.tenant for quota in used) else {}),
            "Per": lambda quota: span_in_words(quota.per),
            "Keys in use": lambda quota: quota.shares,
            "Spent in all": lambda quota: f"{quota.spent:f}",
            "Least left": lambda quota: f"{quota.left:f} of {quota.total:f}",
        },
        empty="No call has been weighed against a quota.",
    )
    if not suspended:
        shell.say("No allowance is suspended.", stderr=True)
    for one in suspended:
        why = f"{one.by} denied the sample {one.approval_id} at {shell.plain(one.at)}"
        shell.say(shell.plain(f"Suspended: {_scope(one.agent, one.tool, one.tenant)}. {why}.", keep=""), "red")
        words = [one.agent, one.tool, *([f"--tenant={one.tenant}"] if one.tenant else [])]
        shell.say(shell.plain(f"  To restore it: bramka allowances restore {shlex.join(words)}", keep=""))


@allowance_commands.command()
def restore(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")],
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    tenant: Annotated[
        list[str] | None, typer.Option(help="Restore this tenant's. Repeatable. By default that of runs with none.")
    ] = None,
    comment: shell.Comment = "",
    by: shell.By = None,
) -> None:
    """Let a tool's small calls run unasked again, after a denied sample."""
    from bramka.store import Tx, suspensions

    agent, tool, who = agent.strip(), tool.strip(), shell.who(by)
    names: Sequence[str | None] = shell.tenants(tenant) or [None]

    def all_or_none(tx: Tx) -> None:
        for name in names:
            suspensions.restore(tx, agent, tool, name, who, comment)

    shell.write(all_or_none)
    for name in names:
        shell.say(shell.plain(f"Restored: {_scope(agent, tool, name)}.", keep=""))


def _scope(agent: str, tool: str, tenant: str | None) -> str:
    return f"the allowance of {tool}, for agent {agent}" + (f" and tenant {tenant}" if tenant else "")
