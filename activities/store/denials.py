"""Standing denials. There is no standing approval."""

from bramka.activities.store import audit
from bramka.activities.store.database import Tx
from bramka.core.audit import Event
from bramka.core.calls import Denial
from bramka.core.errors import NotFound


def add(tx: Tx, denial: Denial, approval_id: str | None = None) -> bool:
    """Say whether it is new."""
    new = (
        tx.execute("INSERT INTO denials VALUES (?, ?, ?) ON CONFLICT DO NOTHING", denial.agent, denial.tool, denial) > 0
    )
    if new:
        about = denial.model_dump(exclude={"at"})
        audit.append(tx, None, Event.DENIAL_ADDED, **about, approval_id=approval_id)
    return new


def lift(tx: Tx, agent: str, tool: str, by: str, reason: str) -> None:
    if not tx.execute("DELETE FROM denials WHERE agent = ? AND tool = ?", agent, tool):
        raise NotFound(f"There is no standing denial for agent {agent!r} and tool {tool!r}.")
    audit.append(tx, None, Event.DENIAL_LIFTED, agent=agent, tool=tool, by=by, reason=reason)


def covering(tx: Tx, agent: str, tool: str) -> Denial | None:
    return tx.one(Denial, "SELECT body FROM denials WHERE agent IN (?, '*') AND tool IN (?, '*')", agent, tool)


def standing(tx: Tx) -> list[Denial]:
    return tx.all(Denial, "SELECT body FROM denials ORDER BY agent, tool")
