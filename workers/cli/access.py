"""Commands for what may run and who may decide: standing denials and approvers' keys."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.core.base.data import repair_text
from bramka.core.base.errors import InvalidInput
from bramka.workers.cli import shell

if TYPE_CHECKING:
    from bramka.core.gate.call_record import Denial

commands = typer.Typer()
denial_commands = typer.Typer(help="List, add and lift standing denials.", no_args_is_help=True)
key_commands = typer.Typer(help="List, make, add and revoke approvers' keys.", no_args_is_help=True)
commands.add_typer(denial_commands, name="denials", rich_help_panel=shell.DECIDE)
commands.add_typer(key_commands, name="keys", rich_help_panel=shell.DECIDE)

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name, or '*' for every agent.")]
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="A tool's name, or '*' for every tool.")]
Approver = Annotated[
    str, typer.Argument(metavar="APPROVER", help="Whose key it is, or '*' for a service that may name anyone.")
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", help="A group of theirs, or one that a service may vouch for. Repeatable."),
]


@denial_commands.command("list")
def list_denials(tenant: shell.OfTenants = None, as_json: shell.AsJson = False) -> None:
    """List the standing denials."""
    from bramka.store import denials

    shell.print_rows(
        shell.read(denials.standing, shell.viewer(tenant)),
        {
            "Agent": lambda denial: denial.agent,
            "Tool": lambda denial: denial.tool,
            "Tenant": lambda denial: "*" if denial.tenant is None else denial.tenant or "(none)",
            "By": lambda denial: denial.by,
            "Since": lambda denial: denial.at,
            "Comment": lambda denial: denial.reason,
        },
        as_json=as_json,
        empty="There is no standing denial.",
    )


@denial_commands.command("add")
def add_denial(
    agent: AgentName,
    tool: ToolName,
    tenant: shell.ForTenants = None,
    comment: shell.Comment = "",
    by: shell.By = None,
    ahead: Annotated[bool, typer.Option("--ahead", help="Accept an agent or tool that is not deployed yet.")] = False,
) -> None:
    """Refuse a tool in all runs, approved or not. `'*' '*'` stops every call."""
    from bramka.core.gate.call_record import Denial
    from bramka.store import Store, denials
    from bramka.workers.cli import served

    denial = Denial(agent=_name(agent), tool=_name(tool), by=shell.who(by), reason=comment, at=datetime.now(UTC))
    tenants = shell.tenants(tenant)

    async def add(store: Store) -> None:
        # A kill switch with a misspelt name, or in another store, stops nothing.
        if not ahead:
            await served.check_store(store, stops_calls=True)
            await served.check_name(store, denial.agent, denial.tool)
            await served.check_tenants(store, tenants or ())
        for one in [denial.but(tenant=name) for name in tenants or ()] or [denial]:
            new = await store.write_durably(denials.add, one)
            shell.say(f"{'Denied' if new else 'Already denied'}: {_scope(one)}.")

    shell.with_store(add, served=False)


@denial_commands.command("lift")
def lift_denial(
    agent: AgentName,
    tool: ToolName,
    tenant: Annotated[list[str] | None, typer.Option(help="Lift this tenant's denial. Repeatable.")] = None,
    comment: shell.Comment = "",
    by: shell.By = None,
) -> None:
    """Lift one standing denial, named as it is listed."""
    from bramka.store import denials

    agent, tool = _name(agent), _name(tool)
    names: Sequence[str | None] = shell.tenants(tenant) or [None]
    for name in names:
        shell.say(f"Lifted: {_scope(shell.write(denials.lift, agent, tool, shell.who(by), comment, name))}.")
        if other := shell.read(denials.covering, agent, tool, name):
            shell.say(f"Still denied: {_scope(other)}.", "yellow")


@key_commands.command("list")
def list_keys(tenant: shell.OfTenants = None, as_json: shell.AsJson = False) -> None:
    """List the registered public keys."""
    from bramka.store import keys

    shell.print_rows(
        shell.set_up(keys.registered, shell.viewer(tenant)),
        {
            "Key id": lambda key: key.id,
            "Approver": lambda key: key.approver,
            "Groups": lambda key: ", ".join(key.groups),
            "Tenants": lambda key: ", ".join(key.tenants or ["*"]),
            "Revoked": lambda key: key.revoked_at,
        },
        as_json=as_json,
        empty="No key is registered.",
    )


@key_commands.command("new")
def new_key(
    approver: Approver,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the private key. It must not exist.")],
    groups: Groups = None,
    tenant: shell.ForTenants = None,
    by: shell.By = None,
) -> None:
    """Make a key pair, and register its public half."""
    from bramka.core.gate.signing import SigningKey

    pem, file = SigningKey.new_pem(), file.expanduser()
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as private:
            private.write(pem)
    except OSError as error:
        raise InvalidInput(f"Cannot create {file}: {error.strerror}. Name a new file.") from None
    try:
        _register(SigningKey(pem).public_pem, approver, groups, tenant, by)
    except Exception:
        file.unlink()
        raise
    shell.say(f"The private key is in {file}. Decide with --key, or set BRAMKA_KEY to that path.")


@key_commands.command("add")
def add_key(
    approver: Approver,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A public key in PEM format.")],
    groups: Groups = None,
    tenant: shell.ForTenants = None,
    by: shell.By = None,
) -> None:
    """Register a public key that was made elsewhere."""
    _register(shell.read_key(file), approver, groups, tenant, by)


@key_commands.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(metavar="KEY")], by: shell.By = None) -> None:
    """Stop accepting a key, for good."""
    from bramka.store import keys

    shell.write(keys.revoke, key_id.strip(), shell.who(by))
    shell.say(f"Key {key_id.strip()} is revoked.")


def _register(pem: bytes, approver: str, groups: list[str] | None, tenant: list[str] | None, by: str | None) -> None:
    from bramka.core.gate.signing import ApproverKey
    from bramka.store import keys

    key = ApproverKey.from_pem(
        pem, _name(approver), [_name(group) for group in shell.listed(groups)], shell.tenants(tenant)
    )
    shell.set_up(keys.add, key, shell.who(by))
    shell.say(f"Key {key.id} is registered for {key.approver}.")


def _name(typed: str) -> str:
    name = repair_text(typed.strip())
    if not 0 < len(name) <= 256 or ("*" in name and name != "*"):
        raise InvalidInput(f"{name[:50]!r} is not a name: give 1 to 256 characters with no pattern, or '*' alone.")
    return name


def _scope(denial: Denial) -> str:
    agent, tool = (
        "every agent" if denial.agent == "*" else denial.agent,
        "every tool" if denial.tool == "*" else denial.tool,
    )
    return f"{tool} for {agent}" + (f" in tenant {denial.tenant}" if denial.tenant else "")
