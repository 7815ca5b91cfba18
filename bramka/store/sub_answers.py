"""What a parent's model is told when a sub-agent's run has ended."""

from typing import Any

from bramka.core.base.data import clip, readable
from bramka.core.base.runs import Run, Status
from bramka.core.definitions.results import Result
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.store import calls, secrets
from bramka.store.database import Tx

_LISTED = 200
_ARGUMENTS = 500


def save(tx: Tx, run: str, output: Any) -> None:
    result = Result(text=output) if isinstance(output, str) else Result(text=readable(output), is_json=True)
    sql = "INSERT INTO bramka_sub_answers (run, body) VALUES (?, ?)"
    tx.execute(f"{sql} ON CONFLICT (run) DO UPDATE SET body = excluded.body", run, result)


def ended(tx: Tx, call: CallRecord, child: Run, status: str, why: str) -> CallRecord:
    """The delegating call, with the sub-agent's answer or else with a list of what it had done."""
    answer = tx.one(Result, "DELETE FROM bramka_sub_answers WHERE run = ? RETURNING body", child.id)
    call = call.but(shown=secrets.masker(tx, child.id).json(call.shown))  # It may have found more to be sensitive.
    if answer and status == Status.COMPLETED:
        return call.but(state=CallState.DONE, result=answer)
    said = (
        f"Agent {child.agent} gave no answer: it ended as {status}."
        + f" {why[:1].upper()}{why[1:].rstrip('.')}." * bool(why)
    )
    return call.ended(CallState.FAILED, f"{said} {_done(tx, child)}")


def _done(tx: Tx, child: Run) -> str:
    started = [call for call in calls.effects(tx, child.id, _LISTED + 1) if call.state is not CallState.FAILED]
    if not started:
        return "It changed nothing."
    lines = [f"- {c.tool} {clip(readable(c.shown), _ARGUMENTS)}: {c.state.outcome}" for c in started[-_LISTED:]]
    earlier = ["- and earlier calls, which are left out here"] * (len(started) > _LISTED)
    return "\n".join(
        ["It had made these calls. Do not repeat them, even where the outcome is unknown:", *earlier, *lines]
    )
