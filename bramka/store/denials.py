"""Standing denials. There is no standing approval.

The table `denials` holds those of all tenants, and `bramka_tenant_denials` the rest. Workers of the first release read
only the first and know no tenants, so a denial of the runs with no tenant has a copy there while its place is free.
"""

from bramka.core.base.errors import NotFound
from bramka.core.base.names import person
from bramka.core.gate.call_record import NO_TENANT, CallRecord, Denial
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.audit import STORE_CHAIN, Event
from bramka.store import approvals, audit, rechecks
from bramka.store.database import Tx

_NAMED = "agent = ? AND tool = ?"


def add(tx: Tx, denial: Denial) -> bool:
    """Say whether it is new."""
    tx.lock(STORE_CHAIN)
    named = denial.agent, denial.tool
    if _exact(tx, *named, denial.tenant):
        return False
    if denial.tenant is None:
        tx.execute(f"DELETE FROM denials WHERE {_NAMED}", *named)
        tx.execute("INSERT INTO denials (agent, tool, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", *named, denial)
    else:
        sql = "INSERT INTO bramka_tenant_denials (tenant, agent, tool, body) VALUES (?, ?, ?, ?)"
        tx.execute(sql, denial.tenant, *named, denial)
        _copy_for_first_release(tx, *named)
    rechecks.after_denial(tx, denial)
    audit.append(
        tx, None, Event.DENIAL_ADDED, **denial.model_dump(exclude={"at"}) | {"approval_id": denial.approval_id}
    )
    return True


def lift(
    tx: Tx, agent: str, tool: str, by: str, reason: str, tenant: str | None = None, viewer: Viewer = UNLIMITED
) -> Denial:
    """Lift one denial. With no `tenant` it is that of all tenants, or else that of the runs with no tenant."""
    tx.lock(STORE_CHAIN)
    denial = _exact(tx, agent, tool, tenant) or (_exact(tx, agent, tool, NO_TENANT) if tenant is None else None)
    if denial is None or not viewer.covers(denial.tenant):
        whose = f" in tenant {tenant!r}" if tenant else ""
        raise NotFound(f"There is no standing denial for agent {agent!r} and tool {tool!r}{whose}.")
    if denial.tenant is not None:
        tx.execute(f"DELETE FROM bramka_tenant_denials WHERE tenant = ? AND {_NAMED}", denial.tenant, agent, tool)
    if denial.tenant is None or (denial.tenant == NO_TENANT and not _exact(tx, agent, tool, None)):
        tx.execute(f"DELETE FROM denials WHERE {_NAMED}", agent, tool)
        _copy_for_first_release(tx, agent, tool)
    about = denial.model_dump(include={"agent", "tool", "tenant"})
    audit.append(tx, None, Event.DENIAL_LIFTED, **about, by=by, reason=reason)
    return denial


def covering(tx: Tx, agent: str, tool: str, tenant: str | None = None) -> Denial | None:
    """A denial that stops this tool in a run of this tenant, or of none."""
    named, own = "agent IN (?, '*') AND tool IN (?, '*')", tenant or NO_TENANT
    sql = f"SELECT body FROM denials WHERE {named} UNION ALL SELECT body FROM bramka_tenant_denials WHERE {named}"
    found = tx.all(Denial, f"{sql} AND tenant = ?", agent, tool, agent, tool, own)
    return next((denial for denial in found if denial.tenant in (None, own)), None)


def stopping(tx: Tx, call: CallRecord) -> Denial | None:
    """What is denied to an agent is denied to those that work on its behalf."""
    found = (covering(tx, agent, call.tool, call.tenant) for agent in (call.agent, *call.on_behalf_of))
    return next(filter(None, found), None)


def standing(tx: Tx, viewer: Viewer) -> list[Denial]:
    """Those that stop calls of the viewer's tenants. A reason may tell of a call that is not theirs to see."""

    def shown(denial: Denial) -> Denial:
        if denial.approval_id and (gate := approvals.get(tx, denial.approval_id)) and gate.deciding_vote:
            denial = denial.but(reason=gate.deciding_vote.comment)
        if viewer.person:
            return denial if person(denial.by) == person(viewer.person.name) else denial.but(reason="")
        return denial if viewer.covers(denial.tenant) else denial.but(reason="")

    found = [one for one in tx.all(Denial, "SELECT body FROM denials") if one.tenant is None]
    found += [one for one in tx.all(Denial, "SELECT body FROM bramka_tenant_denials") if viewer.covers(one.tenant)]
    return sorted(map(shown, found), key=lambda denial: (denial.agent, denial.tool, denial.tenant or ""))


def _exact(tx: Tx, agent: str, tool: str, tenant: str | None) -> Denial | None:
    if tenant is not None:
        sql = f"SELECT body FROM bramka_tenant_denials WHERE tenant = ? AND {_NAMED}"
        return tx.one(Denial, sql, tenant, agent, tool)
    denial = tx.one(Denial, f"SELECT body FROM denials WHERE {_NAMED}", agent, tool)
    return denial if denial and denial.tenant is None else None


def _copy_for_first_release(tx: Tx, agent: str, tool: str) -> None:
    tx.execute(
        "INSERT INTO denials (agent, tool, body) SELECT agent, tool, body FROM bramka_tenant_denials"
        f" WHERE tenant = ? AND {_NAMED} ON CONFLICT DO NOTHING",
        *(NO_TENANT, agent, tool),
    )
