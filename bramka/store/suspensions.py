"""Allowances that a denied sample has suspended, each for one agent, tool and tenant."""

from datetime import datetime

from bramka.core.base.errors import NotFound
from bramka.core.base.runs import Run
from bramka.core.base.stored import Stored
from bramka.core.gate.call_record import CallRecord
from bramka.core.records.audit import Event
from bramka.store import audit
from bramka.store.database import Tx, conditions

_ONE = "agent = ? AND tool = ? AND tenant = ?"


class Suspension(Stored):
    agent: str
    tool: str
    tenant: str | None
    by: str
    """Who denied the sample."""
    approval_id: str
    at: datetime


def add(tx: Tx, run: Run, suspension: Suspension) -> None:
    sql = "INSERT INTO bramka_suspensions (agent, tool, tenant, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    if tx.execute(sql, suspension.agent, suspension.tool, suspension.tenant or "", suspension):
        audit.append(tx, run, Event.ALLOWANCE_SUSPENDED, **suspension.model_dump(include={"tool", "by", "approval_id"}))


def restore(tx: Tx, agent: str, tool: str, tenant: str | None, by: str, comment: str) -> None:
    if not tx.execute(f"DELETE FROM bramka_suspensions WHERE {_ONE}", agent, tool, tenant or ""):
        whose = f" and tenant {tenant!r}" if tenant else " with no tenant"
        raise NotFound(
            f"No allowance is suspended for agent {agent!r}, tool {tool!r}{whose}. See `bramka allowances list`."
        )
    about = {"tenant": tenant} if tenant else {}
    audit.append(tx, None, Event.ALLOWANCE_RESTORED, agent=agent, tool=tool, **about, by=by, comment=comment)


def covers(tx: Tx, call: CallRecord) -> bool:
    """What is suspended for an agent is suspended for those that work on its behalf."""
    sql = f"SELECT 1 FROM bramka_suspensions WHERE {_ONE}"
    return any(tx.value(sql, agent, call.tool, call.tenant or "") for agent in (call.agent, *call.on_behalf_of))


def standing(tx: Tx, tenant: str | None = None) -> list[Suspension]:
    where, parameters = conditions({"tenant = ?": tenant})
    return tx.all(
        Suspension, f"SELECT body FROM bramka_suspensions WHERE {where} ORDER BY agent, tool, tenant", *parameters
    )
